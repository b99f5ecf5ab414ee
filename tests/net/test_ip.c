/* Tests IPv4 and IPv6 input and output. */
#include "rig.h"

static struct bytes udp(const char *from, const char *to)
{
    return ip_packet((struct ip_fields){.from = from, .to = to, .protocol = UDP}, stream(0, 12));
}

/* `headers` go between the IPv6 header and 12 bytes of payload. */
static struct bytes extended(const char *to, uint8_t first, struct bytes headers)
{
    return ip_packet((struct ip_fields){.from = PEER6, .to = to, .protocol = first},
                     join(headers, stream(0, 12)));
}

static void expect_parameter_problem(struct bytes packet, unsigned code, unsigned pointer)
{
    receive_ip(packet);
    assert_icmp(US6, PEER6, join(hex("04%02x 0000 %08x", code, pointer), packet));
    assert_int_equal(rig.arrivals, 0);
}

TEST(payload_arrives_without_padding_or_copy)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const struct ip_fields ip_fields = {family->peer, family->us, TCP, .ecn = ECN_CONGESTED};
        receive_ip(join(ip_packet(ip_fields, stream(0, 21)), hex("0000000000")));
        assert_stream_arrived(21);
        assert_address(rig.ip_info.source, family->peer);
        assert_address(rig.ip_info.destination, family->us);
        assert_int_equal(rig.ip_info.protocol, TCP);
        assert_int_equal(rig.ip_info.ecn, ECN_CONGESTED);
        assert_int_equal(rig.ip_info.header_length, family->header_size);
        assert_int_equal(rig.ip_info.scope, 0);
        assert_false(rig.ip_info.non_unicast);
    }
    assert_int_equal(counters_total_copied(&rig.pool_fixture.runtime.counters), 0);
}

TEST(gso_frame_passes_up_whole)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const struct ip_fields ip_fields = {family->peer, family->us, .protocol = TCP};
        const struct bytes link = hex(OUR_MAC PEER_MAC "%s", is_ipv6(family->us) ? "86dd" : "0800");
        receive_on(rig.interface, join(link, ip_packet(ip_fields, stream(0, 4000))),
                   (struct packet){.checksum = CHECKSUM_PARTIAL, .segment_size = 1400});
        assert_stream_arrived(4000);
        assert_int_equal(rig.last_arrived.checksum, CHECKSUM_PARTIAL);
        assert_int_equal(rig.last_arrived.segment_size, 1400);
    }
}

TEST(headers_are_sent_as_the_rfcs_draw_them)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        struct net_path path = path_to(family->far);
        const struct ip_fields ip_fields = {family->us, family->far, TCP, .ecn = 2,
                                            .flags = 0x4000};
        const struct bytes link = hex(PEER_MAC OUR_MAC "%s", is_ipv6(family->us) ? "86dd" : "0800");
        send_stream(&path, TCP, NET_ECN_CAPABLE, 33);
        assert_bytes(next_frame(), join(link, ip_packet(ip_fields, stream(0, 33))));
    }
}

TEST(gso_frame_goes_down_whole_with_an_id_for_each_segment)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        struct net_path path = path_to(family->peer);
        struct packet *packet = stream_packet(20 + 3 * 1000);
        packet->chain.head->data[12] = 0x50;
        packet->checksum = CHECKSUM_PARTIAL;
        packet->checksum_offset = 16;
        packet->segment_size = 1000;
        net_output(rig.net, &path, TCP, 0, packet);
        const struct bytes large = next_ip();
        assert_int_equal(large.length, family->header_size + 3020);
        assert_int_equal(rig.last_sent.checksum_start, 14 + family->header_size);
        assert_int_equal(rig.last_sent.is_ipv6, is_ipv6(family->us));
        send_stream(&path, TCP, 0, 20);
        const struct bytes after = next_ip();
        if (!is_ipv6(family->us))
            assert_int_equal(word_at(after, 4), word_at(large, 4) + 3);
    }
}

