/* Tests ICMP echo, the errors that we send, and those that we receive. */
#include "rig.h"

static struct bytes packet_of(const char *from, const char *to, uint8_t protocol, size_t length)
{
    return ip_packet((struct ip_fields){from, to, .protocol = protocol}, stream(0, length));
}

static void receive_icmp(const char *from, const char *to, struct bytes message)
{
    receive_ip(icmp_packet((struct ip_fields){.from = from, .to = to}, message));
}

/* An error about a TCP packet of ours to the far host, quoted up to its eighth byte. */
static void receive_error(const struct family *family, const char *header)
{
    const struct bytes packet = packet_of(family->us, family->far, TCP, 1480);
    receive_icmp(family->peer, family->us,
                 join(hex("%s", header), head(packet, family->header_size + 8)));
}

TEST(echo_is_answered)
{
    for (size_t length = 0; length < 1400; length += 467) {
        receive_icmp(FAR4, US4, join(hex("0800 0000 1234 0007"), stream(0, length)));
        assert_icmp(US4, FAR4, join(hex("0000 0000 1234 0007"), stream(0, length)));
        receive_icmp(FAR6, US6, join(hex("8000 0000 1234 0007"), stream(0, length)));
        assert_icmp(US6, FAR6, join(hex("8100 0000 1234 0007"), stream(0, length)));
    }
}

TEST(echo_reply_waits_for_a_neighbour_in_its_own_memory)
{
    receive_icmp("192.0.2.3", US4, join(hex("0800 0000 1234 0007"), stream(0, 100)));
    skip_sent();
    answer_as("192.0.2.3", OTHER_MAC);
    assert_icmp(US4, "192.0.2.3", join(hex("0000 0000 1234 0007"), stream(0, 100)));
}

TEST(multicast_echo_is_answered_in_ipv6_only)
{
    receive_icmp(PEER4, "192.0.2.255", hex("0800 0000 1234 0007"));
    receive_icmp(PEER6, "ff02::1", hex("8000 0000 1234 0007"));
    assert_icmp(US6, PEER6, hex("8100 0000 1234 0007"));
}

TEST(echo_replies_stop_where_sockets_must_wait)
{
    const struct bytes request =
        icmp_packet((struct ip_fields){.from = PEER4, .to = US4}, hex("0800 0000 1234 0007"));
    for (unsigned i = 0; i < LINK_BACKLOG_FRAMES; i++)
        link_send(&rig.link, stream_packet(60));
    receive_ip(request);
    assert_int_equal(DROPS(LINK_FULL), 1);
    assert_int_equal(unread(), LINK_BACKLOG_FRAMES);
    skip_sent();
    receive_ip(request);
    assert_icmp(US4, PEER4, hex("0000 0000 1234 0007"));
}

TEST(damaged_messages_are_dropped)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const unsigned types[] = {is_ipv6(family->us) ? 128 : 8, 3};
        for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
            struct bytes packet =
                icmp_packet((struct ip_fields){.from = family->peer, .to = family->us},
                            join(hex("%02x00 0000 00000000", types[i]), stream(0, 60)));
            packet.data[packet.length - 1]++;
            receive_ip(packet);
        }
        receive_icmp(family->peer, family->us, hex("0800 0000 0000 00"));
    }
    assert_int_equal(DROPS(BAD_CHECKSUM), 4);
    assert_int_equal(DROPS(BAD_ICMP), 2);
    assert_int_equal(unread() + rig.errors, 0);
}

TEST(closed_port_is_reported_with_as_much_as_fits)
{
    rig.refuses = true;
    receive_ip(packet_of(FAR4, US4, UDP, 9));
    assert_icmp(US4, FAR4, join(hex("0303 0000 00000000"), packet_of(FAR4, US4, UDP, 9)));
    receive_ip(packet_of(FAR4, US4, UDP, 1400));
    assert_icmp(US4, FAR4,
                head(join(hex("0303 0000 00000000"), packet_of(FAR4, US4, UDP, 1400)), 556));
    receive_ip(packet_of(FAR6, US6, UDP, 1400));
    assert_icmp(US6, FAR6,
                head(join(hex("0104 0000 00000000"), packet_of(FAR6, US6, UDP, 1400)), 1240));
    assert_int_equal(DROPS(NO_SOCKET), 3);
}

