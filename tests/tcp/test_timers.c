/* Tests the retransmission timer (RFC 6298), connection timeouts, and keep-alive. */
#include "support/packet_script.h"

SCRIPT_TEST(estimate_follows_rfc_6298)
{
    establish("");
    assert_int_equal(info().rtt, RTT);
    assert_int_equal(info().rtt_variance, RTT / 2);
    assert_int_equal(info().retransmit_timeout, RTO);
    write_bytes(10);
    expect("P. 1:11 ack 1");
    pass(180 * MILLISECOND);
    inject(". 1 ack 11");
    assert_int_equal(info().rtt, 110 * MILLISECOND);
    assert_int_equal(info().rtt_variance, 57500 * MICROSECOND);
    assert_int_equal(info().retransmit_timeout, 340 * MILLISECOND);
    assert_int_equal(info().min_rtt, RTT);
}

SCRIPT_TEST(timeout_is_at_least_200_ms_over_the_round_trip)
{
    start_connect();
    expect("S 0");
    pass(MILLISECOND);
    inject("S. 0 ack 1");
    expect(". 1 ack 1");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    expect_after(201 * MILLISECOND, "P. 1:11 ack 1");
}

SCRIPT_TEST(timeout_doubles_up_to_a_minute_and_gives_up_after_15)
{
    establish("");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    const uint64_t end = script.now + 900 * SECOND;
    for (uint64_t wait = RTO; script.now + wait < end; wait = MIN(2 * wait, 60 * SECOND))
        expect_after(wait, "P. 1:11 ack 1");
    expect_after(end - script.now, "R. 11 ack 1");
    assert_int_equal(try_read(), -ETIMEDOUT);
}

SCRIPT_TEST(timeout_resends_one_segment_and_slow_starts)
{
    establish("mss 500");
    write_bytes(5000);
    expect_data(1, 5001);
    expect_after(RTO, ". 1:501 ack 1");
    assert_int_equal(info().slow_start_threshold, 3500);
    expect_after(2 * RTO, ". 1:501 ack 1");
    assert_int_equal(info().slow_start_threshold, 3500);
    pass(RTT);
    inject(". 1 ack 501");
    pass(RTT);
    expect_data(501, 1501);
}

SCRIPT_TEST(new_ack_restarts_the_timer)
{
    establish("mss 1000");
    write_bytes(2000);
    expect_data(1, 2001);
    pass(RTT);
    inject(". 1 ack 1001");
    expect_after(RTO, "P. 1001:2001 ack 1");
}

SCRIPT_TEST(ack_of_resent_data_is_no_sample_and_keeps_the_back_off)
{
    establish("");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    expect_after(RTO, "P. 1:11 ack 1");
    pass(20 * MILLISECOND);
    inject(". 1 ack 11");
    assert_int_equal(info().rtt, RTT);
    write_bytes(10);
    expect("P. 11:21 ack 1");
    expect_after(2 * RTO, "P. 11:21 ack 1");
}

SCRIPT_TEST(timestamp_times_resent_data)
{
    establish("ts 1/0");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    expect_after(RTO, "P. 1:11 ack 1 ts 400/1");
    pass(180 * MILLISECOND);
    inject(". 1 ack 11 ts 2/400");
    assert_int_equal(info().rtt, 110 * MILLISECOND);
}

SCRIPT_TEST(timeout_is_three_seconds_after_a_lost_syn)
{
    start_connect();
    expect("S 0");
    expect_after(SECOND, "S 0");
    inject("S. 0 ack 1");
    expect(". 1 ack 1");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    expect_after(3 * SECOND, "P. 1:11 ack 1");
}

SCRIPT_TEST(user_timeout_counts_from_the_latest_progress)
{
    set_option(SHEAF_USER_TIMEOUT, 5 * SECOND);
    establish("");
    write_bytes(20);
    pass(4 * SECOND);
    inject(". 1 ack 11");
    pass(5 * SECOND - 1);
    inject(". 1 ack 11");
    forget_output();
    pass(1);
    expect("R. 21 ack 1");
    assert_int_equal(sheaf_socket_error(script.socket), -ETIMEDOUT);
}

SCRIPT_TEST(user_timeout_bounds_a_connect)
{
    set_option(SHEAF_USER_TIMEOUT, RTT);
    start_connect();
    expect("S 0");
    pass(RTT);
    assert_int_equal(sheaf_socket_error(script.socket), -ETIMEDOUT);
}

SCRIPT_TEST(idle_connection_has_no_timer_by_default)
{
    establish("sackok");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    inject(". 1 ack 11");
    pass(3600 * SECOND);
    assert_int_equal(sheaf_stack_deadline(script.stack), SHEAF_NEVER);
}

SCRIPT_TEST(keepalive_probes_an_idle_peer_and_gives_up_on_a_silent_one)
{
    set_option(SHEAF_KEEPALIVE, 100 * SECOND);
    set_option(SHEAF_KEEPALIVE_INTERVAL, 5 * SECOND);
    set_option(SHEAF_KEEPALIVE_PROBES, 2);
    establish("");
    pass(50 * SECOND);
    inject(". 1 ack 1");
    expect_after(100 * SECOND, ". 0 ack 1");
    inject(". 1 ack 1");
    expect_after(100 * SECOND, ". 0 ack 1");
    expect_after(5 * SECOND, ". 0 ack 1");
    expect_after(5 * SECOND, "R. 1 ack 1");
    assert_int_equal(sheaf_socket_error(script.socket), -ETIMEDOUT);
}

SCRIPT_TEST(user_timeout_replaces_the_count_of_keepalive_probes)
{
    set_option(SHEAF_KEEPALIVE, 10 * SECOND);
    set_option(SHEAF_KEEPALIVE_INTERVAL, 5 * SECOND);
    set_option(SHEAF_USER_TIMEOUT, 18 * SECOND);
    establish("");
    expect_after(10 * SECOND, ". 0 ack 1");
    expect_after(5 * SECOND, ". 0 ack 1");
    expect_after(5 * SECOND, "R. 1 ack 1");
}

int main(void)
{
    return script_run();
}
