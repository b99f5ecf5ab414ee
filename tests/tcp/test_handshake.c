/* Tests what a handshake measures and advertises, and reopening a tuple in TIME-WAIT. */
#include <netinet/in.h>

#include "support/packet_script.h"

enum opening {
    LISTENED,
    INTERCEPTED,
    SIMULTANEOUS,
    OPENING_COUNT,
};

static void intercept(void)
{
    open_socket(SHEAF_TCP);
    assert_int_equal(sheaf_intercept(script.socket, 2), 0);
    script.listener = script.socket;
}

static void reach_syn_received(enum opening opening, bool ipv6, const char *fields)
{
    script_begin((struct script_setup){.ipv6 = ipv6});
    if (opening == LISTENED) {
        listen_with(1);
    } else if (opening == INTERCEPTED) {
        intercept();
    } else {
        start_connect();
        expect("S 0");
    }
    inject("S 0 %s", fields);
    if (opening == INTERCEPTED) {
        accept_socket();
        assert_int_equal(sheaf_admit(script.socket), 0);
    }
    expect("S. 0 ack 1");
}

static void complete(enum opening opening, const char *fields)
{
    inject(". 1 ack 1 %s", fields);
    if (opening == LISTENED)
        accept_socket();
    assert_state("ESTABLISHED");
}

static void use_up_half_open_connections(void)
{
    for (script.peer.port = 1; script.peer.port <= 256; script.peer.port++) {
        inject("S 0");
        forget_output();
    }
    script.peer.port = 5000;
}

SCRIPT_TEST(repeated_syn_ack_gives_no_round_trip)
{
    for (unsigned i = 0; i < 2 * OPENING_COUNT; i++) {
        reach_syn_received(i / 2, i % 2, "sackok");
        pass(RTT);
        inject("S 0 sackok");
        expect("S. 0 ack 1");
        pass(MILLISECOND);
        complete(i / 2, "");
        assert_int_equal(info().rtt, 0);
        write_bytes(10);
        expect("P. 1:11 ack 1");
        expect_after(3 * SECOND, "P. 1:11 ack 1");
        script_end();
    }
}

SCRIPT_TEST(timestamps_time_a_repeated_syn_ack)
{
    for (enum opening opening = 0; opening < OPENING_COUNT; opening++) {
        reach_syn_received(opening, false, "ts 1/0");
        pass(500 * MILLISECOND);
        inject("S 0 ts 501/0");
        expect("S. 0 ack 1");
        pass(RTT);
        complete(opening, "ts 601/500");
        assert_int_equal(info().rtt, RTT);
        script_end();
    }
}

SCRIPT_TEST(timestamps_time_a_repeated_syn)
{
    start_connect();
    expect("S 0");
    expect_after(SECOND, "S 0");
    pass(RTT);
    inject("S. 0 ack 1 ts 1/1000");
    expect(". 1 ack 1");
    assert_int_equal(info().rtt, RTT);
}

SCRIPT_TEST(cookie_is_timed_only_by_timestamps)
{
    for (int has_timestamps = 0; has_timestamps < 2; has_timestamps++) {
        script_begin((struct script_setup){0});
        listen_with(1);
        use_up_half_open_connections();
        inject(has_timestamps ? "S 0 ts 1/0" : "S 0");
        expect("S. 0 ack 1");
        pass(RTT);
        complete(LISTENED, has_timestamps ? "ts 2/0" : "");
        assert_int_equal(counter("tcp_cookies_accepted"), 1);
        assert_int_equal(info().rtt, has_timestamps ? RTT : 0);
        script_end();
    }
}

/* From fe80::1 to all nodes, with no default route and one option. */
static void advertise_mtu(size_t mtu)
{
    uint8_t packet[64] = {0x60, [5] = 24, IPPROTO_ICMPV6, 255, 0xfe,     0x80, [23] = 1,
                          0xff, 0x02,     [39] = 1,       134, [56] = 5, 1};
    store_be(packet + 60, 4, mtu);
    store_be(packet + 42, 2, 0xffffU ^ internet_sum(packet + 8, 56, 24 + IPPROTO_ICMPV6));
    const struct sheaf_span span = {packet, sizeof packet};
    assert_int_equal(
        sheaf_link_input(script.link, &(struct sheaf_frame){.spans = &span, .span_count = 1}, 1),
        1);
    pass(0);
}

SCRIPT_TEST(advertised_mtu_limits_every_mss_of_ipv6)
{
    script_begin((struct script_setup){.ipv6 = true});
    advertise_mtu(1300);
    script.local.port++;
    start_connect();
    expect("S 0 mss 1240 ws 10 sackok ts 0/0");
    script.local.port++;
    open_socket(SHEAF_TCP);
    listen_with(1);
    inject("S 0 mss 1440");
    expect("S. 0 ack 1 mss 1240");
    use_up_half_open_connections();
    script.peer.port++;
    inject("S 0 mss 1440");
    expect("S. 0 ack 1 mss 1240");
    assert_int_equal(counter("tcp_cookies_sent"), 2);
}

