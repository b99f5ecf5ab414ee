/* Tests active and passive opens, and what a closed port answers. */
#include "support/packet_script.h"

SCRIPT_TEST(closed_port_resets_all_but_a_reset)
{
    script_begin((struct script_setup){0});
    inject("S 0");
    expect("R. 0 ack 1 win 0");
    inject("F 1:11");
    expect("R. 0 ack 12");
    inject(". 1:11 ack 77");
    expect("R 77");
    inject("R 1");
    assert_int_equal(counter("drop.no_socket"), 4);
}

SCRIPT_TEST(syn_sent_syn_ack_establishes)
{
    start_connect();
    expect("S 0 win 65535 mss 1460 ws 10 sackok ts 0/0");
    assert_state("SYN-SENT");
    assert_int_equal(take_events(), 0);
    pass(RTT);
    inject("S. 0 ack 1 mss 1460 ws 7 sackok ts 900/0");
    expect(". 1 ack 1 win 256 ts 100/900");
    assert_state("ESTABLISHED");
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

SCRIPT_TEST(syn_sent_reset_counts_only_with_the_right_ack)
{
    start_connect();
    expect("S 0");
    inject("R 0");
    inject("R. 0 ack 2");
    assert_state("SYN-SENT");
    inject("R. 0 ack 1");
    assert_state("CLOSED");
    assert_true(take_events() & SHEAF_FAILED);
    assert_int_equal(sheaf_socket_error(script.socket), -ECONNREFUSED);
}

SCRIPT_TEST(syn_sent_wrong_ack_is_reset_and_a_bare_ack_ignored)
{
    start_connect();
    expect("S 0");
    inject("S. 0 ack 0");
    expect("R 0");
    inject(". 0 ack 2");
    expect("R 2");
    inject(". 0 ack 1");
    assert_state("SYN-SENT");
}

SCRIPT_TEST(syn_sent_takes_data_and_fin_from_the_syn_ack)
{
    start_connect();
    expect("S 0");
    inject("SF. 0:10 ack 1");
    expect(". 1 ack 12");
    assert_state("CLOSE-WAIT");
    read_bytes(10);
    assert_int_equal(try_read(), 0);
}

SCRIPT_TEST(syn_sent_close_still_delivers_what_was_written)
{
    start_connect();
    write_bytes(10);
    sheaf_close(script.socket);
    expect("S 0");
    expect_silence();
    inject("S. 0 ack 1");
    expect("FP. 1:11 ack 1");
}

SCRIPT_TEST(syn_sent_close_without_data_ends_quietly)
{
    start_connect();
    expect("S 0");
    sheaf_close(script.socket);
    assert_false(sheaf_stack_lingering(script.stack));
    pass(10 * SECOND);
    expect_silence();
    inject("S. 0 ack 1");
    expect("R 1");
}

SCRIPT_TEST(syn_sent_syn_opens_simultaneously)
{
    start_connect();
    expect("S 0");
    inject("S 0 mss 1000");
    expect("S. 0 ack 1 mss 1460");
    assert_state("SYN-RECEIVED");
    inject("S. 0 ack 1 mss 1000");
    expect(". 1 ack 1");
    assert_state("ESTABLISHED");
}

SCRIPT_TEST(syn_received_reset_refuses_an_active_open)
{
    start_connect();
    expect("S 0");
    inject("S 0");
    expect("S. 0 ack 1");
    inject("R 1");
    assert_int_equal(sheaf_socket_error(script.socket), -ECONNREFUSED);
}

SCRIPT_TEST(syn_sent_backs_off_and_gives_up_after_127_seconds)
{
    start_connect();
    expect("S 0");
    for (uint64_t wait = 1; wait <= 32; wait *= 2)
        expect_after(wait * SECOND, "S 0");
    expect_after(60 * SECOND, "S 0");
    pass(4 * SECOND - 1);
    assert_state("SYN-SENT");
    pass(1);
    assert_int_equal(sheaf_socket_error(script.socket), -ETIMEDOUT);
}

SCRIPT_TEST(listen_syn_then_ack_establishes)
{
    listen_with(1);
    assert_state("LISTEN");
    inject("S 0 mss 1000 ws 2 sackok ts 7/0");
    expect("S. 0 ack 1 win 65535 mss 1460 ws 10 sackok ts 0/7");
    assert_int_equal(take_events(), 0);
    inject(". 1 ack 1 win 1000 ts 8/0");
    assert_int_equal(take_events(), SHEAF_READABLE);
    accept_socket();
    assert_state("ESTABLISHED");
    assert_int_equal(info().send_window, 4000);
}

SCRIPT_TEST(listen_resets_an_ack_and_ignores_the_rest)
{
    listen_with(1);
    inject(". 1 ack 5");
    expect("R 5");
    inject("S. 0 ack 6");
    expect("R 6");
    inject("R. 1 ack 5");
    inject("SR 0");
    inject("SF 0");
    inject("F 0");
    inject("- 0");
    assert_int_equal(counter("drop.tcp_unexpected"), 7);
}

SCRIPT_TEST(listen_leaves_data_on_a_syn_to_be_sent_again)
{
    listen_with(1);
    inject("S 0:10");
    expect("S. 0 ack 1");
    inject("FP. 1:11 ack 1");
    expect(". 1 ack 12");
    accept_socket();
    assert_state("CLOSE-WAIT");
    read_bytes(10);
}

SCRIPT_TEST(syn_received_answers_a_repeated_syn_and_resets_a_wrong_ack)
{
    listen_with(1);
    inject("S 0");
    expect("S. 0 ack 1");
    const uint32_t initial = script.initial;
    pass(RTT);
    inject("S 0");
    expect("S. 0 ack 1");
    assert_int_equal(script.initial, initial);
    inject(". 1 ack 2");
    expect("R 2");
    inject(". 1 ack 1");
    accept_socket();
}

SCRIPT_TEST(syn_received_reset_returns_to_listen)
{
    listen_with(1);
    inject("S 0");
    expect("S. 0 ack 1");
    inject("R 1");
    inject(". 1 ack 1");
    expect("R 1");
    assert_int_equal(take_events(), 0);
    assert_state("LISTEN");
}

SCRIPT_TEST(syn_received_gives_up_after_63_seconds)
{
    listen_with(1);
    inject("S 0");
    expect("S. 0 ack 1");
    for (uint64_t wait = 1; wait <= 16; wait *= 2)
        expect_after(wait * SECOND, "S. 0 ack 1");
    pass(32 * SECOND);
    inject(". 1 ack 1");
    expect("R 1");
}

static uint32_t initial_sequence(uint8_t secret, uint16_t port, uint64_t delay)
{
    script_begin((struct script_setup){.secret = secret});
    script.peer.port = port;
    pass(delay);
    start_connect();
    expect("S 0");
    script_end();
    return script.initial;
}

SCRIPT_TEST(initial_sequence_is_a_keyed_hash_plus_a_clock)
{
    const uint32_t first = initial_sequence(0, 5000, 0);
    assert_int_equal(initial_sequence(0, 5000, 64 * MICROSECOND) - first, 1000);
    assert_in_range(initial_sequence(1, 5000, 0) - first, 1U << 16, UINT32_MAX - (1U << 16));
    assert_in_range(initial_sequence(0, 5001, 0) - first, 1U << 16, UINT32_MAX - (1U << 16));
}

SCRIPT_TEST(our_sequence_numbers_wrap_during_a_recovery)
{
    const uint32_t target = UINT32_MAX - 1500;
    const uint32_t distance = target - initial_sequence(0, 5000, 0);
    script_begin((struct script_setup){0});
    pass((uint64_t)distance * 64);
    establish("mss 1000 sackok");
    assert_int_equal(script.initial, target);
    write_bytes(5000);
    expect_data(1, 5001);
    pass(RTT);
    inject(". 1 ack 1001 sack 2001:5001");
    expect(". 1001:2001 ack 1");
    inject(". 1 ack 5001");
    assert_int_equal(info().bytes_acked, 5000);
}

static uint16_t ephemeral_port(void)
{
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), 0);
    sheaf_socket_endpoints(script.socket, &script.local, NULL);
    expect("S 0");
    assert_in_range(script.local.port, 32768, 65535);
    return script.local.port;
}

