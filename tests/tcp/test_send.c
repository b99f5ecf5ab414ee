/* Tests sending data: Nagle's algorithm, the send window, the congestion window and pacing. */
#include "support/packet_script.h"

SCRIPT_TEST(initial_window_is_ten_segments)
{
    establish("mss 1000");
    write_bytes(20000);
    expect_data(1, 10001);
}

SCRIPT_TEST(initial_window_is_one_segment_after_two_lost_syns)
{
    start_connect();
    pass(3 * SECOND);
    expect("S 0");
    expect("S 0");
    expect("S 0");
    inject("S. 0 ack 1 mss 1000");
    expect(". 1 ack 1");
    write_bytes(5000);
    expect_data(1, 1001);
}

/* The stack runs only once in a round trip, so pacing lets one burst out each time. */
SCRIPT_TEST(the_window_grows_while_late_pacing_keeps_it_unfilled)
{
    establish("mss 1000");
    post_write(MIB);
    for (unsigned round = 0, acknowledged = 1; round < 8; round++) {
        const struct sheaf_tcp_info before = info();
        assert_true(round == 0 || before.bytes_in_flight < before.congestion_window / 2);
        acknowledged += (unsigned)before.bytes_in_flight;
        script.now += RTT;
        inject(". 1 ack %u", acknowledged);
        forget_output();
        assert_true(info().congestion_window > before.congestion_window);
    }
}

SCRIPT_TEST(nagle_holds_a_second_small_segment)
{
    establish("mss 1000");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    write_bytes(10);
    write_bytes(10);
    expect_silence();
    pass(RTT);
    inject(". 1 ack 11");
    expect("P. 11:31 ack 1");
}

SCRIPT_TEST(nagle_lets_a_small_tail_follow_full_segments)
{
    establish("mss 1000");
    write_bytes(2500);
    expect_data(1, 2001);
    expect("P. 2001:2501 ack 1");
}

SCRIPT_TEST(no_delay_and_shutdown_release_what_nagle_holds)
{
    establish("mss 1000");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    write_bytes(10);
    set_option(SHEAF_NO_DELAY, 1);
    expect("P. 11:21 ack 1");
    set_option(SHEAF_NO_DELAY, 0);
    write_bytes(10);
    expect_silence();
    assert_int_equal(sheaf_shutdown(script.socket), 0);
    expect("FP. 21:31 ack 1");
}

SCRIPT_TEST(small_window_is_used_only_with_nothing_in_flight)
{
    establish("mss 1000 win 2500");
    write_bytes(5000);
    expect_data(1, 2001);
    expect_silence();
    pass(RTT);
    inject(". 1 ack 1001 win 1500");
    expect_silence();
    inject(". 1 ack 2001 win 500");
    expect_after(200 * MILLISECOND, ". 2001:2501 ack 1");
}

SCRIPT_TEST(closed_window_is_probed_with_back_off_for_as_long_as_the_peer_answers)
{
    establish("win 0");
    write_bytes(10);
    for (unsigned i = 0; i < 40; i++) {
        expect_after(MIN(RTO << MIN(i, 10), 60 * SECOND), ". 0 ack 1");
        inject(". 1 ack 1");
    }
    inject(". 1 ack 1 win 100");
    expect("P. 1:11 ack 1");
    expect_after(RTO, "P. 1:11 ack 1");
}

SCRIPT_TEST(closed_window_of_a_silent_peer_times_out)
{
    establish("win 0");
    write_bytes(10);
    pass(900 * SECOND - 1);
    forget_output();
    pass(1);
    expect("R. 1 ack 1");
    assert_int_equal(sheaf_socket_error(script.socket), -ETIMEDOUT);
}

SCRIPT_TEST(shrunk_window_is_probed_with_data_and_never_times_out)
{
    establish("mss 500");
    write_bytes(2000);
    expect_data(1, 2001);
    pass(RTT);
    inject(". 1 ack 501 win 0");
    write_bytes(500);
    inject("S 5");
    expect(". 501 ack 1");
    for (int minute = 0; minute < 20; minute++) {
        pass(60 * SECOND);
        expect(". 501:1001 ack 1");
        forget_output();
        inject(". 1 ack 501");
    }
    assert_int_equal(info().slow_start_threshold, 10 * 500 * 7 / 10);
    inject(". 1 ack 2001 win 5000");
    expect("P. 2001:2501 ack 1");
}

