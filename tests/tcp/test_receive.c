/* Tests receiving data: acknowledgements, the receive window, and SACK blocks. */
#include "support/packet_script.h"

/* Uses up the prompt ACKs with which a connection starts. */
static void reach_steady_state(const char *fields)
{
    establish(fields);
    for (int at = 1; at < 16001; at += 1000) {
        inject(". %d:%d ack 1", at, at + 1000);
        expect(". 1 ack %d", at + 1000);
    }
    read_bytes(16000);
    forget_output();
}

SCRIPT_TEST(ack_waits_40_ms_or_for_a_second_segment)
{
    reach_steady_state("ts 1/0");
    inject(". 16001:17001 ack 1");
    expect_after(40 * MILLISECOND, ". 1 ack 17001");
    inject(". 17001:18001 ack 1 ts 5/0");
    expect_silence();
    inject(". 18001:19001 ack 1 ts 6/0");
    expect(". 1 ack 19001 ts 140/5");
}

SCRIPT_TEST(ack_is_prompt_for_a_push_a_hole_and_its_repair)
{
    reach_steady_state("");
    inject("P. 16001:17001 ack 1");
    expect(". 1 ack 17001");
    inject(". 18001:19001 ack 1");
    expect(". 1 ack 17001");
    inject(". 17001:18001 ack 1");
    expect(". 1 ack 19001");
}

SCRIPT_TEST(ack_rides_on_replies_until_one_is_late)
{
    establish("");
    inject("P. 1:11 ack 1");
    expect(". 1 ack 11");
    write_bytes(10);
    expect("P. 1:11 ack 11");
    inject("P. 11:21 ack 11");
    write_bytes(10);
    expect("P. 11:21 ack 21");
    inject("P. 21:31 ack 21");
    expect_after(40 * MILLISECOND, ". 21 ack 31");
    inject("P. 31:41 ack 21");
    expect(". 21 ack 41");
}

SCRIPT_TEST(urgent_data_stays_in_line)
{
    establish("");
    inject("PU. 1:11 ack 1");
    expect(". 1 ack 11");
    read_bytes(10);
}

SCRIPT_TEST(old_bytes_and_those_past_the_window_are_cut_off)
{
    set_option(SHEAF_RECEIVE_BUFFER, 3000);
    establish("");
    inject("P. 1:1001 ack 1");
    expect(". 1 ack 1001 win 2000");
    inject("P. 501:1901 ack 1");
    expect(". 1 ack 1901 win 1100");
    inject("P. 3002:3012 ack 1");
    expect(". 1 ack 1901 win 1100");
    inject("FP. 1901:3101 ack 1");
    expect(". 1 ack 3001 win 0");
    read_bytes(3000);
    expect(". 1 ack 3001 win 3000");
    assert_int_equal(try_read(), -EAGAIN);
}

static void fill_window(void)
{
    set_option(SHEAF_RECEIVE_BUFFER, 4000);
    establish("mss 1000");
    for (int at = 1; at < 4001; at += 1000) {
        inject("P. %d:%d ack 1", at, at + 1000);
        expect(". 1 ack %d win %d", at + 1000, 3001 - at);
    }
}

SCRIPT_TEST(closed_window_answers_probes_and_takes_acks_and_a_fin)
{
    fill_window();
    inject(". 4000 ack 1");
    expect(". 1 ack 4001 win 0");
    write_bytes(10);
    expect("P. 1:11 ack 4001");
    inject(". 4001:4002 ack 11");
    expect(". 11 ack 4001 win 0");
    assert_int_equal(info().bytes_acked, 10);
    inject("F. 4001 ack 11");
    expect(". 11 ack 4002 win 0");
}

SCRIPT_TEST(closed_window_opens_only_by_a_whole_segment)
{
    fill_window();
    read_bytes(999);
    inject(". 4000 ack 1");
    expect(". 1 ack 4001 win 0");
    read_bytes(1);
    expect(". 1 ack 4001 win 1000");
}

SCRIPT_TEST(smaller_buffer_does_not_retract_the_window)
{
    establish("");
    set_option(SHEAF_RECEIVE_BUFFER, 4000);
    inject("P. 1:1001 ack 1");
    expect(". 1 ack 1001 win 64535");
}

SCRIPT_TEST(buffer_grows_to_four_times_what_is_read_in_a_round_trip)
{
    establish("ws 0");
    for (int at = 1; at < 200001; at += 1000) {
        inject("P. %d:%d ack 1", at, at + 1000);
        read_bytes(1000);
    }
    forget_output();
    pass(RTT);
    inject("P. 200001:201001 ack 1");
    expect(". 1 ack 201001 win %d", (800000 - 1000) >> 10);
}

SCRIPT_TEST(sack_blocks_are_the_four_most_recent)
{
    establish("sackok");
    for (int at = 11; at < 91; at += 20)
        inject(". %d:%d ack 1", at, at + 10);
    forget_output();
    inject(". 91:101 ack 1");
    expect(". 1 ack 1 sack 91:101 sack 71:81 sack 51:61 sack 31:41");
    inject(". 41:51 ack 1");
    expect(". 1 ack 1 sack 31:61 sack 91:101 sack 71:81");
    inject(". 1:31 ack 1");
    expect(". 1 ack 61 sack 11:21 sack 91:101 sack 71:81");
    inject(". 61:91 ack 1");
    expect(". 1 ack 101 sack 71:81");
    read_bytes(100);
}

