/* Tests payload that a device puts straight into posted reads, and mispredicted flows. */
#include "support/packet_script.h"

#define UNTOUCHED 0xee

static uint8_t buffer[200000];

static void begin(bool ipv6, const char *options)
{
    memset(buffer, UNTOUCHED, sizeof buffer);
    script_begin((struct script_setup){.borrowed_frames = true, .direct_rx = true, .ipv6 = ipv6});
    establish(options);
}

static void post(size_t offset, size_t length)
{
    assert_int_equal(
        sheaf_post_read(script.socket, buffer + offset, length, record_completion, NULL), 0);
}

#define arrive(...) (inject(__VA_ARGS__), forget_output())

/* The buffer holds the stream's first `length` bytes, and nothing else that ever arrived. */
static void check_buffer(size_t length)
{
    assert_memory_equal(buffer, script_stream, length);
    for (size_t i = length; i < sizeof buffer; i++)
        assert_true(buffer[i] == UNTOUCHED);
}

static void check_counts(uint64_t by_device, uint64_t placed, uint64_t rescued)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    assert_int_equal(sheaf_stack_stats(script.stack, &stats), 0);
    assert_int_equal(counter("bytes_landed"), by_device);
    assert_int_equal(counter("copy.place"), placed);
    assert_int_equal(counter("copy.rescue"), rescued);
    assert_int_equal(stats.bytes_placed, by_device + placed);
}

/* So that the stream has earned the benefit of a few doubts. */
static void begin_with_10000(void)
{
    begin(false, "sackok");
    post(0, sizeof buffer);
    arrive(". 1:10001 ack 1");
    check_counts(10000, 0, 0);
}

SCRIPT_TEST(payload_is_placed_across_two_reads_from_the_first_segment_on)
{
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        begin(ipv6, "sackok");
        post(0, 700);
        post(700, 5000);
        arrive("P. 1:1001 ack 1");
        assert_int_equal(script.completed, 2);
        assert_int_equal(script.completions[0].result, 700);
        assert_int_equal(script.completions[1].result, 300);
        check_buffer(1000);
        check_counts(1000, 0, 0);
        script_end();
    }
}

SCRIPT_TEST(timestamps_in_the_syn_are_expected_in_the_data)
{
    begin(false, "mss 1460 sackok ws 7 ts 1/0");
    post(0, 5000);
    arrive(". 1:1001 ack 1 ts 2/0");
    check_counts(1000, 0, 0);
}

SCRIPT_TEST(only_two_reads_are_armed_and_the_rest_is_kept)
{
    begin(false, "sackok");
    post(0, 1000);
    post(1000, 2000);
    post(3000, 4000);
    arrive(". 1:60001 ack 1");
    check_counts(3000, 4000, 0);
    post(7000, 53000);
    forget_output();
    check_buffer(60000);
}

SCRIPT_TEST(a_read_that_overlaps_the_first_gets_no_placement)
{
    begin(false, "sackok");
    post(0, 1000);
    post(0, 1000);
    arrive(". 1:501 ack 1");
    script.peer.port++;
    arrive(". 501:2001 ack 1");
    check_buffer(500);
    check_counts(500, 0, 500);
}

SCRIPT_TEST(another_flow_is_moved_out_and_undone)
{
    static uint8_t other[3000];
    begin(false, "sackok");
    struct sheaf_socket *first = script.socket;
    const uint32_t initial = script.initial;
    assert_int_equal(sheaf_post_read(first, other, sizeof other, record_completion, NULL), 0);
    script.local.port++;
    script.socket = NULL;
    establish("sackok");
    post(0, 1000);
    post(1000, 50000);
    script.local.port--;
    script.initial = initial;
    arrive(". 1:3001 ack 1");
    assert_int_equal(script.completed, 1);
    assert_memory_equal(other, script_stream, sizeof other);
    check_buffer(0);
    check_counts(0, 3000, 4 + 3000); /* the second SYN had four bytes of options */
}

SCRIPT_TEST(a_datagram_or_another_family_is_moved_out_and_undone)
{
    begin_with_10000();
    uint8_t datagram[1000] = {0, 9, 0, 9, 1000 >> 8, 1000 & 0xff};
    memcpy(datagram + 8, script_stream, sizeof datagram - 8);
    queue_packet(SHEAF_UDP, 0, datagram, sizeof datagram, 6);
    pass(0);
    assert_int_equal(counter("drop.no_socket"), 1);
    script.setup.ipv6 = true;
    queue_segment(". 10001:11001 ack 1");
    script.setup.ipv6 = false;
    pass(0);
    forget_output();
    check_buffer(10000);
    check_counts(10000, 0, 980 + 1020);
}

SCRIPT_TEST(another_header_length_is_put_right_and_then_expected)
{
    begin_with_10000();
    arrive(". 10001:11001 ack 1 raw 01010101");
    check_buffer(11000);
    check_counts(10000, 1000, 1004);
    arrive(". 11001:12001 ack 1 raw 01010101");
    arrive(". 12001:13001 ack 1");
    check_buffer(13000);
    check_counts(11000, 2000, 2000);
}

