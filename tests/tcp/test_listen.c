/* Tests a listener's backlog, and SYN cookies. */
#include "support/packet_script.h"

static void send_syn_from(uint16_t port)
{
    script.peer.port = port;
    inject("S 0");
    expect("S. 0 ack 1");
}

static void flood(void)
{
    listen_with(1);
    for (uint16_t port = 1; port <= 256; port++)
        send_syn_from(port);
    assert_int_equal(counter("tcp_cookies_sent"), 0);
    script.peer.port = 5000;
}

SCRIPT_TEST(full_backlog_ignores_syns_and_holds_back_handshakes)
{
    listen_with(1);
    send_syn_from(1);
    const uint32_t waiting = script.initial;
    send_syn_from(2);
    inject(". 1 ack 1");
    script.peer.port = 3;
    inject("S 0");
    script.peer.port = 1;
    script.initial = waiting;
    inject(". 1 ack 1");
    assert_int_equal(counter("drop.tcp_backlog"), 2);
    accept_socket();
    assert_int_equal(sheaf_accept(script.listener, &script.socket), -EAGAIN);
    expect_after(SECOND, "S. 0 ack 1");
    inject(". 1 ack 1");
    accept_socket();
}

SCRIPT_TEST(children_inherit_options)
{
    set_option(SHEAF_MAX_SEGMENT, 500);
    set_option(SHEAF_RECEIVE_BUFFER, 4000);
    listen_with(1);
    inject("S 0 mss 1460 ws 1");
    expect("S. 0 ack 1 win 4000 mss 500 ws 0");
    inject(". 1 ack 1");
    accept_socket();
    assert_int_equal(info().segment_size, 500);
}

SCRIPT_TEST(closing_a_listener_resets_those_that_wait)
{
    listen_with(2);
    send_syn_from(1);
    inject(". 1 ack 1");
    sheaf_close(script.listener);
    expect("R. 1 ack 1");
    open_socket(SHEAF_TCP);
    listen_with(2);
    send_syn_from(2);
    sheaf_close(script.listener);
    expect("R. 1 ack 1");
}

SCRIPT_TEST(a_connection_reset_before_accept_keeps_its_data)
{
    listen_with(1);
    send_syn_from(1);
    inject("P. 1:11 ack 1");
    expect(". 1 ack 11");
    inject("R 11");
    accept_socket();
    read_bytes(10);
    assert_int_equal(try_read(), -ECONNRESET);
}

SCRIPT_TEST(cookie_takes_no_memory_and_keeps_the_options)
{
    flood();
    const size_t memory = script.heap.bytes;
    inject("S 0 mss 1400 ws 3 sackok ts 7/0");
    expect("S. 0 ack 1 mss 1460 ws 10 sackok ts 0/7");
    assert_int_equal(script.heap.bytes, memory);
    inject("P. 1:11 ack 1 win 1000 ts 8/0");
    expect(". 1 ack 11 win 255 ts 0/8");
    assert_int_equal(counter("tcp_cookies_accepted"), 1);
    accept_socket();
    read_bytes(10);
    assert_int_equal(info().segment_size, 1360 - 12);
    assert_int_equal(info().send_window, 8000);
    inject(". 21:31 ack 1 ts 8/0");
    expect(". 1 ack 11 sack 21:31");
}

SCRIPT_TEST(cookie_is_bound_to_its_numbers_and_ports)
{
    flood();
    send_syn_from(5000);
    inject(". 1 ack 2");
    expect("R 2");
    inject(". 1 ack 257");
    expect("R 257");
    inject(". 2 ack 1"); /* a later segment of the true client, which is spared a reset */
    script.peer.port++;
    inject(". 1 ack 1");
    expect("R 1");
    assert_int_equal(counter("drop.tcp_unexpected"), 4);
    assert_int_equal(sheaf_accept(script.listener, &script.socket), -EAGAIN);
}

SCRIPT_TEST(cookie_lasts_a_minute_and_not_much_over_two)
{
    flood();
    send_syn_from(5000);
    const uint32_t older = script.initial;
    send_syn_from(5001);
    script.transmit_result = -EPIPE;
    pass(64 * SECOND);
    inject(". 1 ack 1");
    accept_socket();
    pass(64 * SECOND);
    script.transmit_result = 0;
    script.peer.port = 5000;
    script.initial = older;
    inject(". 1 ack 1");
    expect("R 1");
}

int main(void)
{
    return script_run();
}