SCRIPT_TEST(sack_blocks_are_three_beside_a_timestamp)
{
    establish("sackok ts 1/0");
    for (int at = 11; at < 71; at += 20)
        inject(". %d:%d ack 1", at, at + 10);
    forget_output();
    inject(". 71:81 ack 1");
    expect(". 1 ack 1 sack 71:81 sack 51:61 sack 31:41");
}

SCRIPT_TEST(duplicate_is_reported_first_and_once)
{
    establish("sackok");
    inject("P. 1:21 ack 1");
    expect(". 1 ack 21");
    inject(". 1:11 ack 1");
    expect(". 1 ack 21 sack 1:11");
    inject(". 11:31 ack 1");
    expect(". 1 ack 31 sack 11:21");
    inject(". 41:61 ack 1");
    expect(". 1 ack 31 sack 41:61");
    inject(". 41:51 ack 1");
    expect(". 1 ack 31 sack 41:51 sack 41:61");
    inject(". 71:81 ack 1");
    expect(". 1 ack 31 sack 71:81 sack 41:61");
}

SCRIPT_TEST(duplicate_of_what_was_held_is_reported)
{
    static const char *const cases[][2] = {
        {". 1:301 ack 1", ". 1 ack 401 sack 201:301 sack 501:601"},
        {". 1:451 ack 1", ". 1 ack 451 sack 201:401 sack 501:601"},
        {". 1:551 ack 1", ". 1 ack 601 sack 201:401"},
        {"F. 1:601 ack 1", ". 1 ack 602 sack 201:401"},
        {". 101:301 ack 1", ". 1 ack 1 sack 201:301 sack 101:401 sack 501:601"},
        {". 301:551 ack 1", ". 1 ack 1 sack 301:401 sack 201:601"},
        {". 1:201 ack 1", ". 1 ack 401 sack 501:601"},
    };
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(cases); i++) {
        script_begin((struct script_setup){.ipv6 = i % 2, .borrowed_frames = i % 2});
        establish("sackok");
        inject(". 201:401 ack 1");
        inject(". 501:601 ack 1");
        forget_output();
        inject("%s", cases[i / 2][0]);
        expect("%s", cases[i / 2][1]);
        expect_silence();
        script_end();
    }
}

SCRIPT_TEST(fin_out_of_order_is_reported_with_its_number)
{
    establish("sackok");
    inject("F. 31 ack 1");
    expect(". 1 ack 1 sack 31:32");
    inject(". 21:31 ack 1");
    expect(". 1 ack 1 sack 21:32");
    inject(". 1:21 ack 1");
    expect(". 1 ack 32");
}

SCRIPT_TEST(batch_out_of_order_gets_an_ack_for_every_three_ranges)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    establish("sackok");
    for (int at = 11; at < 60; at += 10)
        queue_segment(". %d:%d ack 1", at, at + 5);
    inject(". 56:58 ack 1");
    expect(". 1 ack 1 sack 31:36 sack 21:26 sack 11:16");
    expect(". 1 ack 1 sack 51:58 sack 41:46 sack 31:36 sack 21:26");
}

SCRIPT_TEST(batch_out_of_order_gets_every_duplicate_ack_without_sack)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    establish("");
    queue_segment(". 11:21 ack 1");
    inject(". 21:31 ack 1");
    expect(". 1 ack 1");
    expect(". 1 ack 1");
}

/* The first opens the gap, and the other three are joined if SACK can speak for them. */
SCRIPT_TEST(segments_behind_a_gap_are_coalesced_only_with_sack)
{
    for (int has_sack = 0; has_sack < 2; has_sack++) {
        script_begin((struct script_setup){.borrowed_frames = true});
        script.fake.link.device->caps.offloads = LINK_CHECKSUM_IPV4;
        establish(has_sack ? "sackok" : "");
        for (int at = 11; at < 41; at += 10)
            queue_segment(". %d:%d ack 1", at, at + 10);
        inject(". 41:51 ack 1");
        assert_int_equal(counter("segments_coalesced"), has_sack ? 2 : 0);
        for (int acks = has_sack ? 1 : 4; acks > 0; acks--)
            expect(has_sack ? ". 1 ack 1 sack 11:51" : ". 1 ack 1");
        inject(". 1:11 ack 1");
        expect(". 1 ack 51");
        read_bytes(50);
        script_end();
    }
}

SCRIPT_TEST(data_that_leaves_with_a_batch_does_not_replace_its_sack)
{
    script_begin((struct script_setup){.borrowed_frames = true});
    establish("sackok win 0");
    write_bytes(10);
    inject(". 11:21 ack 1 win 5000");
    expect("P. 1:11 ack 1 sack 11:21");
    expect(". 11 ack 1 sack 11:21");
}

SCRIPT_TEST(data_carries_sack_blocks_unless_it_fills_its_segment)
{
    establish("mss 500 sackok");
    inject(". 11:21 ack 1");
    expect(". 1 ack 1 sack 11:21");
    write_bytes(500);
    write_bytes(100);
    expect("P. 1:501 ack 1");
    expect("P. 501:601 ack 1 sack 11:21");
}

SCRIPT_TEST(scattered_bytes_cannot_take_unbounded_memory)
{
    script_begin((struct script_setup){.unaudited = true});
    establish("sackok");
    const size_t memory = script.heap.bytes;
    for (int at = 3; at < 4000; at += 2) {
        inject(". %d:%d ack 1", at, at + 1);
        forget_output();
    }
    assert_true(counter("drop.tcp_reassembly_full") > 0);
    assert_true(script.heap.bytes - memory < MIB);
    inject(". 1:4001 ack 1");
    expect(". 1 ack 4001 sack 3:4");
    read_bytes(4000);
}

int main(void)
{
    return script_run();
}