TEST(unknown_protocol_is_reported)
{
    receive_ip(packet_of(FAR4, US4, 253, 9));
    assert_icmp(US4, FAR4, join(hex("0302 0000 00000000"), packet_of(FAR4, US4, 253, 9)));
}

TEST(no_error_is_sent_about_groups_errors_or_later_fragments)
{
    struct ip_fields bad_option = {PEER4, US4, UDP, .options = "0700 0000"};
    rig.refuses = true;
    receive_ip(packet_of(PEER4, "192.0.2.255", UDP, 8));
    receive_ip(packet_of(PEER6, "ff02::1", UDP, 8));
    receive_frame(join(hex(ALL_MACS PEER_MAC "0800"), packet_of(PEER4, US4, UDP, 8)));
    receive_ip(fragment_packet(bad_option, 8, true, stream(0, 8)));
    receive_ip(icmp_packet(bad_option, hex("0303 0000 00000000")));
    receive_ip(ip_packet((struct ip_fields){PEER6, US6, .protocol = OPTIONS},
                         hex("3a00 9e04 00000000  0104 0000 00000000")));
    assert_int_equal(counters_total_dropped(&rig.pool_fixture.runtime.counters), 6);
    assert_int_equal(unread(), 0);
}

TEST(errors_are_rate_limited)
{
    rig.refuses = true;
    for (unsigned i = 0; i < 200; i++)
        receive_ip(packet_of(PEER4, US4, UDP, 8));
    assert_int_equal(unread(), 50);
    advance(100 * MILLISECOND);
    for (unsigned i = 0; i < 200; i++)
        receive_ip(packet_of(PEER6, US6, UDP, 8));
    assert_int_equal(unread(), 60);
    assert_int_equal(COUNT(ICMP_ERRORS_SENT), 60);
    assert_int_equal(COUNT(ICMP_RATE_LIMITED), 340);
    assert_true(is_asleep());
}

TEST(errors_reach_the_transport)
{
    static const struct {
        size_t family;
        const char *header;
        int error;
        uint32_t mtu;
    } cases[] = {
        {0, "0300 0000 00000000", ENETUNREACH, 0},  {0, "0301 0000 00000000", EHOSTUNREACH, 0},
        {0, "0302 0000 00000000", ENOPROTOOPT, 0},  {0, "0303 0000 00000000", ECONNREFUSED, 0},
        {0, "030d 0000 00000000", EHOSTUNREACH, 0}, {0, "0b00 0000 00000000", EHOSTUNREACH, 0},
        {0, "0c00 0000 00000000", EPROTO, 0},       {0, "0304 0000 00000578", EMSGSIZE, 1400},
        {0, "0304 0000 00000000", EMSGSIZE, 1492},  {0, "0304 0000 00000100", EMSGSIZE, 552},
        {1, "0100 0000 00000000", ENETUNREACH, 0},  {1, "0101 0000 00000000", EACCES, 0},
        {1, "0103 0000 00000000", EHOSTUNREACH, 0}, {1, "0104 0000 00000000", ECONNREFUSED, 0},
        {1, "0200 0000 00000500", EMSGSIZE, 1280},  {1, "0300 0000 00000000", EHOSTUNREACH, 0},
        {1, "0401 0000 00000006", ENOPROTOOPT, 0},  {1, "6400 0000 00000000", EPROTO, 0},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const struct family *family = &families[cases[i].family];
        receive_error(family, cases[i].header);
        assert_int_equal(rig.errors, i + 1);
        assert_int_equal(rig.error.error, -cases[i].error);
        assert_int_equal(rig.error.mtu, cases[i].mtu);
        assert_address(rig.error.local, family->us);
        assert_address(rig.error.remote, family->far);
        assert_memory_equal(rig.error.quoted, stream(0, 8).data, 8);
        assert_int_equal(path_to(family->far).mtu, 1500); /* until a transport believes it */
    }
    assert_int_equal(COUNT(ICMP_ERRORS_RECEIVED), ARRAY_LENGTH(cases));
}

