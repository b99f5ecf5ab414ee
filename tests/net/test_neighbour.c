/* Tests ARP, neighbour discovery and the neighbour table. */
#include <stdio.h>

#include "net/internal.h"
#include "rig.h"

static void expect_solicitation(const struct family *family, bool is_probe)
{
    if (!is_ipv6(family->us)) {
        assert_bytes(next_frame(),
                     arp_frame(is_probe ? PEER_MAC : ALL_MACS, 1, OUR_MAC, US4, NO_MAC, PEER4));
        return;
    }
    const struct bytes solicitation =
        nd_packet(US6, is_probe ? PEER6 : "ff02::1:ff00:2", SOLICIT, PEER6, "0101" OUR_MAC);
    assert_bytes(next_frame(), join(hex("%s" OUR_MAC "86dd", is_probe ? PEER_MAC : "3333ff000002"),
                                    solicitation));
}

static void send_to(const char *remote, size_t length)
{
    struct net_path path = path_to(remote);
    send_stream(&path, UDP, NET_MAY_FRAGMENT, length);
}

TEST(frames_wait_for_the_answer_and_leave_in_order)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        send_to(family->peer, 8);
        send_to(family->peer, 9);
        expect_solicitation(family, false);
        assert_int_equal(unread(), 0);
        answer_as(family->peer, PEER_MAC);
        for (size_t length = 8; length <= 9; length++) {
            const struct bytes frame = next_frame();
            assert_bytes(head(frame, 6), hex(PEER_MAC));
            assert_bytes(tail(frame, 14 + family->header_size), stream(0, length));
        }
        assert_true(is_asleep());
    }
}

TEST(arp_request_is_answered_and_its_sender_learnt)
{
    receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, PEER4, NO_MAC, US4));
    assert_bytes(next_frame(), arp_frame(PEER_MAC, 2, OUR_MAC, US4, PEER_MAC, PEER4));
    assert_goes_to(PEER4, PEER_MAC);
    receive_frame(arp_frame(ALL_MACS, 1, OTHER_MAC, PEER4, NO_MAC, PEER4));
    assert_goes_to(PEER4, OTHER_MAC);
}

TEST(arp_probe_is_answered_and_bystanders_are_not_learnt)
{
    receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, "0.0.0.0", NO_MAC, US4));
    assert_bytes(next_frame(), arp_frame(PEER_MAC, 2, OUR_MAC, US4, PEER_MAC, "0.0.0.0"));
    receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, PEER4, NO_MAC, "192.0.2.3"));
    answer_as(PEER4, PEER_MAC);
    answer_as(PEER6, PEER_MAC);
    assert_int_equal(unread(), 0);
    assert_int_equal(rig.net->neighbours.table.count, 0);
}

TEST(bad_arp_is_dropped)
{
    receive_frame(arp_frame(ALL_MACS, 3, PEER_MAC, PEER4, NO_MAC, US4));
    receive_frame(arp_frame(ALL_MACS, 1, ALL_MACS, PEER4, NO_MAC, US4));
    receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, "224.0.0.1", NO_MAC, US4));
    receive_frame(head(arp_frame(ALL_MACS, 1, PEER_MAC, PEER4, NO_MAC, US4), 41));
    assert_int_equal(DROPS(BAD_ARP), 4);
    assert_int_equal(unread(), 0);
}

TEST(ipv4_conflict_is_counted_and_defended_every_ten_seconds)
{
    const struct bytes ours = arp_frame(ALL_MACS, 1, OUR_MAC, US4, NO_MAC, US4);
    receive_frame(ours);
    for (unsigned round = 1; round <= 2; round++) {
        receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, US4, NO_MAC, US4));
        receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, US4, NO_MAC, US4));
        assert_bytes(next_frame(), ours);
        assert_int_equal(unread(), 0);
        assert_int_equal(COUNT(ADDRESS_CONFLICTS), 2 * round);
        advance(10 * SECOND);
    }
}

TEST(solicitation_is_answered_and_its_sender_learnt)
{
    receive_ip(nd_packet(PEER6, "ff02::1:ff00:1", SOLICIT, US6, "0101" PEER_MAC));
    assert_bytes(next_frame(), join(hex(PEER_MAC OUR_MAC "86dd"),
                                    nd_packet(US6, PEER6, ANSWER, US6, "0201" OUR_MAC)));
    assert_goes_to(PEER6, PEER_MAC);
}

