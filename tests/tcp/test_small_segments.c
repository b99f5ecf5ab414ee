/* Tests Nagle, corking, silly window avoidance (RFC 9293, 3.8.6) and RFC 3042. */
#include "api/sockets.h"
#include "support/packet_script.h"

#define OVERRIDE (200 * MILLISECOND)

static void shut_down(void)
{
    assert_int_equal(sheaf_shutdown(script.socket), 0);
}

SCRIPT_TEST(nagle_holds_the_tail_of_a_long_write)
{
    for (unsigned i = 0; i < 4; i++) {
        script_begin((struct script_setup){.ipv6 = i % 2});
        establish(i / 2 ? "mss 512 sackok ts 1/0" : "mss 500");
        write_bytes(100);
        expect("P. 1:101 ack 1");
        write_bytes(700);
        expect(". 101:601 ack 1");
        pass(RTT);
        expect_silence();
        inject(". 1 ack 101");
        expect("P. 601:801 ack 1");
        script_end();
    }
}

SCRIPT_TEST(nagle_sees_the_tail_of_a_large_frame)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    establish("mss 500");
    write_bytes(700);
    expect("P. 1:701 ack 1");
    write_bytes(100);
    expect_silence();
    post_write(1100);
    expect(". 701:1701 ack 1");
    inject(". 1 ack 501");
    expect_silence();
    inject(". 1 ack 701");
    expect("P. 1701:1901 ack 1");
}

SCRIPT_TEST(no_delay_sends_the_tail_of_a_long_write)
{
    set_option(SHEAF_NO_DELAY, 1);
    establish("mss 500");
    write_bytes(100);
    write_bytes(700);
    expect("P. 1:101 ack 1");
    expect(". 101:601 ack 1");
    expect("P. 601:801 ack 1");
}

SCRIPT_TEST(cork_holds_the_tail_until_it_comes_off)
{
    set_option(SHEAF_NO_DELAY, 1);
    establish("mss 500");
    stack_cork(script.socket, true);
    write_bytes(700);
    expect(". 1:501 ack 1");
    pass(RTT);
    inject(". 1 ack 501");
    write_bytes(400);
    expect(". 501:1001 ack 1");
    pass(RTT);
    expect_silence();
    stack_cork(script.socket, false);
    pass(0);
    expect("P. 1001:1101 ack 1");
}

SCRIPT_TEST(cork_gives_way_after_200_ms_or_to_a_fin)
{
    establish("mss 500");
    stack_cork(script.socket, true);
    write_bytes(100);
    expect_after(OVERRIDE, "P. 1:101 ack 1");
    stack_cork(script.socket, true);
    write_bytes(700);
    expect(". 101:601 ack 1");
    shut_down();
    expect("FP. 601:801 ack 1");
}

static void fill_window_of_2000(size_t length)
{
    establish("mss 500 win 2000");
    write_bytes(length);
    expect_data(1, 2001);
    pass(RTT);
}

SCRIPT_TEST(silly_window_waits_for_the_override_timer_each_time)
{
    for (int no_delay = 0; no_delay < 2; no_delay++) {
        script_begin((struct script_setup){0});
        set_option(SHEAF_NO_DELAY, (uint64_t)no_delay);
        fill_window_of_2000(3000);
        inject(". 1 ack 2001 win 50");
        expect_after(OVERRIDE, ". 2001:2051 ack 1");
        shut_down();
        inject(". 1 ack 2051 win 50");
        expect_after(OVERRIDE, ". 2051:2101 ack 1");
        script_end();
    }
}

SCRIPT_TEST(silly_window_is_used_once_it_holds_a_segment_or_all_that_waits)
{
    fill_window_of_2000(2900);
    inject(". 1 ack 2001 win 50");
    inject(". 1 ack 2001 win 499");
    expect_silence();
    inject(". 1 ack 2001 win 500");
    expect(". 2001:2501 ack 1");
    pass(RTT);
    inject(". 1 ack 2501 win 400");
    expect("P. 2501:2901 ack 1");
}

SCRIPT_TEST(closed_window_that_opens_a_little_starts_the_override_timer)
{
    for (unsigned probes = 0; probes < 6; probes += 5) {
        script_begin((struct script_setup){0});
        fill_window_of_2000(3000);
        inject(". 1 ack 2001 win 0");
        for (unsigned i = 0; i < probes; i++)
            expect_after(RTO << i, ". 2000 ack 1");
        pass(RTO - 1);
        inject(". 1 ack 2001 win 50");
        expect_after(OVERRIDE, ". 2001:2051 ack 1");
        script_end();
    }
}

