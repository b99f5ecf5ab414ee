/* Tests the options, urgent data and statistics of api/socket_options.h, on the wire. */
#include "api/socket_options.h"
#include "support/packet_script.h"

#define URGENT_POINTER_AT 18

static void set(enum stack_option option, uint64_t value)
{
    if (!script.socket)
        open_socket(SHEAF_TCP);
    assert_int_equal(stack_set_option(script.socket, option, value), 0);
}

static struct tcp_details details(void)
{
    struct tcp_details known;
    stack_tcp_details(script.socket, &known);
    return known;
}

static const uint8_t *next_ip_header(void)
{
    assert_true(frames_waiting() > 0);
    return script.frames[script.frames_seen % SCRIPT_FRAMES].bytes;
}

SCRIPT_TEST(syn_retries_limit_a_connect)
{
    set(STACK_SYN_RETRIES, 2);
    start_connect();
    expect("S 0");
    expect_after(SECOND, "S 0");
    expect_after(2 * SECOND, "S 0");
    pass(4 * SECOND - 1);
    assert_int_equal(sheaf_socket_error(script.socket), 0);
    pass(1);
    assert_int_equal(sheaf_socket_error(script.socket), -ETIMEDOUT);
}

static void shake_hands_deferred(void)
{
    set(STACK_DEFER_ACCEPT, 7 * SECOND);
    listen_with(1);
    inject("S 0");
    expect("S. 0 ack 1");
    pass(RTT);
    inject(". 1 ack 1");
    pass(5 * SECOND);
    expect_silence();
    assert_int_equal(stack_status(script.listener).readable, 0);
}

SCRIPT_TEST(deferred_connection_is_accepted_with_its_first_data)
{
    shake_hands_deferred();
    inject("P. 1:11 ack 1");
    expect(". 1 ack 11");
    accept_socket();
    read_bytes(10);
    assert_int_equal(info().rtt, RTT);
}

SCRIPT_TEST(deferred_connection_is_accepted_without_data_once_the_time_is_up)
{
    shake_hands_deferred();
    expect_after(2 * SECOND - RTT, "S. 0 ack 1");
    inject(". 1 ack 1");
    accept_socket();
}

SCRIPT_TEST(segments_from_too_far_away_are_dropped)
{
    set(STACK_MIN_HOP_LIMIT_IPV4, 255);
    listen_with(1);
    inject("S 0");
    expect_silence();
    assert_int_equal(stack_set_option(script.listener, STACK_MIN_HOP_LIMIT_IPV4, 2), 0);
    inject("S 0");
    expect("S. 0 ack 1");
    inject(". 1 ack 1");
    accept_socket();
    set(STACK_MIN_HOP_LIMIT_IPV4, 255);
    inject("R 1");
    assert_state("ESTABLISHED");
    assert_int_equal(counter("drop.hop_limit"), 2);
}

SCRIPT_TEST(pacing_rate_is_capped)
{
    set(STACK_MAX_PACING_RATE, 100000);
    establish("mss 1000");
    write_bytes(3000);
    expect(". 1:1001 ack 1");
    pass(9 * MILLISECOND);
    expect_silence();
    pass(MILLISECOND);
    expect(". 1001:2001 ack 1");
    set(STACK_MAX_PACING_RATE, 0);
    expect("P. 2001:3001 ack 1");
}

SCRIPT_TEST(unsent_low_water_keeps_the_queue_short)
{
    set(STACK_UNSENT_LOW_WATER, 4000);
    establish("mss 1000 win 2000");
    size_t taken = 0;
    for (ptrdiff_t sent; (sent = sheaf_send(script.socket, script_stream + taken, MIB)) > 0;)
        taken += (size_t)sent;
    assert_in_range(taken, 4000, 66000);
    take_events();
    for (size_t acknowledged = 2000; stack_status(script.socket).unsent >= 2000;
         acknowledged += 2000) {
        assert_int_equal(take_events(), 0);
        inject(". 1 ack %zu", acknowledged + 1);
        pass(RTT / 2);
    }
    assert_int_equal(take_events(), SHEAF_WRITABLE);
    forget_output();
}

SCRIPT_TEST(receive_low_water_is_reached_or_the_buffer_half_full)
{
    set(STACK_RECEIVE_LOW_WATER, 20);
    establish("");
    inject("P. 1:20 ack 1");
    assert_false(stack_is_readable(script.socket));
    inject("P. 20:21 ack 1");
    assert_true(stack_is_readable(script.socket));
    set(STACK_RECEIVE_LOW_WATER, MIB);
    assert_int_equal(details().receive_buffer, 2 * MIB);
    forget_output();
}

SCRIPT_TEST(window_is_clamped)
{
    set(STACK_WINDOW_CLAMP, 8192);
    establish("");
    inject("P. 1:11 ack 1");
    read_bytes(10);
    assert_in_range(info().receive_window, 8182, 8192);
    forget_output();
}

SCRIPT_TEST(routers_may_fragment_and_icmp_may_be_ignored)
{
    establish("mss 1400");
    set(STACK_FRAGMENTATION_IPV4, FRAGMENTATION_BY_ROUTERS | FRAGMENTATION_IGNORE_ICMP);
    write_bytes(1400);
    assert_int_equal(next_ip_header()[6], 0);
    expect("P. 1:1401 ack 1");
    inject_icmp(3, 4, 1000, SHEAF_TCP, 1);
    assert_int_equal(stack_path_mtu(script.socket), 1500);
}