SCRIPT_TEST(advertised_mtu_leaves_ipv4_alone)
{
    script_begin((struct script_setup){0});
    advertise_mtu(1300);
    listen_with(1);
    inject("S 0");
    expect("S. 0 ack 1 mss 1460");
}

SCRIPT_TEST(learnt_path_mtu_does_not_limit_the_mss)
{
    script_begin((struct script_setup){.ipv6 = true});
    establish("mss 1440");
    write_bytes(1440);
    inject_icmp(2, 0, 1280, SHEAF_TCP, 1);
    assert_int_equal(info().path_mtu, 1280);
    forget_output();
    script.local.port++;
    open_socket(SHEAF_TCP);
    listen_with(1);
    inject("S 0");
    expect("S. 0 ack 1 mss 1440");
}

SCRIPT_TEST(syn_received_answers_what_is_unacceptable_with_a_bare_ack)
{
    static const char *const segments[] = {
        ". 900000 ack 1",  ". 900000:900010 ack 1",
        "F. 900000 ack 1", ". -5000 ack 1",
        "S 900000",        "S -5",
        "R 100",           "P. 1:11 ack 1 ts 1/0",
    };
    for (unsigned i = 0; i < 2 * OPENING_COUNT; i++) {
        reach_syn_received(i / 2, i % 2, "win 0 sackok ts 50/0");
        for (size_t k = 0; k < ARRAY_LENGTH(segments); k++) {
            inject("%s", segments[k]);
            expect(". 1 ack 1");
        }
        complete(i / 2, "");
        expect_silence();
        script_end();
    }
}

SCRIPT_TEST(syn_ack_keeps_its_window_after_a_bare_ack_has_offered_a_scaled_one)
{
    reach_syn_received(LISTENED, false, "ws 7");
    inject(". 900000 ack 1");
    expect(". 1 ack 1 win 256");
    expect_after(SECOND, "S. 0 ack 1 win 65535");
}

SCRIPT_TEST(syn_in_the_window_returns_a_passive_open_to_listen)
{
    reach_syn_received(LISTENED, false, "");
    inject("S 100");
    assert_int_equal(take_segment().flags, 0x04U | SEGMENT_ACK);
    inject("S 100");
    expect("S. 0 ack 101");
}

static void reach_time_wait(bool ipv6, const char *timestamps)
{
    script_begin((struct script_setup){.ipv6 = ipv6});
    establish(timestamps);
    sheaf_close(script.socket);
    expect("F. 1 ack 1");
    inject("F. 1 ack 2 %s", timestamps);
    expect(". 2 ack 2");
    open_socket(SHEAF_TCP);
}

static void assert_time_wait(void)
{
    inject("F. 1 ack 2");
    expect(". 2 ack 2");
}

SCRIPT_TEST(time_wait_survives_a_new_syn_that_nobody_listens_for)
{
    for (unsigned i = 0; i < 4; i++) {
        reach_time_wait(i % 2, i / 2 ? "ts 50/0" : "");
        for (int repeat = 0; repeat < 2; repeat++) {
            inject("S 100000 %s", i / 2 ? "ts 60/0" : "");
            expect(". 2 ack 2");
        }
        assert_time_wait();
        script_end();
    }
}

SCRIPT_TEST(time_wait_refuses_a_client_that_has_answered_with_a_reset)
{
    reach_time_wait(false, "");
    inject("S 100000");
    expect(". 2 ack 2");
    inject("R 2");
    inject("S 100000");
    const struct segment_text answer = take_segment();
    assert_int_equal(answer.flags, 0x04U | SEGMENT_ACK);
    assert_int_equal(answer.ack, 100001);
    assert_time_wait();
}

SCRIPT_TEST(time_wait_survives_a_syn_that_the_listener_does_not_take)
{
    reach_time_wait(false, "");
    listen_with(1);
    inject("S 2");
    expect(". 2 ack 2");
    inject("SF 100000");
    assert_time_wait();
    const uint32_t initial = script.initial;
    script.peer.port++;
    inject("S 0");
    expect("S. 0 ack 1");
    inject(". 1 ack 1");
    script.peer.port--;
    script.initial = initial;
    inject("S 100000");
    assert_int_equal(counter("drop.tcp_backlog"), 1);
    assert_time_wait();
}

SCRIPT_TEST(time_wait_survives_an_intercepted_syn_that_is_refused)
{
    reach_time_wait(false, "");
    intercept();
    inject("S 100000");
    accept_socket();
    sheaf_close(script.socket);
    assert_int_equal(take_segment().flags, 0x04U | SEGMENT_ACK);
    assert_time_wait();
}

SCRIPT_TEST(time_wait_ends_with_a_syn_ack_or_a_cookie)
{
    for (unsigned cookies = 0; cookies < 2; cookies++) {
        reach_time_wait(false, "");
        listen_with(1);
        if (cookies)
            use_up_half_open_connections();
        inject("S 100000");
        expect("S. 0 ack 100001");
        inject(". 100001 ack 1");
        assert_int_equal(counter("tcp_cookies_accepted"), cookies);
        accept_socket();
        inject("R 100001");
        inject("F. 1 ack 2");
        expect("R 2");
        script_end();
    }
}

int main(void)
{
    return script_run();
}
