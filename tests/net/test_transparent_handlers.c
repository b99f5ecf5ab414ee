/* Tests a gateway's handlers for echo requests and router solicitations, and its ICMP errors. */
#include "net/internal.h"
#include "net/transparent.h"
#include "rig.h"

#define ROUTER_SOLICITATION "8500 0000 00000000"

static size_t solicitations;
static struct ip_address last_heard;

static void echo(struct datagram_handler *handler, const struct ip_info *ip_info,
                 struct packet *packet)
{
    (void)handler;
    struct net_path path = {.local = ip_info->destination, .remote = ip_info->source};
    assert_int_equal(net_path_resolve(rig.net, &path), 0);
    packet_free(rig.link.pool, packet);
    transparent_send_echo_reply(rig.net, &path, 0x1234, 7, 0, stream_packet(5));
}

static void solicited(struct router_handler *handler)
{
    (void)handler;
    solicitations++;
}

static void heard(struct router_handler *handler, const struct ip_address *address)
{
    (void)handler;
    last_heard = *address;
}

static void appoint(void)
{
    static struct datagram_handler for_echo = {.echo_request = echo};
    static struct router_handler for_link = {solicited, heard};
    solicitations = 0;
    net_set_transparent(rig.net);
    rig.net->datagram_handler = &for_echo;
    rig.interface->router_handler = &for_link;
}

TEST(intact_echoes_for_others_go_to_the_handler)
{
    appoint();
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const bool is_ipv4 = family == families;
        struct bytes request = icmp_packet((struct ip_fields){family->peer, .to = family->far},
                                           hex("%s00 0000 0001 0001", is_ipv4 ? "08" : "80"));
        receive_ip(request);
        assert_icmp(family->far, family->peer,
                    join(hex("%s00 0000 1234 0007", is_ipv4 ? "00" : "81"), stream(0, 5)));
        request.data[request.length - 1] ^= 1;
        receive_ip(request);
        assert_int_equal(unread(), 0);
    }
    assert_int_equal(DROPS(BAD_CHECKSUM), 2);
}

static void solicit_routers(uint8_t hop_limit, const char *options)
{
    receive_ip(icmp_packet((struct ip_fields){"fe80::9", "ff02::2", .hop_limit = hop_limit},
                           hex(ROUTER_SOLICITATION "%s", options)));
}

TEST(only_valid_solicitations_reach_the_handler)
{
    solicit_routers(255, "");
    appoint();
    solicit_routers(254, "");
    solicit_routers(255, "0100 " PEER_MAC);
    assert_int_equal(solicitations, 0);
    solicit_routers(255, "0101 " PEER_MAC);
    assert_int_equal(solicitations, 1);
}

TEST(neighbour_discovery_shows_addresses_and_that_we_route)
{
    appoint();
    receive_ip(nd_packet("::", "ff02::1:ff00:55", SOLICIT, "2001:db8::55", ""));
    assert_address(last_heard, "2001:db8::55");
    receive_ip(nd_packet(PEER6, US6, SOLICIT, US6, "0101 " PEER_MAC));
    assert_address(last_heard, PEER6);
    const struct bytes answer = next_ip();
    assert_int_equal(word_at(answer, 40), 0x8800);
    assert_int_equal(word_at(answer, 44), 0xe000);
}

static void notify(const struct family *family, int error)
{
    const struct icmp_error_info info = {
        .source = ip(family->peer),
        .destination = ip(family->far),
        .protocol = UDP,
        .quoted = {1, 2, 3, 4, 5, 6, 7, 8},
        .error = error,
        .mtu = 1300,
    };
    transparent_send_icmp_error(rig.net, &info);
}

TEST(each_error_has_its_type_and_its_sender)
{
    static const struct {
        int error;
        const char *headers[2];
    } cases[] = {
        {-ECONNREFUSED, {"0303 0000 00000000", "0104 0000 00000000"}},
        {-ENETUNREACH, {"0300 0000 00000000", "0100 0000 00000000"}},
        {-EHOSTUNREACH, {"0301 0000 00000000", "0103 0000 00000000"}},
        {-EIO, {"0301 0000 00000000", "0103 0000 00000000"}},
        {-EACCES, {"030d 0000 00000000", "0101 0000 00000000"}},
        {-EMSGSIZE, {"0304 0000 00000514", "0200 0000 00000514"}},
        {-ETIME, {"0b00 0000 00000000", "0300 0000 00000000"}},
    };
    net_set_transparent(rig.net);
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(cases); i++) {
        const struct family *family = &families[i % 2];
        const int error = cases[i / 2].error;
        const struct ip_fields quoted = {family->peer, family->far, UDP, .hop_limit = 1};
        notify(family, error);
        assert_icmp(error == -ECONNREFUSED ? family->far : family->us, family->peer,
                    join(hex("%s", cases[i / 2].headers[i % 2]),
                         ip_packet(quoted, hex("0102030405060708"))));
    }
}

TEST(errors_have_a_rate_of_their_own)
{
    for (size_t i = 0; i <= TRANSPARENT_ICMP_BURST; i++)
        notify(families, -ENETUNREACH);
    assert_int_equal(COUNT(ICMP_ERRORS_SENT), TRANSPARENT_ICMP_BURST);
    assert_int_equal(COUNT(ICMP_RATE_LIMITED), 1);
    advance(SECOND / TRANSPARENT_ICMP_RATE);
    notify(families, -ENETUNREACH);
    assert_int_equal(COUNT(ICMP_RATE_LIMITED), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(intact_echoes_for_others_go_to_the_handler, rig_with_gateways),
        RIG_TEST(only_valid_solicitations_reach_the_handler, rig_with_gateways),
        RIG_TEST(neighbour_discovery_shows_addresses_and_that_we_route, rig_with_gateways),
        RIG_TEST(each_error_has_its_type_and_its_sender, rig_with_gateways),
        RIG_TEST(errors_have_a_rate_of_their_own, rig_with_gateways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
