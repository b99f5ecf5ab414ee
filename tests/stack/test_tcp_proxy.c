/* Tests the back-pressure and keep-alive calls of api/tcp_proxy.h. */
#include "api/tcp_proxy.h"
#include "support/packet_script.h"

static void establish_with_buffer(void)
{
    open_socket(SHEAF_TCP);
    set_option(SHEAF_RECEIVE_BUFFER, 4000);
    establish("mss 1000");
}

SCRIPT_TEST(a_paused_window_keeps_its_edge)
{
    establish_with_buffer();
    stack_pause_window(script.socket, true);
    inject("P. 1:1001 ack 1");
    expect(". 1 ack 1001 win 3000");
    read_bytes(1000);
    inject("P. 1001:4001 ack 1");
    expect(". 1 ack 4001 win 0");
    stack_pause_window(script.socket, true);
    read_bytes(3000);
    expect_silence();
    stack_pause_window(script.socket, false);
    expect(". 1 ack 4001 win 4000");
}

SCRIPT_TEST(only_what_was_not_acknowledged_is_dropped)
{
    establish_with_buffer();
    stack_set_peer_local(script.socket);
    inject("P. 1:101 ack 1");
    expect_after(MILLISECOND / 2, ". 1 ack 101");
    stack_pause_window(script.socket, true);
    stack_drop_unacknowledged(script.socket);
    expect_silence();
    inject("P. 101:151 ack 1");
    stack_drop_unacknowledged(script.socket);
    expect(". 1 ack 101 win 0");
    assert_int_equal(info().bytes_received, 100);
    read_bytes(100);
    assert_int_equal(try_read(), -EAGAIN);
    stack_pause_window(script.socket, false);
    expect(". 1 ack 101 win 4000");
    inject("P. 101:151 ack 1");
    expect_after(MILLISECOND / 2, ". 1 ack 151");
    read_bytes(50);
}

SCRIPT_TEST(what_a_local_peer_had_no_memory_for_is_resent_when_its_window_opens)
{
    establish("mss 500");
    stack_set_peer_local(script.socket);
    write_bytes(1000);
    expect_data(1, 1001);
    inject(". 1 ack 501 win 0");
    inject(". 1 ack 501 win 5000");
    pass(MILLISECOND);
    expect_data(501, 1001);
}

SCRIPT_TEST(a_keepalive_waits_for_the_proxy_but_a_window_probe_does_not)
{
    establish_with_buffer();
    stack_defer_keepalives(script.socket);
    take_events();
    inject(". 0 ack 1");
    pass(SECOND);
    expect_silence();
    assert_int_equal(take_events(), SOCKET_KEEPALIVE);
    stack_answer_keepalive(script.socket);
    expect(". 1 ack 1");
    inject("P. 1:4001 ack 1");
    expect(". 1 ack 4001 win 0");
    take_events();
    inject(". 4000 ack 1");
    expect(". 1 ack 4001 win 0");
    assert_int_equal(take_events(), 0);
}

int main(void)
{
    return script_run();
}