TEST(invalid_discovery_is_dropped)
{
    const struct bytes valid = nd_packet(PEER6, US6, SOLICIT, US6, "0101" PEER_MAC);
    const struct ip_fields ip_fields = {PEER6, US6, ICMP6, .hop_limit = 255};
    struct bytes routed = valid;
    routed.data[7] = 254;
    receive_ip(routed);
    receive_ip(fragment_packet(ip_fields, 0, false, tail(valid, 40)));
    receive_ip(nd_packet(PEER6, US6, "8701 0000 00000000", US6, ""));
    receive_ip(nd_packet(PEER6, US6, SOLICIT, US6, "0100" PEER_MAC));
    receive_ip(nd_packet(PEER6, US6, SOLICIT, US6, "0101" ALL_MACS));
    receive_ip(nd_packet(PEER6, US6, SOLICIT, "ff02::1", ""));
    receive_ip(nd_packet(PEER6, US6, SOLICIT, "::ffff:" US4, ""));
    receive_ip(nd_packet("::", US6, SOLICIT, US6, ""));
    receive_ip(nd_packet("::", "ff02::1:ff00:1", SOLICIT, US6, "0101" PEER_MAC));
    receive_ip(nd_packet(PEER6, "ff02::1", ANSWER, PEER6, "0201" PEER_MAC));
    assert_int_equal(DROPS(BAD_ICMP), 10);
    assert_int_equal(unread(), 0);
}

TEST(only_an_override_replaces_a_link_address)
{
    receive_ip(nd_packet(PEER6, US6, "8800 0000 40000000", PEER6, "0201" OTHER_MAC));
    assert_goes_to(PEER6, PEER_MAC);
    assert_false(is_asleep()); /* its reachability is being probed now */
    receive_ip(nd_packet(PEER6, "ff02::1", "8800 0000 20000000", PEER6, "0201" OTHER_MAC));
    assert_goes_to(PEER6, OTHER_MAC);
}

TEST(failure_is_reported_after_three_solicitations)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        rig.errors = 0;
        send_to(family->peer, 3000);
        for (unsigned solicitation = 0; solicitation < 3; solicitation++) {
            expect_solicitation(family, false);
            assert_int_equal(unread() + rig.errors, 0);
            advance(SECOND + MILLISECOND);
        }
        assert_int_equal(rig.errors, 1);
        assert_int_equal(rig.error.error, -EHOSTUNREACH);
        assert_address(rig.error.local, family->us);
        assert_address(rig.error.remote, family->peer);
        assert_memory_equal(rig.error.quoted, stream(0, 8).data, 8);
        assert_true(is_asleep());
    }
    assert_int_equal(DROPS(NO_NEIGHBOUR), 6);
    assert_int_equal(COUNT(NEIGHBOUR_FAILURES), 2);
}

TEST(stale_neighbour_is_used_then_probed_then_forgotten)
{
    advance(46 * SECOND);
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        struct net_path path = path_to(family->peer);
        assert_true(is_asleep());
        send_stream(&path, UDP, 0, 8);
        assert_bytes(head(next_frame(), 6), hex(PEER_MAC));
        advance(4 * SECOND + 10 * MILLISECOND);
        for (unsigned probe = 0; probe < 3; probe++) {
            assert_int_equal(unread(), 0);
            advance(SECOND);
            expect_solicitation(family, true);
        }
        advance(SECOND);
        send_stream(&path, UDP, 0, 8);
        expect_solicitation(family, false);
        answer_as(family->peer, PEER_MAC);
        skip_sent();
    }
}

TEST(confirmed_neighbour_is_never_probed)
{
    advance(46 * SECOND);
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        struct net_path path = path_to(family->peer);
        for (unsigned round = 0; round < 20; round++) {
            send_stream(&path, TCP, 0, 20);
            assert_int_equal(is_asleep(), round > 0);
            net_path_confirm(rig.net, &path);
            advance(10 * SECOND);
        }
        assert_int_equal(unread(), 20);
        skip_sent();
    }
}

TEST(queue_holds_the_largest_datagram_and_128_syns)
{
    rig_link_up(&rig.link, rig.interface, 576);
    send_to(PEER4, 65515);
    for (unsigned i = 0; i < 128; i++)
        send_to(PEER4, 40);
    skip_sent();
    answer_as(PEER4, PEER_MAC);
    assert_int_equal(unread(), 119 + 128);
}

TEST(full_queue_drops_its_oldest)
{
    for (size_t i = 0; i < 300; i++)
        send_to(PEER4, 8 + i);
    skip_sent();
    answer_as(PEER4, PEER_MAC);
    assert_int_equal(unread(), 256);
    assert_int_equal(DROPS(NEIGHBOUR_FULL), 44);
    assert_int_equal(next_ip().length, 20 + 8 + 44);
}

