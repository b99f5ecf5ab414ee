/* Tests loss detection, loss recovery, and undoing spurious reductions. */
#include "support/packet_script.h"

#define GAP (10 * MILLISECOND) /* between ACKs, so that pacing holds nothing back */

/* Ten segments leave at 100 ms, and the first ACK is due. */
static void send_window(const char *fields, size_t length)
{
    establish(fields);
    write_bytes(length);
    expect_data(1, 10001);
    pass(RTT);
}

SCRIPT_TEST(rack_three_sacked_segments_show_a_loss_at_once)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 1001:4001");
    expect(". 1:1001 ack 1");
    pass(RTT);
    inject(". 1 ack 10001");
    assert_int_equal(info().slow_start_threshold, 7000);
    assert_int_equal(info().retransmits, 1);
    assert_int_equal(info().timeouts, 0);
}

SCRIPT_TEST(rack_waits_a_quarter_round_trip_for_less)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 1001:2001");
    expect_after(RTT / 4, ". 1:1001 ack 1");
}

SCRIPT_TEST(rack_stops_counting_sacks_once_it_saw_reordering)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 1001:2001");
    inject(". 1 ack 2001");
    inject(". 1 ack 2001 sack 3001:10001");
    expect_after(RTT / 4, ". 2001:3001 ack 1");
}

SCRIPT_TEST(rack_widens_its_window_after_a_duplicate_report)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 2001");
    inject(". 1 ack 2001 sack 1:1001");
    inject(". 1 ack 2001 sack 1001:2001"); /* once in a round trip */
    inject(". 1 ack 2001 sack 3001:10001");
    expect_after(RTT / 2, ". 2001:3001 ack 1");
}

SCRIPT_TEST(rack_finds_a_lost_retransmission)
{
    send_window("mss 1000 sackok", 11000);
    inject(". 1 ack 1 sack 1001:10001");
    pass(GAP);
    expect(". 1:1001 ack 1");
    expect("P. 10001:11001 ack 1");
    pass(RTT);
    inject(". 1 ack 1 sack 1001:11001");
    expect(". 1:1001 ack 1");
    assert_int_equal(info().slow_start_threshold, 7000);
    assert_int_equal(info().timeouts, 0);
}

SCRIPT_TEST(only_the_holes_are_resent)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 7001:10001 sack 4001:6001 sack 1001:3001");
    pass(2 * GAP);
    expect(". 1:1001 ack 1");
    expect(". 3001:4001 ack 1");
    expect(". 6001:7001 ack 1");
}

SCRIPT_TEST(tail_probe_resends_the_last_segment_once)
{
    send_window("mss 1000 sackok", 10000);
    expect_after(RTT + 2 * MILLISECOND, "P. 9001:10001 ack 1");
    expect_after(RTO, ". 1:1001 ack 1");
    assert_int_equal(counter("tcp_tail_probes"), 1);
}

SCRIPT_TEST(tail_probe_prefers_new_data)
{
    send_window("mss 1000 sackok", 20000);
    expect_after(RTT + 2 * MILLISECOND, ". 10001:11001 ack 1");
}

static void probe_lone_segment(void)
{
    establish("mss 1000 sackok");
    write_bytes(1000);
    expect_data(1, 1001);
    expect_after(RTO, "P. 1:1001 ack 1");
    pass(RTT);
    inject(". 1 ack 1001");
    write_bytes(1000);
    expect_data(1001, 2001);
    pass(RTT);
}

SCRIPT_TEST(tail_probe_leaves_a_lone_segment_time_for_a_delayed_ack)
{
    start_connect();
    expect("S 0");
    pass(MILLISECOND);
    inject("S. 0 ack 1 sackok");
    expect(". 1 ack 1");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    expect_after(201 * MILLISECOND, "P. 1:11 ack 1");
    assert_int_equal(info().timeouts, 0);
}

SCRIPT_TEST(tail_probe_that_repaired_a_loss_reduces_the_window)
{
    probe_lone_segment();
    inject(". 1 ack 2001");
    assert_int_equal(info().congestion_window, 7000);
}

SCRIPT_TEST(tail_probe_that_arrived_twice_costs_nothing)
{
    probe_lone_segment();
    inject(". 1 ack 1001 sack 1:1001");
    inject(". 1 ack 2001");
    assert_int_equal(info().congestion_window, 10000);
}