TEST(payload_too_long_for_ip_is_dropped)
{
    struct net_path path = path_to(PEER4);
    send_stream(&path, UDP, NET_MAY_FRAGMENT, 65516);
    assert_int_equal(DROPS(TOO_BIG), 1);
    assert_int_equal(unread(), 0);
}

TEST(every_truncation_is_dropped)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const struct bytes link = hex(OUR_MAC PEER_MAC "%s", is_ipv6(family->us) ? "86dd" : "0800");
        const struct bytes frame = join(link, udp(family->peer, family->us));
        for (size_t length = 0; length < frame.length; length++)
            receive_frame(head(frame, length));
    }
    assert_int_equal(rig.arrivals, 0);
    assert_int_equal(DROPS(BAD_FRAME), 2 * 14);
    assert_int_equal(DROPS(BAD_IP), 32 + 52);
}

TEST(damaged_ipv4_header_is_dropped)
{
    struct bytes packet = udp(PEER4, US4);
    packet.data[8]++;
    receive_ip(packet);
    assert_int_equal(DROPS(BAD_CHECKSUM), 1);
    packet.data[0] = 0x44;
    receive_ip(packet);
    packet.data[0] = 0x55;
    receive_ip(packet);
    assert_int_equal(DROPS(BAD_IP), 2);
}

TEST(traffic_of_other_hosts_is_ignored)
{
    receive_frame(join(hex(OTHER_MAC PEER_MAC "0800"), udp(PEER4, US4)));
    receive_ip(udp(PEER4, "192.0.2.3"));
    receive_ip(udp(PEER6, "2001:db8::3"));
    receive_ip(udp(PEER4, "224.0.0.251"));
    receive_ip(udp(PEER6, "ff02::fb"));
    receive_frame(hex(OUR_MAC PEER_MAC "88cc 0000"));
    assert_int_equal(DROPS(NOT_FOR_US), 3);
    assert_int_equal(COUNT(MULTICAST_FILTERED), 2);
    assert_int_equal(DROPS(UNKNOWN_PROTOCOL), 1);
    assert_int_equal(rig.arrivals + unread(), 0);
}

TEST(martian_sources_are_dropped)
{
    static const char *const sources[] = {
        "0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255", "192.0.2.255",
        US4,       "::",        "::1",       "ff02::1",         US6};
    for (size_t i = 0; i < ARRAY_LENGTH(sources); i++) {
        receive_ip(udp(sources[i], is_ipv6(sources[i]) ? US6 : US4));
        assert_int_equal(DROPS(MARTIAN), i + 1);
    }
    receive_ip(udp("::ffff:" PEER4, US6));
    receive_ip(udp(PEER6, "::ffff:" US4));
    assert_int_equal(DROPS(BAD_IP), 2);
    assert_int_equal(rig.arrivals, 0);
}

TEST(broadcasts_and_groups_arrive_marked)
{
    static const char *const pairs[][2] = {{PEER4, "192.0.2.255"},
                                           {"0.0.0.0", "255.255.255.255"},
                                           {PEER4, "224.0.0.1"},
                                           {PEER6, "ff02::1"}};
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        receive_ip(udp(pairs[i][0], pairs[i][1]));
        assert_int_equal(rig.arrivals, i + 1);
        assert_true(rig.ip_info.non_unicast);
    }
}

TEST(unicast_in_a_broadcast_frame_is_dropped_unless_it_is_dhcp)
{
    const struct bytes broadcast = hex(ALL_MACS PEER_MAC "0800");
    struct ip_fields ip_fields = {PEER4, US4, .protocol = UDP};
    receive_frame(join(broadcast, udp(PEER4, US4)));
    receive_frame(join(hex("01005e000001" PEER_MAC "0800"), udp(PEER4, US4)));
    receive_frame(join(broadcast, fragment_packet(ip_fields, 8, false, hex("0044 0043"))));
    assert_int_equal(DROPS(MARTIAN), 3);
    assert_int_equal(rig.arrivals, 0);
    receive_frame(join(broadcast, ip_packet(ip_fields, hex("0044 0043 0008 0000"))));
    receive_frame(join(broadcast, ip_packet(ip_fields, hex("0043 0044 0008 0000"))));
    assert_int_equal(rig.arrivals, 2);
    assert_true(rig.ip_info.non_unicast);
}