SCRIPT_TEST(ephemeral_ports_depend_on_the_secret_and_the_destination)
{
    const uint16_t first = ephemeral_port();
    assert_int_equal(ephemeral_port(), first + 1);
    script.peer.port++;
    assert_not_in_range(ephemeral_port(), first - 8, first + 8);
    script_end();
    script_begin((struct script_setup){.secret = 1});
    assert_not_in_range(ephemeral_port(), first - 8, first + 8);
}

SCRIPT_TEST(room_to_send_is_not_announced_before_the_connection)
{
    start_connect();
    expect("S 0");
    script.heap.fail_from = script.heap.allocations + 1;
    assert_int_equal(sheaf_send(script.socket, script_stream, 10), -EAGAIN);
    script.heap.fail_from = 0;
    pass(RTT);
    assert_int_equal(take_events(), 0);
    inject("S. 0 ack 1");
    expect(". 1 ack 1");
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

SCRIPT_TEST(ephemeral_ports_run_out_for_one_destination_only)
{
    script_begin((struct script_setup){.unaudited = true});
    for (unsigned i = 0; i < 32768; i++)
        ephemeral_port();
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_connect(script.socket, &script.peer), -EADDRNOTAVAIL);
    script.peer.port++;
    ephemeral_port();
}

int main(void)
{
    return script_run();
}
