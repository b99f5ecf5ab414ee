/* Tests ICMP errors, path MTU discovery and ECN. */
#include "support/packet_script.h"

static void unreachable(uint8_t code, uint32_t sequence)
{
    inject_icmp(3, code, 0, SHEAF_TCP, sequence);
}

static void too_big(uint32_t mtu, uint32_t sequence)
{
    inject_icmp(script.setup.ipv6 ? 2 : 3, script.setup.ipv6 ? 0 : 4, mtu, SHEAF_TCP, sequence);
}

SCRIPT_TEST(syn_sent_icmp_error_fails_the_connect_if_it_quotes_the_syn)
{
    start_connect();
    expect("S 0");
    unreachable(3, 500);
    assert_state("SYN-SENT");
    unreachable(3, 0);
    assert_int_equal(sheaf_socket_error(script.socket), -ECONNREFUSED);
}

SCRIPT_TEST(half_open_connection_outlasts_an_unreachable_host_but_not_a_refusal)
{
    listen_with(1);
    inject("S 0");
    expect("S. 0 ack 1");
    unreachable(1, 0);
    inject(". 1 ack 1");
    accept_socket();
    assert_state("ESTABLISHED");

    script.peer.port++;
    inject("S 0");
    expect("S. 0 ack 1");
    unreachable(3, 0);
    inject(". 1 ack 1");
    expect("R 1");
}

SCRIPT_TEST(established_icmp_error_only_explains_a_timeout)
{
    establish("");
    write_bytes(10);
    unreachable(3, 1);
    unreachable(1, 1);
    assert_state("ESTABLISHED");
    pass(900 * SECOND);
    forget_output();
    assert_int_equal(sheaf_socket_error(script.socket), -EHOSTUNREACH);
}

SCRIPT_TEST(established_progress_forgets_an_icmp_error)
{
    establish("");
    write_bytes(20);
    unreachable(1, 1);
    inject(". 1 ack 11");
    pass(900 * SECOND);
    forget_output();
    assert_int_equal(sheaf_socket_error(script.socket), -ETIMEDOUT);
}

SCRIPT_TEST(source_quench_is_ignored)
{
    establish("mss 1000");
    write_bytes(1000);
    expect_data(1, 1001);
    inject_icmp(4, 0, 0, SHEAF_TCP, 1);
    assert_int_equal(info().congestion_window, 10000);
}

SCRIPT_TEST(too_big_resends_smaller_at_once_without_a_reduction)
{
    for (unsigned ipv6 = 0; ipv6 < 2; ipv6++) {
        script_begin((struct script_setup){.ipv6 = ipv6});
        establish("mss 1400");
        write_bytes(2800);
        expect_data(1, 2801);
        too_big(1300, 1);
        assert_int_equal(info().path_mtu, 1300);
        assert_int_equal(info().segment_size, ipv6 ? 1240 : 1260);
        expect_data(1, 2801);
        expect_silence();
        assert_int_equal(info().congestion_window, 14000);
        script_end();
    }
}

SCRIPT_TEST(too_big_must_quote_data_in_flight_and_cannot_raise_or_crush_the_mtu)
{
    establish("mss 1460");
    too_big(1000, 1);
    write_bytes(1460);
    expect_data(1, 1461);
    too_big(1000, 0);
    too_big(1000, 5000);
    too_big(9000, 1);
    assert_int_equal(info().path_mtu, 1500);
    expect_silence();
    too_big(68, 1);
    assert_in_range(info().path_mtu, 552, 576);
    forget_output();
}