SCRIPT_TEST(peer_whose_window_stays_small_is_waited_for_only_three_times)
{
    fill_window_of_2000(4000);
    for (unsigned at = 2001; at < 2501; at += 100) {
        inject(". 1 ack %u win 100", at);
        if (at < 2301)
            expect_after(OVERRIDE, ". %u:%u ack 1", at, at + 100);
        else
            expect(". %u:%u ack 1", at, at + 100);
        pass(RTT);
    }
    inject(". 1 ack 2501 win 500");
    expect(". 2501:3001 ack 1");
    inject(". 1 ack 3001 win 100");
    expect_after(OVERRIDE, ". 3001:3101 ack 1");
}

SCRIPT_TEST(half_of_the_largest_window_is_not_silly)
{
    establish("mss 500 win 400");
    write_bytes(1000);
    expect(". 1:401 ack 1");
    inject(". 1 ack 401 win 200");
    expect(". 401:601 ack 1");
}

/* Neither for a larger burst nor for the pace. */
SCRIPT_TEST(limited_transmit_does_not_wait)
{
    for (unsigned i = 0; i < 4; i++) {
        script_begin((struct script_setup){.ipv6 = i % 2});
        establish(i / 2 ? "mss 1000 sackok" : "mss 1000");
        write_bytes(30000);
        expect_data(1, 10001);
        pass(RTT);
        inject(i / 2 ? ". 1 ack 1 sack 1001:2001" : ". 1 ack 1");
        expect(". 10001:11001 ack 1");
        expect_silence();
        inject(i / 2 ? ". 1 ack 1 sack 1001:3001" : ". 1 ack 1");
        expect(". 11001:12001 ack 1");
        expect_silence();
        assert_int_equal(info().congestion_window, 10000);
        script_end();
    }
}

SCRIPT_TEST(limited_transmit_keeps_within_the_peers_window)
{
    establish("mss 1000 win 11000");
    write_bytes(30000);
    expect_data(1, 10001);
    inject(". 1 ack 1");
    inject(". 1 ack 1");
    expect(". 10001:11001 ack 1");
}

SCRIPT_TEST(three_duplicates_resend_short_segments_too)
{
    set_option(SHEAF_NO_DELAY, 1);
    establish("mss 1000");
    for (int i = 0; i < 4; i++)
        write_bytes(100);
    forget_output();
    pass(RTT);
    for (int i = 0; i < 3; i++)
        inject(". 1 ack 1");
    expect(". 1:101 ack 1");
}

SCRIPT_TEST(fin_does_not_wait_for_the_congestion_window)
{
    for (int peer_closed = 0; peer_closed < 2; peer_closed++) {
        script_begin((struct script_setup){0});
        establish("mss 1000");
        if (peer_closed)
            inject("F. 1 ack 1");
        write_bytes(10000);
        forget_output();
        sheaf_close(script.socket);
        expect("F. 10001 ack %d", 1 + peer_closed);
        script_end();
    }
}

SCRIPT_TEST(fin_does_not_wait_for_recovery)
{
    establish("mss 1000");
    write_bytes(5000);
    expect_data(1, 5001);
    expect_after(RTO, ". 1:1001 ack 1");
    shut_down();
    expect("F. 5001 ack 1");
}

SCRIPT_TEST(fin_does_not_wait_for_the_pace)
{
    establish("mss 1000");
    write_bytes(1000);
    pass(RTT);
    inject(". 1 ack 1001");
    write_bytes(2000);
    expect_data(1, 3001);
    shut_down();
    expect("F. 3001 ack 1");
}

SCRIPT_TEST(fin_takes_no_data_past_the_congestion_window)
{
    establish("mss 1000");
    write_bytes(10500);
    shut_down();
    expect_data(1, 10001);
    expect_silence();
    inject(". 1 ack 2001");
    expect("FP. 10001:10501 ack 1");
}

SCRIPT_TEST(fin_waits_for_the_peers_window)
{
    fill_window_of_2000(2000);
    shut_down();
    inject(". 1 ack 2001 win 0");
    expect_silence();
    inject(". 1 ack 2001 win 1");
    expect("F. 2001 ack 1");
}

SCRIPT_TEST(lone_messages_keep_the_rtt_and_the_timers_right)
{
    establish("mss 500");
    const uint64_t window = info().congestion_window;
    for (unsigned i = 0; i < 40; i++) {
        write_bytes(1);
        expect("P. %u:%u ack 1", i + 1, i + 2);
        pass(RTT / 2);
        inject(". 1 ack %u", i + 2);
    }
    assert_in_range(info().rtt, RTT / 2, RTT / 2 + MILLISECOND);
    assert_int_equal(info().congestion_window, window);
    pass(10 * SECOND);
    expect_silence();
    write_bytes(1);
    expect("P. 41:42 ack 1");
    pass(RTO);
    expect("P. 41:42 ack 1");
    inject(". 1 ack 42");
    assert_true(info().congestion_window < window);
}

int main(void)
{
    return script_run();
}