SCRIPT_TEST(what_a_shrunk_window_dropped_is_resent_when_it_opens)
{
    establish("mss 500");
    write_bytes(2000);
    expect_data(1, 2001);
    pass(RTT);
    inject(". 1 ack 501 win 0");
    expect_after(RTO, ". 501:1001 ack 1");
    pass(RTT);
    inject(". 1 ack 501 win 0");
    inject(". 1 ack 501 win 5000");
    pass(MILLISECOND);
    expect(". 501:1001 ack 1");
    forget_output();
}

SCRIPT_TEST(retransmission_keeps_within_a_shrunk_window)
{
    establish("mss 500");
    write_bytes(2000);
    expect_data(1, 2001);
    pass(RTT);
    inject(". 1 ack 501 win 50");
    expect_after(RTO, ". 501:551 ack 1");
    pass(RTT);
    inject(". 1 ack 551 win 5000");
    expect(". 551:1001 ack 1");
    forget_output();
}

SCRIPT_TEST(reordered_window_update_is_ignored)
{
    establish("");
    inject(". 11:21 ack 1 win 3000");
    expect(". 1 ack 1");
    inject(". 1:11 ack 1 win 9000");
    expect(". 1 ack 21");
    assert_int_equal(info().send_window, 3000);
}

SCRIPT_TEST(slow_start_counts_bytes_however_the_acks_are_split)
{
    establish("mss 1000");
    write_bytes(30000);
    expect_data(1, 10001);
    pass(RTT);
    for (int ack = 101; ack <= 2001; ack += 100)
        inject(". 1 ack %d", ack);
    assert_int_equal(info().congestion_window, 12000);
    forget_output();
}

SCRIPT_TEST(window_that_is_not_used_does_not_grow)
{
    establish("mss 1000");
    for (uint32_t at = 1; at < 20001; at += 2000) {
        write_bytes(2000);
        expect_data(at, at + 2000);
        pass(RTT);
        inject(". 1 ack %u", at + 2000);
    }
    assert_int_equal(info().congestion_window, 10000);
}

static void double_the_window(void)
{
    establish("mss 1000");
    write_bytes(10000);
    expect_data(1, 10001);
    pass(RTT);
    inject(". 1 ack 10001");
    assert_int_equal(info().congestion_window, 20000);
}

/* Twice 20,000 bytes in 100 ms is 2,000 bytes in 5 ms. The first gap is short by the credit. */
SCRIPT_TEST(second_window_is_paced)
{
    double_the_window();
    assert_int_equal(info().pacing_rate, 400000);
    write_bytes(20000);
    expect_data(10001, 12001);
    pass(4 * MILLISECOND);
    expect_silence();
    for (uint32_t at = 12001; at < 30001; at += 2000) {
        pass(MILLISECOND);
        expect_data(at, at + 2000);
        pass(4 * MILLISECOND);
        expect_silence();
    }
}

static void slow_handler(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)socket;
    (void)events;
    (void)context;
    script.now += 10 * MILLISECOND;
}

/* Polls of 10 ms earn up to 20 ms, in which that rate sends four bursts. */
SCRIPT_TEST(pacing_forgives_the_time_that_polls_take)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    script.fake.link.device->caps.offloads = LINK_CHECKSUM_IPV4;
    double_the_window();
    sheaf_socket_watch(script.socket, slow_handler, NULL);
    for (unsigned at = 1; at <= 16; at++) {
        queue_segment("P. %u:%u ack 10001", at, at + 1);
        sheaf_stack_poll(script.stack);
        assert_int_equal(try_read(), 1);
    }
    write_bytes(20000);
    assert_int_equal(info().bytes_in_flight, 8000);
    script_collect();
    forget_output();
}

SCRIPT_TEST(idle_sender_restarts_from_the_initial_window)
{
    double_the_window();
    pass(SECOND);
    write_bytes(20000);
    pass(RTT);
    expect_data(10001, 20001);
}

SCRIPT_TEST(bbr_can_be_chosen_in_mid_stream)
{
    double_the_window();
    set_option(SHEAF_CONGESTION, SHEAF_BBR);
    assert_int_equal(info().pacing_rate, 20000 * 2885 / 100);
    write_bytes(20000);
    pass(RTT);
    expect_data(10001, 30001);
}

SCRIPT_TEST(full_send_buffer_reports_room_once_a_quarter_is_free)
{
    set_option(SHEAF_SEND_BUFFER, 8000);
    establish("mss 1000");
    assert_int_equal(sheaf_send(script.socket, script_stream, 9000), 8000);
    expect_data(1, 8001);
    assert_int_equal(sheaf_send(script.socket, script_stream, 1), -EAGAIN);
    inject(". 1 ack 1001");
    assert_int_equal(take_events(), 0);
    inject(". 1 ack 2001");
    assert_int_equal(take_events(), SHEAF_WRITABLE);
}

int main(void)
{
    return script_run();
}