SCRIPT_TEST(nothing_is_placed_while_there_is_a_gap)
{
    begin_with_10000();
    arrive(". 11001:12001 ack 1");
    arrive(". 12001:13001 ack 1");
    check_buffer(10000);
    arrive(". 10001:11001 ack 1");
    post(13000, 5000);
    arrive(". 13001:14001 ack 1");
    check_buffer(14000);
    check_counts(11000, 1000, 1000);
}

SCRIPT_TEST(a_retransmission_gives_only_what_is_new)
{
    begin_with_10000();
    arrive(". 9001:10001 ack 1");
    check_buffer(10000);
    arrive(". 9501:10501 ack 1");
    check_buffer(10500);
    check_counts(10000, 500, 2000);
}

SCRIPT_TEST(what_tcp_refuses_is_undone)
{
    begin_with_10000();
    queue_segment(". 10001:11001 ack 1");
    script.fake.arriving.head->chain.head->data[500] ^= 1;
    pass(0);
    assert_int_equal(counter("drop.bad_checksum"), 1);
    check_buffer(10000);
    arrive(". 10001:11001 ack 999999");
    check_buffer(10000);
    arrive(". 1000001:1001001 ack 1");
    assert_int_equal(counter("drop.tcp_out_of_window") > 0, true);
    check_buffer(10000);
    assert_int_equal(counter("aim_misses"), 3);
    arrive(". 10001:11001 ack 1");
    check_buffer(11000);
    check_counts(11000, 0, 1000);
}

static void check_on_completion(const struct sheaf_completion *completion, void *context)
{
    check_buffer(0);
    record_completion(completion, context);
}

SCRIPT_TEST(restoring_comes_before_the_completion)
{
    begin(false, "sackok");
    assert_int_equal(sheaf_post_read(script.socket, buffer, 5000, check_on_completion, NULL), 0);
    arrive("R. 1:1001 ack 1");
    assert_int_equal(script.completions[0].result, -ECONNRESET);
    assert_int_equal(counter("aim_misses"), 1);
}

SCRIPT_TEST(nothing_is_placed_past_the_window)
{
    memset(buffer, UNTOUCHED, sizeof buffer);
    script_begin((struct script_setup){.borrowed_frames = true, .direct_rx = true});
    open_socket(SHEAF_TCP);
    set_option(SHEAF_RECEIVE_BUFFER, 4000);
    establish("sackok");
    post(0, 50000);
    arrive(". 1:9001 ack 1");
    check_buffer(4000);
    check_counts(4000, 0, 0);
    assert_int_equal(buffer[4000], UNTOUCHED);
}

SCRIPT_TEST(short_messages_of_others_do_not_displace_the_stream)
{
    begin_with_10000();
    for (int i = 1; i <= 5; i++) {
        script.peer.port++;
        arrive("R. 1:11 ack 1");
        script.peer.port--;
        arrive(". %d:%d ack 1", i * 10000 + 1, i * 10000 + 10001);
    }
    check_buffer(60000);
    check_counts(60000, 0, 50);
}

SCRIPT_TEST(placement_stops_while_predictions_fail_and_then_resumes)
{
    begin_with_10000();
    int end = 10001;
    for (int i = 0; i < 20; i++, end += 1000) {
        script.peer.port++;
        arrive("R. 1:1001 ack 1");
        script.peer.port--;
        arrive(". %d:%d ack 1", end, end + 1000);
    }
    const uint64_t rescued = counter("copy.rescue");
    assert_in_range(rescued, 1000, 6000);
    for (int i = 0; i < 12; i++, end += 10000)
        arrive(". %d:%d ack 1", end, end + 10000);
    const uint64_t by_device = counter("bytes_landed");
    arrive(". %d:%d ack 1", end, end + 10000);
    assert_int_equal(counter("bytes_landed"), by_device + 10000);
    assert_int_equal(counter("copy.rescue"), rescued);
    check_buffer((size_t)end + 9999);
}

SCRIPT_TEST(without_memory_nothing_stays_behind)
{
    for (size_t fail_from = 1; fail_from < 12; fail_from++) {
        begin_with_10000();
        queue_segment(". 10001:40001 ack 1");
        script.heap.fail_from = script.heap.allocations + fail_from;
        pass(0);
        script.heap.fail_from = 0;
        forget_output();
        check_buffer(info().bytes_received);
        assert_true(info().bytes_received == 40000 || counter("drop.no_memory") == 1);
        script_end();
    }
}

SCRIPT_TEST(a_buffer_that_is_posted_again_is_saved_again)
{
    begin(false, "sackok");
    memset(buffer, 1, 5000);
    post(0, 5000);
    arrive(". 1:1001 ack 999999");
    assert_int_equal(sheaf_cancel(script.socket, buffer), 0);
    pass(0);
    memset(buffer, UNTOUCHED, 5000);
    post(0, 5000);
    arrive(". 1:501 ack 999999");
    arrive("P. 1:6 ack 1");
    assert_int_equal(script.completions[1].result, 5);
    check_buffer(5);
}

SCRIPT_TEST(a_byte_is_saved_once_and_short_messages_save_little)
{
    begin(false, "sackok");
    post(0, sizeof buffer);
    for (int at = 1; at < 100001; at += 1000)
        arrive(". %d:%d ack 1", at, at + 1000);
    assert_in_range(counter("bytes_backed_up"), 100000, 105000);
    check_counts(100000, 0, 0);
}

int main(void)
{
    return script_run();
}