TEST(waiting_link_fails_nobody_and_asks_when_it_comes_up)
{
    rig_add_address(rig.interface, US4, 24);
    send_to(PEER4, 8);
    advance(25 * SECOND);
    assert_int_equal(rig.errors, 0);
    rig_link_up(&rig.link, rig.interface, 1000);
    assert_bytes(next_frame(), arp_frame(ALL_MACS, 1, OUR_MAC, US4, NO_MAC, US4));
    expect_solicitation(&families[0], false);
    answer_as(PEER4, PEER_MAC);
    assert_bytes(tail(next_ip(), 20), stream(0, 8));
    advance(3 * SECOND);
    assert_bytes(next_frame(), arp_frame(ALL_MACS, 1, OUR_MAC, US4, NO_MAC, US4));
    assert_true(is_asleep());
}

TEST(link_that_stays_down_lets_go_of_frames_quietly)
{
    const size_t before = memory_used();
    send_to(PEER4, 8);
    rig_link_down();
    advance(32 * SECOND);
    assert_int_equal(rig.errors, 0);
    assert_int_equal(DROPS(LINK_DOWN), 1);
    assert_int_equal(memory_used(), before);
    assert_true(is_asleep());
}

TEST(restarted_peer_is_asked_for_again)
{
    struct net_path path = path_to(PEER4);
    send_stream(&path, UDP, 0, 8);
    rig_link_down();
    rig_link_up(&rig.link, rig.interface, 9000);
    skip_sent();
    send_stream(&path, UDP, 0, 8);
    assert_int_equal(path.mtu, 9000);
    expect_solicitation(&families[0], false);
    answer_as(PEER4, OTHER_MAC);
    assert_bytes(head(next_frame(), 6), hex(OTHER_MAC));
}

TEST(flood_of_arp_requests_is_bounded_and_spares_entries_in_use)
{
    char sender[32];
    for (unsigned i = 0; i < 2 * NEIGHBOURS_MAX + 10; i++) {
        snprintf(sender, sizeof sender, "10.0.%u.%u", i / 256, i % 256);
        receive_frame(arp_frame(ALL_MACS, 1, OTHER_MAC, sender, NO_MAC, US4));
    }
    assert_int_equal(rig.net->neighbours.table.count, NEIGHBOURS_MAX);
    assert_int_equal(COUNT(NEIGHBOUR_EVICTIONS), NEIGHBOURS_MAX + 10 + 2);
    assert_goes_to(PEER4, PEER_MAC);
    assert_true(is_asleep());
}

TEST(scan_of_silent_hosts_is_bounded_and_starves_nobody)
{
    const size_t before = memory_used();
    char target[48];
    for (unsigned i = 0; i < 5000; i++) {
        snprintf(target, sizeof target, "2001:db8::1:%x", i);
        send_to(target, 1200);
    }
    assert_in_range(memory_used() - before, 0, 4 * MIB);
    send_to(PEER4, 40);
    skip_sent();
    answer_as(PEER4, PEER_MAC);
    assert_int_equal(unread(), 1);
    advance(4 * SECOND);
    assert_int_equal(rig.net->neighbours.table.count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(frames_wait_for_the_answer_and_leave_in_order, rig_configured),
        RIG_TEST(arp_request_is_answered_and_its_sender_learnt, rig_configured),
        RIG_TEST(arp_probe_is_answered_and_bystanders_are_not_learnt, rig_configured),
        RIG_TEST(bad_arp_is_dropped, rig_configured),
        RIG_TEST(ipv4_conflict_is_counted_and_defended_every_ten_seconds, rig_configured),
        RIG_TEST(solicitation_is_answered_and_its_sender_learnt, rig_configured),
        RIG_TEST(invalid_discovery_is_dropped, rig_configured),
        RIG_TEST(only_an_override_replaces_a_link_address, rig_with_gateways),
        RIG_TEST(failure_is_reported_after_three_solicitations, rig_configured),
        RIG_TEST(stale_neighbour_is_used_then_probed_then_forgotten, rig_with_gateways),
        RIG_TEST(confirmed_neighbour_is_never_probed, rig_with_gateways),
        RIG_TEST(queue_holds_the_largest_datagram_and_128_syns, rig_configured),
        RIG_TEST(full_queue_drops_its_oldest, rig_configured),
        RIG_TEST(waiting_link_fails_nobody_and_asks_when_it_comes_up, rig_link_is_down),
        RIG_TEST(link_that_stays_down_lets_go_of_frames_quietly, rig_configured),
        RIG_TEST(restarted_peer_is_asked_for_again, rig_with_gateways),
        RIG_TEST(flood_of_arp_requests_is_bounded_and_spares_entries_in_use, rig_with_gateways),
        RIG_TEST(scan_of_silent_hosts_is_bounded_and_starves_nobody, rig_configured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