SCRIPT_TEST(tail_probe_comes_before_the_timeout_on_a_long_steady_path)
{
    start_connect();
    expect("S 0");
    pass(500 * MILLISECOND);
    inject("S. 0 ack 1 mss 1000 sackok");
    expect(". 1 ack 1");
    for (uint32_t at = 1; at < 10001; at += 1000) {
        write_bytes(1000);
        expect_data(at, at + 1000);
        pass(500 * MILLISECOND);
        inject(". 1 ack %u", at + 1000);
    }
    write_bytes(2000);
    expect_data(10001, 12001);
    expect_after(700 * MILLISECOND, "P. 11001:12001 ack 1");
    assert_int_equal(info().timeouts, 0);
}

/* Two ACKs let new data out, the third starts the repair, and the flight then falls to seven. */
SCRIPT_TEST(prr_spreads_the_reduction_over_the_acks)
{
    static const uint32_t sent[][2] = {{10001, 11001}, {11001, 12001}, {1, 1001},
                                       {0, 0},         {0, 0},         {12001, 13001},
                                       {13001, 14001}, {14001, 15001}, {15001, 16001}};
    send_window("mss 1000 sackok", 30000);
    for (size_t i = 0; i < ARRAY_LENGTH(sent); i++) {
        inject(". 1 ack 1 sack 1001:%zu", 2001 + 1000 * i);
        expect_data(sent[i][0], sent[i][1]);
        pass(GAP);
        expect_silence();
    }
    assert_int_equal(info().bytes_in_flight, 7000);
}

SCRIPT_TEST(prr_conserves_packets_after_heavy_loss_and_grows_on_progress)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 9001:10001");
    expect_after(RTT / 4, ". 1:1001 ack 1");
    pass(RTT);
    expect_silence();
    inject(". 1 ack 1001 sack 9001:10001");
    pass(GAP);
    expect_data(1001, 3001);
}

SCRIPT_TEST(newreno_two_duplicates_release_new_data_and_the_third_resends)
{
    send_window("mss 1000", 30000);
    inject(". 1 ack 1");
    inject(". 1 ack 1");
    pass(GAP);
    expect_data(10001, 12001);
    expect_silence();
    assert_int_equal(info().congestion_window, 10000);
    inject(". 1 ack 1");
    pass(GAP);
    expect_data(1, 1001);
    assert_int_equal(info().slow_start_threshold, 7000);
}

SCRIPT_TEST(newreno_partial_ack_resends_the_next_hole)
{
    send_window("mss 1000", 10000);
    for (int i = 0; i < 8; i++)
        inject(". 1 ack 1");
    expect(". 1:1001 ack 1");
    pass(RTT);
    inject(". 1 ack 4001");
    expect(". 4001:5001 ack 1");
    pass(RTT);
    inject(". 1 ack 10001");
    assert_int_equal(info().slow_start_threshold, 7000);
    assert_int_equal(info().retransmits, 2);
}

SCRIPT_TEST(newreno_takes_neither_data_nor_window_updates_for_duplicates)
{
    send_window("mss 1000", 10000);

    for (int i = 1; i < 5; i++)
        inject(". 1 ack 1 win %d", 20000 + i);
    for (int i = 1; i < 5; i++)
        inject("P. %d:%d ack 1", i, i + 1);
    assert_int_equal(info().retransmits, 0);
    forget_output();
}

SCRIPT_TEST(newreno_ignores_duplicates_after_a_timeout)
{
    send_window("mss 1000", 10000);
    expect_after(RTO - RTT, ". 1:1001 ack 1");
    for (int i = 0; i < 5; i++)
        inject(". 1 ack 1");
}

SCRIPT_TEST(reneged_data_is_resent_after_the_timeout)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 1001:10001");
    expect(". 1:1001 ack 1");
    pass(RTT);
    inject(". 1 ack 1001");
    expect_after(RTO, ". 1001:2001 ack 1");
    pass(RTT);
    inject(". 1 ack 2001");
    expect_data(2001, 4001);
}

SCRIPT_TEST(sacks_outside_the_flight_are_ignored)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 5001:10002 sack 9001:2001 sack 3001:3001 sack -5000:4001");
    inject(". 1 ack 1 sack 2147483000:2147484000");
    pass(RTT / 2);
    assert_int_equal(info().bytes_in_flight, 10000);
}