SCRIPT_TEST(soft_error_is_reported_if_asked_for)
{
    set(STACK_ICMP_ERRORS_IPV4, ICMP_ERRORS_ALL);
    establish("");
    take_events();
    inject_icmp(3, 1, 0, SHEAF_TCP, 1);
    assert_int_equal(take_events(), SOCKET_SOFT_ERROR);
    assert_int_equal(stack_take_soft_error(script.socket), -EHOSTUNREACH);
    assert_int_equal(stack_take_soft_error(script.socket), 0);
    assert_state("ESTABLISHED");
}

SCRIPT_TEST(quick_ack_decides_whether_an_ack_waits)
{
    establish("");
    set(STACK_QUICK_ACK, 0);
    inject("P. 1:11 ack 1");
    expect_silence();
    set(STACK_QUICK_ACK, 1);
    expect(". 1 ack 11");
    set(STACK_QUICK_ACK, 0);
    set(STACK_DELAYED_ACK_MAX, 5 * MILLISECOND);
    inject("P. 11:21 ack 1");
    expect_after(5 * MILLISECOND, ". 1 ack 21");
}

SCRIPT_TEST(timeouts_follow_their_options)
{
    set(STACK_LINEAR_TIMEOUTS, 1);
    set(STACK_RTO_MIN, 400 * MILLISECOND);
    set(STACK_RTO_MAX, 700 * MILLISECOND);
    establish("");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    for (int i = 0; i < 7; i++)
        expect_after(500 * MILLISECOND, "P. 1:11 ack 1");
    expect_after(700 * MILLISECOND, "P. 1:11 ack 1");
    assert_int_equal(details().bytes_retransmitted, 80);
    assert_int_equal(details().bytes_sent, 90);
    assert_int_equal(details().retransmits, 8);
}

SCRIPT_TEST(closed_socket_may_refuse_to_wait_for_the_fin)
{
    set(STACK_FIN_TIMEOUT, SHEAF_NEVER);
    establish("");
    sheaf_close(script.socket);
    expect("F. 1 ack 1");
    inject(". 1 ack 2");
    pass(1);
    expect("R. 2 ack 1");
}

SCRIPT_TEST(reno_doubles_its_window_and_halves_it_after_a_loss)
{
    set(STACK_RENO, 1);
    establish("mss 1000");
    write_bytes(30000);
    inject(". 1 ack 10001");
    assert_int_equal(info().congestion_window, 20000);
    pass(SECOND);
    assert_int_equal(info().slow_start_threshold, 10000);
    forget_output();
}

static void expect_urgent(unsigned pointer)
{
    size_t length = 0;
    const uint8_t *header = take_packet(SHEAF_TCP, &length);
    assert_int_equal(header[13] & 0x20, pointer ? 0x20 : 0);
    assert_int_equal(load_be(header + URGENT_POINTER_AT, 2), pointer);
}

SCRIPT_TEST(urgent_pointer_is_sent_even_into_a_closed_window)
{
    establish("mss 1000 win 0");
    write_bytes(1500);
    assert_int_equal(stack_mark_urgent(script.socket), 0);
    expect_urgent(1500);
    inject(". 1 ack 1 win 9000");
    expect_urgent(1500);
    expect_urgent(500);
    inject(". 1 ack 1501");
    write_bytes(1);
    expect_urgent(0);
}

SCRIPT_TEST(urgent_byte_interrupts_posted_reads_and_stays_in_the_stream)
{
    static uint8_t room[100];
    struct urgent_mark mark;
    set(STACK_URGENT, URGENT_OUT_OF_BAND);
    establish("");
    assert_int_equal(sheaf_post_read(script.socket, room, sizeof room, record_completion, NULL), 0);
    inject("PU. 1:11 ack 1");
    assert_true(take_events() & SOCKET_URGENT);
    assert_int_equal(script.completions[0].result, -EINTR);
    assert_true(stack_urgent_mark(script.socket, true, &mark));
    assert_true(mark.distance == 0 && mark.has_arrived && !mark.was_taken);
    assert_int_equal(mark.byte, script_stream[0]);
    read_bytes(10);
    assert_false(stack_urgent_mark(script.socket, false, &mark));
    forget_output();
}

SCRIPT_TEST(details_count_segments_and_what_limits_the_sender)
{
    establish("mss 1000 win 2000 sackok");
    write_bytes(3000);
    pass(RTT);
    assert_int_equal(details().window_limited_time, RTT);
    inject(". 1 ack 2001");
    pass(RTT);
    inject(". 11:21 ack 3001");
    pass(SECOND);
    const struct tcp_details after = details();
    assert_int_equal(after.busy_time, 2 * RTT);
    assert_int_equal(after.window_limited_time, RTT);
    assert_int_equal(after.data_segments_out, 3);
    assert_int_equal(after.segments_in, 3);
    assert_int_equal(after.segments_out_of_order, 1);
    assert_int_equal(after.delivery_rate, 10000);
    forget_output();
}

int main(void)
{
    return script_run();
}