TEST(broadcasts_and_groups_need_no_neighbour)
{
    assert_goes_to("192.0.2.255", ALL_MACS);
    assert_goes_to("255.255.255.255", ALL_MACS);
    assert_goes_to("239.129.2.3", "01005e010203");
    assert_goes_to("ff02::1:2", "333300010002");
    struct net_path group = path_to("239.1.2.3");
    const struct net_path host = path_to(PEER4);
    send_stream(&group, UDP, 0, 8);
    assert_int_equal(next_ip().data[8], 1);
    assert_true(group.non_unicast);
    assert_false(host.non_unicast);
}

TEST(groups_within_the_node_have_no_route)
{
    assert_int_equal(resolve_error("ff00::1"), -ENETUNREACH);
    assert_int_equal(resolve_error("ff11::1"), -ENETUNREACH);
    assert_int_equal(resolve_error("ff12::1"), 0);
}

TEST(ipv4_options_are_skipped_or_refused)
{
    struct ip_fields ip_fields = {PEER4, US4, UDP, .options = "01 9404 0000 00 ffff"};
    receive_ip(ip_packet(ip_fields, stream(0, 12)));
    assert_stream_arrived(12);
    assert_int_equal(rig.ip_info.header_length, 28);
    ip_fields.options = "8307 04 c0000203 00";
    receive_ip(ip_packet(ip_fields, stream(0, 12)));
    assert_int_equal(DROPS(SOURCE_ROUTE), 1);
    ip_fields.options = "01 0700 00";
    receive_ip(ip_packet(ip_fields, stream(0, 12)));
    assert_icmp(US4, PEER4, join(hex("0c00 0000 15000000"), ip_packet(ip_fields, stream(0, 12))));
    assert_int_equal(rig.arrivals, 1);
}

TEST(extension_headers_are_passed_over)
{
    receive_ip(extended(US6, HOP_BY_HOP,
                        hex("3c00 0502 0000 0100  2b01 1e02 abcd 00 0107 00000000000000"
                            "3c00 0400 00000000  1100 0104 00000000")));
    assert_stream_arrived(12);
    assert_int_equal(rig.ip_info.protocol, UDP);
    assert_int_equal(rig.ip_info.header_length, 80);
}

TEST(unknown_options_get_the_action_that_they_ask_for)
{
    receive_ip(extended(US6, OPTIONS, hex("1100 5e04 00000000")));
    receive_ip(extended("ff02::1", OPTIONS, hex("1100 de04 00000000")));
    assert_int_equal(DROPS(BAD_EXTENSION), 2);
    assert_int_equal(unread(), 0);
    expect_parameter_problem(extended(US6, OPTIONS, hex("1100 0100 de02 0000")), 2, 44);
    expect_parameter_problem(extended(US6, HOP_BY_HOP, hex("1100 9e04 00000000")), 2, 42);
    expect_parameter_problem(extended("ff02::1", OPTIONS, hex("1100 9e04 00000000")), 2, 42);
    expect_parameter_problem(extended(US6, OPTIONS, hex("1100 0105 00000000")), 0, 42);
}

TEST(routing_header_with_segments_left_is_refused)
{
    const struct bytes header = join(hex("1102 0001 00000000"), address_bytes(FAR6));
    expect_parameter_problem(extended(US6, ROUTING, header), 0, 42);
    assert_int_equal(DROPS(SOURCE_ROUTE), 1);
}

TEST(misplaced_or_unknown_header_is_pointed_at)
{
    expect_parameter_problem(extended(US6, OPTIONS, hex("0000 0104 00000000 1100 0104 00000000")),
                             1, 40);
    expect_parameter_problem(extended(US6, OPTIONS, hex("fd00 0104 00000000")), 1, 40);
    expect_parameter_problem(extended(US6, 253, hex(" ")), 1, 6);
    receive_ip(extended(US6, 59, hex(" ")));
    receive_ip(extended(US6, OPTIONS, hex("1109 0104 00000000")));
    assert_int_equal(unread() + rig.arrivals, 0);
}