SCRIPT_TEST(sacks_on_an_overtaken_ack_count)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 2001");
    inject(". 1 ack 1001 win 5 sack 3001:10001");
    expect(". 2001:3001 ack 1");
    assert_int_equal(info().send_window, 65535);
}

SCRIPT_TEST(sack_of_part_of_a_segment_shows_no_loss)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 10000:10001");
    inject(". 1 ack 1 sack 9001:9002");
    expect_after(RTT + 2 * MILLISECOND, "P. 9001:10001 ack 1");
}

SCRIPT_TEST(sack_of_a_short_last_segment_counts_with_or_without_its_fin)
{
    for (unsigned fin = 0; fin < 2; fin++) {
        script_begin((struct script_setup){0});
        establish("mss 1000 sackok win 0");
        write_bytes(1100);
        assert_int_equal(sheaf_shutdown(script.socket), 0);
        inject(". 1 ack 1 win 5000");
        forget_output();
        pass(RTT);
        inject(". 1 ack 1 sack 1001:%u", 1101 + fin);
        expect_after(RTT / 4, ". 1:1001 ack 1");
        script_end();
    }
}

SCRIPT_TEST(fast_retransmit_does_not_wait_for_the_pace)
{
    send_window("mss 1000", 30000);
    for (int i = 0; i < 3; i++)
        inject(". 1 ack 1");
    expect_data(10001, 12001);
    expect(". 1:1001 ack 1");
}

SCRIPT_TEST(sacks_that_were_not_agreed_are_ignored)
{
    send_window("mss 1000", 10000);
    inject(". 1 ack 1001 sack 2001:10001");
    assert_int_equal(info().bytes_in_flight, 9000);
}

SCRIPT_TEST(sacks_of_single_bytes_cannot_fragment_the_scoreboard)
{
    send_window("mss 1000 sackok", 10000);
    const size_t objects = script.heap.objects;
    script.transmit_result = -EPIPE;
    for (int at = 9999; at > 6000; at -= 2)
        inject(". 1 ack 1 sack %d:%d", at, at + 1);
    assert_true(script.heap.objects - objects < 500);
    inject(". 1 ack 10001");
    assert_int_equal(info().bytes_queued, 0);
}

SCRIPT_TEST(reduction_is_undone_once_all_that_was_resent_is_reported_twice)
{
    send_window("mss 1000 sackok", 10000);
    inject(". 1 ack 1 sack 2001:10001");
    expect_data(1, 2001);
    inject(". 1 ack 10001");
    pass(RTT);
    inject(". 1 ack 10001 sack 1:1001");
    assert_int_equal(info().undos, 0);
    inject(". 1 ack 10001 sack 1001:2001");
    assert_int_equal(info().undos, 1);
    assert_int_equal(info().congestion_window, 10000);
    assert_true(info().slow_start_threshold > 10000);
}

SCRIPT_TEST(reduction_is_undone_by_the_original_timestamp)
{
    send_window("mss 1012 sackok ts 1/0", 10000);
    inject(". 1 ack 1 sack 1001:4001 ts 2/0");
    expect(". 1:1001 ack 1 ts 200/2");
    inject(". 1 ack 4001 ts 2/100");
    assert_int_equal(info().undos, 1);
    assert_true(info().congestion_window >= 10000);
}

SCRIPT_TEST(reduction_stands_with_the_timestamp_of_the_retransmission)
{
    send_window("mss 1012 sackok ts 1/0", 10000);
    inject(". 1 ack 1 sack 1001:10001 ts 2/0");
    expect(". 1:1001 ack 1");
    pass(RTT);
    inject(". 1 ack 10001 ts 3/200");
    assert_int_equal(info().undos, 0);
    assert_int_equal(info().slow_start_threshold, 7000);
}

SCRIPT_TEST(spurious_timeout_goes_on_with_new_data)
{
    send_window("mss 1012 ts 1/0", 12000);
    expect_after(RTO - RTT, ". 1:1001 ack 1");
    inject(". 1 ack 2001 ts 2/100");
    expect_data(10001, 12001);
    assert_int_equal(info().undos, 1);
    assert_int_equal(info().retransmits, 1);
}

int main(void)
{
    return script_run();
}
