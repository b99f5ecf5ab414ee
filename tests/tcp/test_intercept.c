/* What a proxy needs: held SYNs, foreign addresses, and the room in the peer's window. */
#include <netinet/in.h>

#include "api/stack.h"
#include "api/tcp_proxy.h"
#include "support/drill.h"

/* From here on the peer talks to another host. */
static void turn_foreign(void)
{
    drill.local.address.bytes[12] ^= 0x08;
}

static void intercept(unsigned backlog)
{
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_intercept(drill.socket, backlog), 0);
    drill.listener = drill.socket;
}

static void hold(void)
{
    intercept(2);
    turn_foreign();
    inject("S 0 mss 1000 ts 7/0");
    accept_socket();
}

DRILL(syn_waits_for_its_verdict)
{
    hold();
    struct sheaf_endpoint local;
    sheaf_socket_endpoints(drill.socket, &local, NULL);
    assert_memory_equal(&local, &drill.local, sizeof local);
    write_bytes(10);
    pass(40 * SECOND);
    inject("S 0 mss 1000 ts 9/0");
    inject("P. 1:11 ack 1");
    expect_silence();
    assert_int_equal(sheaf_accept(drill.listener, &drill.socket), -EAGAIN);
    set_option(SHEAF_RECEIVE_BUFFER, 4000);
    assert_int_equal(sheaf_admit(drill.socket), 0);
    const struct notation answer = take_segment();
    assert_int_equal(answer.flags, NOTATION_SYN | NOTATION_ACK);
    assert_int_equal(answer.echo, 9);
    assert_int_equal(answer.window, 4000);
    assert_int_equal(info().receive_window, 4000);
    assert_int_equal(sheaf_admit(drill.socket), -EINVAL);
    expect_after(SECOND, "S. 0 ack 1");
    take_events();
    inject(". 1 ack 1");
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    expect("P. 1:11 ack 1");
}

DRILL(closing_refuses)
{
    hold();
    sheaf_close(drill.socket);
    assert_int_equal(take_segment().flags, 0x04U | NOTATION_ACK);
}

DRILL(a_refusal_can_be_icmp_or_silence)
{
    hold();
    stack_reject(drill.socket, -ENETUNREACH, NULL);
    size_t length = 0;
    /* It comes from the stack's own address. */
    turn_foreign();
    const uint8_t *icmp = take_packet(IPPROTO_ICMP, &length);
    turn_foreign();
    assert_int_equal(notation_get(icmp, 2), 0x0300);
    assert_int_equal(notation_get(icmp + 28, 2), drill.peer.port);
    assert_int_equal(notation_get(icmp + 30, 2), drill.local.port);
    assert_int_equal(notation_get(icmp + 32, 4), drill.peer_initial);
    inject("S 0");
    accept_socket();
    stack_reject(drill.socket, -ETIMEDOUT, NULL);
    expect_silence();
}

DRILL(held_syns_are_bounded_and_get_no_cookie)
{
    hold();
    struct sheaf_socket *first = drill.socket;
    for (int i = 0; i < 300; i++) {
        drill.peer.port++;
        inject("S 0");
    }
    expect_silence();
    assert_int_equal(counter("drop.tcp_backlog"), 299);
    stack_reject(first, -ETIMEDOUT, NULL);
    inject("S 0");
    assert_int_equal(counter("drop.tcp_backlog"), 299);
    accept_socket();
    pass(127 * SECOND - 1);
    assert_int_equal(sheaf_socket_error(drill.socket), 0);
    pass(1);
    assert_int_equal(sheaf_admit(drill.socket), -ETIMEDOUT);
}

DRILL(a_client_may_give_up_or_start_again)
{
    hold();
    inject("R 2");
    assert_int_equal(sheaf_socket_error(drill.socket), 0);
    inject("S 5000");
    assert_int_equal(sheaf_socket_error(drill.socket), -ECONNRESET);
    accept_socket();
    inject("R 5001");
    assert_true(take_events() & SHEAF_FAILED);
}

DRILL(ordinary_listeners_take_only_the_stacks_own_addresses)
{
    intercept(2);
    struct sheaf_socket *interceptor = drill.listener;
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_intercept(drill.socket, 1), -EADDRINUSE);
    assert_int_equal(sheaf_bind(drill.socket, &(struct sheaf_endpoint){.port = drill.local.port}),
                     0);
    assert_int_equal(sheaf_intercept(drill.socket, 1), -EINVAL);
    assert_int_equal(sheaf_listen(drill.socket, 1), 0);
    inject("S 0");
    expect("S. 0 ack 1");
    inject("R 1");
    turn_foreign();
    inject("S 0");
    expect_silence();
    sheaf_close(interceptor);
    assert_int_equal(take_segment().flags, 0x04U | NOTATION_ACK);
    inject("S 0");
    assert_int_equal(take_segment().flags, 0x04U | NOTATION_ACK);
}

DRILL(connects_from_a_foreign_address)
{
    open_socket(SHEAF_TCP);
    turn_foreign();
    assert_int_equal(stack_connect_as(drill.socket, &drill.local, &drill.peer), -EADDRNOTAVAIL);
    intercept(1);
    open_socket(SHEAF_TCP);
    assert_int_equal(stack_connect_as(drill.socket, &drill.local, &drill.peer), 0);
    expect("S 0");
    inject("S. 0 ack 1");
    expect(". 1 ack 1");
    open_socket(SHEAF_TCP);
    assert_int_equal(stack_connect_as(drill.socket, &drill.local, &drill.peer), -EADDRINUSE);
}

DRILL(room_in_the_peers_window_is_announced_and_probed_for)
{
    establish("mss 1000 win 2500");
    assert_int_equal(stack_peer_window_room(drill.socket, MIB), 2000);
    stack_hold_output(drill.stack);
    post_write(500);
    post_write(1500);
    expect_silence();
    stack_release_output(drill.stack);
    expect_data(1, 2001);
    assert_int_equal(stack_peer_window_room(drill.socket, MIB), 0);
    pass(RTT);
    inject(". 1 ack 2001 win 0");
    assert_int_equal(take_events(), 0);
    pass(RTO);
    expect(". 2000 ack 1");
    inject(". 1 ack 2001 win 300");
    assert_int_equal(take_events(), 0);
    pass(200 * MILLISECOND);
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    assert_int_equal(stack_peer_window_room(drill.socket, MIB), 300);
    pass(1000 * SECOND);
    assert_state("ESTABLISHED");
}

DRILL(a_nearby_peer_waits_briefly_for_acks)
{
    open_socket(SHEAF_TCP);
    stack_set_peer_local(drill.socket);
    establish("mss 1000");
    inject("P. 1:11 ack 1");
    expect_after(MILLISECOND / 2, ". 1 ack 11");
    inject("F. 11 ack 1");
    expect_silence();
    assert_int_equal(sheaf_shutdown(drill.socket), 0);
    expect("F. 1 ack 12");
}

int main(void)
{
    return drill_run();
}