TEST(extension_chain_is_bounded)
{
    struct bytes headers = hex("1100 0104 00000000");
    for (unsigned count = 1; count < 8; count++)
        headers = join(hex("3c00 0104 00000000"), headers);
    expect_parameter_problem(extended(US6, OPTIONS, join(hex("3c00 0104 00000000"), headers)), 8,
                             104);
    struct bytes padded = {.length = 480, .data = {UDP, 59}};
    expect_parameter_problem(extended(US6, OPTIONS, padded), 7, 512);
    padded = (struct bytes){.length = 472, .data = {UDP, 58}};
    receive_ip(extended(US6, OPTIONS, padded));
    receive_ip(extended(US6, OPTIONS, headers));
    assert_int_equal(rig.arrivals, 2);
}

TEST(no_ipv6_under_mtu_1280)
{
    rig_link_up(&rig.link, rig.interface, 1279);
    advance(20 * SECOND);
    while (unread())
        assert_int_equal(word_at(next_frame(), 12), 0x0806);
    receive_ip(udp(PEER6, US6));
    assert_int_equal(rig.arrivals, 0);
    assert_int_equal(resolve_error(PEER6), -ENETUNREACH);
    rig_link_up(&rig.link, rig.interface, 1280);
    assert_int_equal(path_to(PEER6).mtu, 1280);
}

TEST(bare_link_carries_only_what_it_is_given)
{
    rig_start(256 * MIB, true);
    rig_configure();
    assert_int_equal(rig.sent_count, 0);
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const struct ip_fields ip_fields = {family->us, family->peer, UDP, .flags = 0x4000};
        struct net_path path = path_to(family->peer);
        send_stream(&path, UDP, 0, 12);
        assert_bytes(next_frame(), ip_packet(ip_fields, stream(0, 12)));
        receive_frame(udp(family->peer, family->us));
        assert_address(rig.ip_info.source, family->peer);
    }
    receive_frame(hex(" "));
    assert_int_equal(DROPS(BAD_FRAME), 1);
    assert_true(is_asleep());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(payload_arrives_without_padding_or_copy, rig_configured),
        RIG_TEST(gso_frame_passes_up_whole, rig_with_gateways),
        RIG_TEST(headers_are_sent_as_the_rfcs_draw_them, rig_with_gateways),
        RIG_TEST(gso_frame_goes_down_whole_with_an_id_for_each_segment, rig_with_gateways),
        RIG_TEST(payload_too_long_for_ip_is_dropped, rig_with_gateways),
        RIG_TEST(every_truncation_is_dropped, rig_with_gateways),
        RIG_TEST(damaged_ipv4_header_is_dropped, rig_with_gateways),
        RIG_TEST(traffic_of_other_hosts_is_ignored, rig_with_gateways),
        RIG_TEST(martian_sources_are_dropped, rig_with_gateways),
        RIG_TEST(broadcasts_and_groups_arrive_marked, rig_with_gateways),
        RIG_TEST(broadcasts_and_groups_need_no_neighbour, rig_configured),
        RIG_TEST(groups_within_the_node_have_no_route, rig_with_gateways),
        RIG_TEST(unicast_in_a_broadcast_frame_is_dropped_unless_it_is_dhcp, rig_with_gateways),
        RIG_TEST(ipv4_options_are_skipped_or_refused, rig_with_gateways),
        RIG_TEST(extension_headers_are_passed_over, rig_with_gateways),
        RIG_TEST(unknown_options_get_the_action_that_they_ask_for, rig_with_gateways),
        RIG_TEST(routing_header_with_segments_left_is_refused, rig_with_gateways),
        RIG_TEST(misplaced_or_unknown_header_is_pointed_at, rig_with_gateways),
        RIG_TEST(extension_chain_is_bounded, rig_with_gateways),
        RIG_TEST(no_ipv6_under_mtu_1280, rig_with_gateways),
        RIG_TEST(bare_link_carries_only_what_it_is_given, NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