TEST(error_about_a_first_fragment_reaches_the_transport)
{
    const struct ip_fields ip_fields = {US6, FAR6, .protocol = UDP};
    const struct bytes too_big = hex("0200 0000 00000578");
    receive_icmp(PEER6, US6, join(too_big, fragment_packet(ip_fields, 8, true, stream(8, 8))));
    assert_int_equal(rig.errors + DROPS(BAD_ICMP), 0);
    receive_icmp(PEER6, US6, join(too_big, fragment_packet(ip_fields, 0, true, stream(0, 8))));
    assert_int_equal(rig.errors, 1);
    assert_memory_equal(rig.error.quoted, stream(0, 8).data, 8);
}

TEST(too_big_echo_reply_lowers_the_path_mtu)
{
    const struct bytes reply =
        icmp_packet((struct ip_fields){.from = US6, .to = FAR6}, hex("8100 0000 1234 0007"));
    receive_icmp(PEER6, US6, join(hex("0200 0000 00000578"), reply));
    assert_int_equal(path_to(FAR6).mtu, 1400);
}

TEST(implausible_errors_are_dropped)
{
    const struct bytes refused = hex("0303 0000 00000000");
    receive_error(&families[1], "0200 0000 000004ff");
    receive_icmp(PEER4, US4, join(refused, packet_of("192.0.2.7", FAR4, TCP, 8)));
    receive_icmp(PEER4, US4, join(refused, packet_of(US4, FAR4, TCP, 7)));
    receive_icmp(PEER4, US4, join(refused, packet_of(US6, FAR6, TCP, 8)));
    receive_icmp(PEER4, "192.0.2.255", join(refused, packet_of(US4, FAR4, TCP, 8)));
    assert_int_equal(DROPS(BAD_ICMP), 3);
    assert_int_equal(DROPS(ICMP_IGNORED), 2);
    assert_int_equal(rig.errors, 0);
}

TEST(source_quench_is_ignored)
{
    receive_error(&families[0], "0400 0000 00000000");
    assert_int_equal(DROPS(ICMP_IGNORED), 1);
    assert_int_equal(rig.errors, 0);
    assert_goes_to(FAR4, PEER_MAC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(echo_is_answered, rig_with_gateways),
        RIG_TEST(echo_reply_waits_for_a_neighbour_in_its_own_memory, rig_with_gateways),
        RIG_TEST(multicast_echo_is_answered_in_ipv6_only, rig_with_gateways),
        RIG_TEST(echo_replies_stop_where_sockets_must_wait, rig_with_gateways),
        RIG_TEST(damaged_messages_are_dropped, rig_with_gateways),
        RIG_TEST(closed_port_is_reported_with_as_much_as_fits, rig_with_gateways),
        RIG_TEST(unknown_protocol_is_reported, rig_with_gateways),
        RIG_TEST(no_error_is_sent_about_groups_errors_or_later_fragments, rig_with_gateways),
        RIG_TEST(errors_are_rate_limited, rig_with_gateways),
        RIG_TEST(errors_reach_the_transport, rig_with_gateways),
        RIG_TEST(error_about_a_first_fragment_reaches_the_transport, rig_with_gateways),
        RIG_TEST(too_big_echo_reply_lowers_the_path_mtu, rig_with_gateways),
        RIG_TEST(implausible_errors_are_dropped, rig_with_gateways),
        RIG_TEST(source_quench_is_ignored, rig_with_gateways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