/* Carries 1 MB over a path that silently drops packets over `mtu`. */
static void cross_black_hole(uint32_t mtu)
{
    uint32_t next = 1;
    uint32_t out_of_order[2] = {0};
    establish("mss 1460 sackok");
    post_write(1000000);
    for (unsigned round = 0; next <= 1000000; round++) {
        assert_true(round < 1000);
        pass(RTT);
        for (size_t count = frames_waiting(); count; count--) {
            const struct segment_text sent = take_segment();
            const uint32_t end = sent.start + sent.length;
            if (sent.length + 40 > mtu)
                continue;
            if (sent.start <= next) {
                next = MAX(next, end);
                next = next >= out_of_order[0] ? MAX(next, out_of_order[1]) : next;
            } else if (out_of_order[1] <= next) {
                out_of_order[0] = sent.start;
                out_of_order[1] = end;
            } else if (sent.start == out_of_order[1]) {
                out_of_order[1] = end;
            }
            if (out_of_order[1] > next)
                inject(". 1 ack %u sack %u:%u", next, out_of_order[0], out_of_order[1]);
            else
                inject(". 1 ack %u", next);
        }
    }
    forget_output();
}

SCRIPT_TEST(black_hole_search_finds_the_mtu_within_32_bytes)
{
    cross_black_hole(1400);
    assert_in_range(info().path_mtu, 1400 - 32, 1400);
    assert_int_equal(info().timeouts, 2);
}

SCRIPT_TEST(black_hole_search_goes_below_1280_on_ipv4)
{
    cross_black_hole(1000);
    assert_in_range(info().path_mtu, 1000 - 32, 1000);
    assert_int_equal(info().timeouts, 4);
}

static void establish_with_ecn(void)
{
    set_option(SHEAF_ECN, 1);
    start_connect();
    expect("SEW 0");
    pass(RTT);
    inject("S.E 0 ack 1 mss 1000 sackok");
    expect(". 1 ack 1");
}

SCRIPT_TEST(ecn_is_granted_to_a_peer_that_asks)
{
    listen_with(2);
    inject("SEW 0");
    expect("S.E 0 ack 1");
    script.peer.port++;
    inject("SE 0");
    expect("S. 0 ack 1");
}

SCRIPT_TEST(ecn_is_not_asked_for_twice_nor_agreed_by_a_reflection)
{
    set_option(SHEAF_ECN, 1);
    start_connect();
    expect("SEW 0");
    expect_after(SECOND, "S 0");
    inject("S.EW 0 ack 1");
    expect(". 1 ack 1");
    write_bytes(10);
    expect("P. 1:11 ack 1");
    inject("P. 1:11 ack 11 ce");
    expect(". 11 ack 11");
}

SCRIPT_TEST(ecn_capable_are_new_data_alone)
{
    establish_with_ecn();
    write_bytes(10);
    expect("P. 1:11 ack 1 ect");
    expect_after(RTO, "P. 1:11 ack 1");
}

SCRIPT_TEST(ecn_mark_is_echoed_until_the_peer_has_reduced)
{
    establish_with_ecn();
    inject("P. 1:11 ack 1 ce");
    expect(".E 1 ack 11");
    inject("P. 11:21 ack 1 ect");
    expect(".E 1 ack 21");
    inject("P.W 21:31 ack 1 ce");
    expect(".E 1 ack 31");
    inject("P.W 31:41 ack 1 ect");
    expect(". 1 ack 41");
}

/* PRR: 2,000 of a flight of 10,000 arrived, so 1,400 may join the 8,000 that are left. */
SCRIPT_TEST(ecn_echo_reduces_once_a_window_and_resends_nothing)
{
    establish_with_ecn();
    write_bytes(11000);
    expect_data(1, 10001);
    pass(RTT);
    inject(".E 1 ack 2001");
    expect("P.W 10001:11001 ack 1 ect");
    assert_int_equal(info().congestion_window, 9400);
    inject(".E 1 ack 6001");
    inject(".E 1 ack 10001");
    inject(". 1 ack 11001");
    assert_int_equal(info().slow_start_threshold, 7000);
    assert_int_equal(info().retransmits, 0);
}

SCRIPT_TEST(bbr_sends_nothing_ecn_capable)
{
    set_option(SHEAF_CONGESTION, SHEAF_BBR);
    establish_with_ecn();
    write_bytes(10);
    expect("P. 1:11 ack 1");
}

int main(void)
{
    return script_run();
}
