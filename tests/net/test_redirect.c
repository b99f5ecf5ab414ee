/* Tests which ICMP redirects are followed, for how long, and by whom. */
#include <stdio.h>

#include "net/internal.h"
#include "rig.h"

#define OTHER4 "192.0.2.3"
#define OTHER6 "fe80::3"
#define REDIRECT6 "8900 0000 00000000"

static void set_gateway(const char *address)
{
    const struct ip_address gateway = ip(address);
    assert_int_equal(interface_set_gateway(rig.interface, &gateway), 0);
}

/* IPv6 redirects come from a link-local address, so the gateway must have one. */
static int routed(void **state)
{
    rig_with_gateways(state);
    set_gateway(ROUTER6);
    receive_ip(nd_packet(ROUTER6, US6, SOLICIT, US6, "0101" PEER_MAC));
    answer_as(ROUTER6, PEER_MAC);
    receive_frame(arp_frame(ALL_MACS, 1, OTHER_MAC, OTHER4, NO_MAC, US4));
    answer_as(OTHER4, OTHER_MAC);
    skip_sent();
    return 0;
}

static struct bytes message4(unsigned code, const char *gateway, const char *from, const char *to)
{
    return join(join(hex("05%02x 0000", code), address_bytes(gateway)),
                ip_packet((struct ip_fields){from, to, .protocol = UDP}, stream(0, 8)));
}

static void receive4(const char *from, const char *to, struct bytes message)
{
    receive_ip(icmp_packet((struct ip_fields){.from = from, .to = to}, message));
}

static void redirect4(const char *from, const char *remote, const char *gateway)
{
    receive4(from, US4, message4(1, gateway, US4, remote));
}

static struct bytes message6(const char *remote, const char *target, const char *options)
{
    return join(join(hex(REDIRECT6), address_bytes(target)),
                join(address_bytes(remote), hex("%s", options)));
}

static void receive6(const char *from, const char *to, uint8_t hop_limit, struct bytes message)
{
    receive_ip(icmp_packet((struct ip_fields){from, to, .hop_limit = hop_limit}, message));
}

static void redirect6(const char *from, const char *remote, const char *target)
{
    receive6(from, US6, 255, message6(remote, target, "0201" OTHER_MAC));
}

static void redirect_both(void)
{
    redirect4(PEER4, FAR4, OTHER4);
    redirect6(ROUTER6, FAR6, OTHER6);
}

static void assert_both_go_to(const char *mac)
{
    assert_goes_to(FAR4, mac);
    assert_goes_to(FAR6, mac);
}

static void assert_next_hop(const char *remote, const char *expected)
{
    struct net_path path = path_to(remote);
    send_stream(&path, UDP, 0, 8);
    assert_address(path.neighbour->address, expected);
}

TEST(redirect_moves_one_destination_for_ten_minutes)
{
    struct net_path open = path_to(FAR4);
    send_stream(&open, UDP, 0, 8);
    redirect_both();
    skip_sent();
    send_stream(&open, UDP, 0, 8);
    assert_bytes(head(next_frame(), 6), hex(OTHER_MAC));
    assert_both_go_to(OTHER_MAC);
    assert_goes_to("203.0.113.10", PEER_MAC);
    assert_goes_to("2001:db8:ffff::a", PEER_MAC);
    assert_address(path_to(FAR6).local, US6);
    answer_as(OTHER6, OTHER_MAC);
    advance(599 * SECOND);
    assert_both_go_to(OTHER_MAC);
    advance(2 * SECOND);
    assert_both_go_to(PEER_MAC);
    assert_int_equal(rig.errors, 0);
}

TEST(redirect_for_a_network_counts_for_the_host)
{
    receive4(PEER4, US4, message4(0, OTHER4, US4, FAR4));
    assert_goes_to(FAR4, OTHER_MAC);
    assert_goes_to("203.0.113.10", PEER_MAC);
}

TEST(ipv6_destination_may_turn_out_to_be_a_neighbour)
{
    receive6(ROUTER6, US6, 255, message6(FAR6, FAR6, ""));
    assert_next_hop(FAR6, FAR6);
    receive_ip(nd_packet(FAR6, US6, ANSWER, FAR6, "0201" OTHER_MAC));
    assert_goes_to(FAR6, OTHER_MAC);
}

TEST(only_the_present_first_hop_is_believed)
{
    redirect4("192.0.2.9", FAR4, OTHER4);
    redirect6("fe80::9", FAR6, OTHER6);
    redirect4(PEER4, PEER4, OTHER4);
    redirect6(ROUTER6, PEER6, OTHER6);
    assert_both_go_to(PEER_MAC);
    assert_goes_to(PEER4, PEER_MAC);
    assert_goes_to(PEER6, PEER_MAC);
    redirect_both();
    redirect4(PEER4, FAR4, "192.0.2.4");
    assert_next_hop(FAR4, OTHER4);
    assert_int_equal(DROPS(ICMP_IGNORED), 5);
    redirect4(OTHER4, FAR4, "192.0.2.4");
    redirect6(OTHER6, FAR6, "fe80::4");
    assert_next_hop(FAR4, "192.0.2.4");
    assert_next_hop(FAR6, "fe80::4");
}

