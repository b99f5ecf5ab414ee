/* Tests what a proxy needs: held SYNs, non-local addresses, and the room in the peer's window. */
#include <netinet/in.h>

#include "api/stack.h"
#include "api/tcp_proxy.h"
#include "support/packet_script.h"

/* From here on the peer talks to another host. */
static void turn_foreign(void)
{
    script.local.address.bytes[12] ^= 0x08;
}

static void intercept(unsigned backlog)
{
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_intercept(script.socket, backlog), 0);
    script.listener = script.socket;
}

static void hold(void)
{
    intercept(2);
    turn_foreign();
    inject("S 0 mss 1000 ts 7/0");
    accept_socket();
}

SCRIPT_TEST(syn_waits_for_its_verdict)
{
    hold();
    struct sheaf_endpoint local;
    sheaf_socket_endpoints(script.socket, &local, NULL);
    assert_memory_equal(&local, &script.local, sizeof local);
    write_bytes(10);
    pass(40 * SECOND);
    inject("S 0 mss 1000 ts 9/0");
    inject("P. 1:11 ack 1");
    expect_silence();
    assert_int_equal(sheaf_accept(script.listener, &script.socket), -EAGAIN);
    set_option(SHEAF_RECEIVE_BUFFER, 4000);
    assert_int_equal(sheaf_admit(script.socket), 0);
    const struct segment_text answer = take_segment();
    assert_int_equal(answer.flags, SEGMENT_SYN | SEGMENT_ACK);
    assert_int_equal(answer.echo, 9);
    assert_int_equal(answer.window, 4000);
    assert_int_equal(info().receive_window, 4000);
    assert_int_equal(sheaf_admit(script.socket), -EINVAL);
    expect_after(SECOND, "S. 0 ack 1");
    take_events();
    inject(". 1 ack 1");
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    expect("P. 1:11 ack 1");
}

SCRIPT_TEST(closing_refuses)
{
    hold();
    sheaf_close(script.socket);
    assert_int_equal(take_segment().flags, 0x04U | SEGMENT_ACK);
}

SCRIPT_TEST(a_refusal_can_be_icmp_or_silence)
{
    hold();
    stack_reject(script.socket, -ENETUNREACH, NULL);
    size_t length = 0;
    /* It comes from the stack's own address. */
    turn_foreign();
    const uint8_t *icmp = take_packet(IPPROTO_ICMP, &length);
    turn_foreign();
    assert_int_equal(load_be(icmp, 2), 0x0300);
    assert_int_equal(load_be(icmp + 28, 2), script.peer.port);
    assert_int_equal(load_be(icmp + 30, 2), script.local.port);
    assert_int_equal(load_be(icmp + 32, 4), script.peer_initial);
    inject("S 0");
    accept_socket();
    stack_reject(script.socket, -ETIMEDOUT, NULL);
    expect_silence();
}

SCRIPT_TEST(held_syns_are_bounded_and_get_no_cookie)
{
    hold();
    struct sheaf_socket *first = script.socket;
    for (int i = 0; i < 300; i++) {
        script.peer.port++;
        inject("S 0");
    }
    expect_silence();
    assert_int_equal(counter("drop.tcp_backlog"), 299);
    stack_reject(first, -ETIMEDOUT, NULL);
    inject("S 0");
    assert_int_equal(counter("drop.tcp_backlog"), 299);
    accept_socket();
    pass(127 * SECOND - 1);
    assert_int_equal(sheaf_socket_error(script.socket), 0);
    pass(1);
    assert_int_equal(sheaf_admit(script.socket), -ETIMEDOUT);
}

SCRIPT_TEST(a_client_may_give_up_or_start_again)
{
    hold();
    inject("R 2");
    assert_int_equal(sheaf_socket_error(script.socket), 0);
    inject("S 5000");
    assert_int_equal(sheaf_socket_error(script.socket), -ECONNRESET);
    accept_socket();
    inject("R 5001");
    assert_true(take_events() & SHEAF_FAILED);
}

SCRIPT_TEST(ordinary_listeners_take_only_the_stacks_own_addresses)
{
    intercept(2);
    struct sheaf_socket *interceptor = script.listener;
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_intercept(script.socket, 1), -EADDRINUSE);
    assert_int_equal(sheaf_bind(script.socket, &(struct sheaf_endpoint){.port = script.local.port}),
                     0);
    assert_int_equal(sheaf_intercept(script.socket, 1), -EINVAL);
    assert_int_equal(sheaf_listen(script.socket, 1), 0);
    inject("S 0");
    expect("S. 0 ack 1");
    inject("R 1");
    turn_foreign();
    inject("S 0");
    expect_silence();
    sheaf_close(interceptor);
    assert_int_equal(take_segment().flags, 0x04U | SEGMENT_ACK);
    inject("S 0");
    assert_int_equal(take_segment().flags, 0x04U | SEGMENT_ACK);
}

SCRIPT_TEST(connects_from_a_foreign_address)
{
    open_socket(SHEAF_TCP);
    turn_foreign();
    assert_int_equal(stack_connect_as(script.socket, &script.local, &script.peer), -EADDRNOTAVAIL);
    intercept(1);
    open_socket(SHEAF_TCP);
    assert_int_equal(stack_connect_as(script.socket, &script.local, &script.peer), 0);
    expect("S 0");
    inject("S. 0 ack 1");
    expect(". 1 ack 1");
    open_socket(SHEAF_TCP);
    assert_int_equal(stack_connect_as(script.socket, &script.local, &script.peer), -EADDRINUSE);
}

SCRIPT_TEST(room_in_the_peers_window_is_announced_and_probed_for)
{
    establish("mss 1000 win 2500");
    assert_int_equal(stack_peer_window_room(script.socket, MIB), 2000);
    stack_hold_output(script.stack);
    post_write(500);
    post_write(1500);
    expect_silence();
    stack_release_output(script.stack);
    expect_data(1, 2001);
    assert_int_equal(stack_peer_window_room(script.socket, MIB), 0);
    pass(RTT);
    inject(". 1 ack 2001 win 0");
    assert_int_equal(take_events(), 0);
    pass(RTO);
    expect(". 2000 ack 1");
    inject(". 1 ack 2001 win 300");
    assert_int_equal(take_events(), 0);
    pass(200 * MILLISECOND);
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    assert_int_equal(stack_peer_window_room(script.socket, MIB), 300);
    pass(1000 * SECOND);
    assert_state("ESTABLISHED");
}

SCRIPT_TEST(a_local_peer_waits_briefly_for_acks)
{
    open_socket(SHEAF_TCP);
    stack_set_peer_local(script.socket);
    establish("mss 1000");
    inject("P. 1:11 ack 1");
    expect_after(MILLISECOND / 2, ". 1 ack 11");
    inject("F. 11 ack 1");
    expect_silence();
    assert_int_equal(sheaf_shutdown(script.socket), 0);
    expect("F. 1 ack 12");
}

int main(void)
{
    return script_run();
}