TEST(invalid_redirects_change_nothing)
{
    const char *gateways[] = {"198.51.100.1", US4,       "192.0.2.255",
                              "224.0.0.1",    "0.0.0.0", "127.0.0.1"};
    for (size_t i = 0; i < ARRAY_LENGTH(gateways); i++)
        redirect4(PEER4, FAR4, gateways[i]);
    receive4(PEER4, US4, head(message4(1, OTHER4, US4, FAR4), 35));
    assert_int_equal(DROPS(ICMP_IGNORED), 7);
    receive4(PEER4, US4, message4(4, OTHER4, US4, FAR4));
    receive4(PEER4, US4, message4(1, OTHER4, "192.0.2.7", FAR4));
    receive4(PEER4, "192.0.2.255", message4(1, OTHER4, "192.0.2.255", FAR4));
    redirect4(PEER4, "224.0.0.9", OTHER4);
    receive6(ROUTER6, US6, 254, message6(FAR6, OTHER6, ""));
    receive6(ROUTER6, US6, 255, head(message6(FAR6, OTHER6, ""), 39));
    receive6(ROUTER6, US6, 255, message6(FAR6, OTHER6, "0400 000000000000"));
    receive6(ROUTER6, "ff02::1", 255, message6(FAR6, OTHER6, ""));
    redirect6(PEER6, FAR6, OTHER6);
    redirect6(ROUTER6, FAR6, "2001:db8::3");
    redirect6(ROUTER6, FAR6, rig.link_local);
    redirect6(ROUTER6, "ff0e::1", OTHER6);
    redirect6(ROUTER6, "::ffff:" FAR4, OTHER6);
    assert_int_equal(DROPS(BAD_ICMP), 13);
    assert_int_equal(rig.net->destinations.table.count, 0);
    assert_both_go_to(PEER_MAC);
}

TEST(redirect_ends_when_its_next_hop_fails)
{
    redirect4(PEER4, FAR4, "192.0.2.4");
    receive6(ROUTER6, US6, 255, message6(FAR6, OTHER6, ""));
    assert_next_hop(FAR4, "192.0.2.4");
    assert_next_hop(FAR6, OTHER6);
    advance(4 * SECOND);
    assert_both_go_to(PEER_MAC);
    assert_true(is_asleep());
}

TEST(redirect_ends_when_its_router_becomes_a_host)
{
    redirect_both();
    receive_ip(nd_packet(OTHER6, US6, ANSWER, OTHER6, "0201" OTHER_MAC));
    assert_goes_to(FAR6, PEER_MAC);
}

TEST(redirect_ends_with_its_route_or_its_link)
{
    redirect_both();
    set_gateway("192.0.2.4");
    assert_next_hop(FAR4, "192.0.2.4");
    rig_link_down();
    rig_link_up(&rig.link, rig.interface, 1500);
    assert_next_hop(FAR6, ROUTER6);
}

TEST(redirect_and_path_mtu_age_apart)
{
    struct net_path path = path_to(FAR4);
    net_path_lower_mtu(rig.net, &path, 1300);
    advance(300 * SECOND);
    redirect4(PEER4, FAR4, OTHER4);
    assert_int_equal(path_to(FAR4).mtu, 1300);
    advance(301 * SECOND);
    assert_int_equal(path_to(FAR4).mtu, 1500);
    assert_goes_to(FAR4, OTHER_MAC);
}

TEST(oldest_redirect_makes_room)
{
    char remote[16];
    redirect4(PEER4, FAR4, OTHER4);
    for (unsigned i = 0; i < 1024; i++) {
        assert_goes_to(FAR4, OTHER_MAC);
        snprintf(remote, sizeof remote, "10.0.%u.%u", i / 256, i % 256);
        redirect4(PEER4, remote, OTHER4);
    }
    assert_goes_to(FAR4, PEER_MAC);
    assert_goes_to("10.0.0.0", OTHER_MAC);
}

TEST(router_ignores_redirects)
{
    rig.net->is_router = true;
    redirect_both();
    assert_int_equal(DROPS(ICMP_IGNORED), 2);
    assert_both_go_to(PEER_MAC);
}

TEST(gateway_ignores_redirects)
{
    net_set_transparent(rig.net);
    redirect_both();
    assert_int_equal(DROPS(ICMP_IGNORED), 2);
    assert_both_go_to(PEER_MAC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(redirect_moves_one_destination_for_ten_minutes, routed),
        RIG_TEST(redirect_for_a_network_counts_for_the_host, routed),
        RIG_TEST(ipv6_destination_may_turn_out_to_be_a_neighbour, routed),
        RIG_TEST(only_the_present_first_hop_is_believed, routed),
        RIG_TEST(invalid_redirects_change_nothing, routed),
        RIG_TEST(redirect_ends_when_its_next_hop_fails, routed),
        RIG_TEST(redirect_ends_when_its_router_becomes_a_host, routed),
        RIG_TEST(redirect_ends_with_its_route_or_its_link, routed),
        RIG_TEST(redirect_and_path_mtu_age_apart, routed),
        RIG_TEST(oldest_redirect_makes_room, routed),
        RIG_TEST(router_ignores_redirects, routed),
        RIG_TEST(gateway_ignores_redirects, routed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
