/* Tests duplicate address detection, MLD, router discovery and stateless addresses (SLAAC). */
#include <arpa/inet.h>
#include <stdio.h>

#include "net/nd.h"
#include "rig.h"

#define PREFIX "2001:db8:a::"
#define IN_PREFIX "2001:db8:a::5"
#define ROUTER_ALERT "3a00 0502 0000 0100"

static struct bytes prefix_option(const char *prefix, unsigned flags, unsigned valid,
                                  unsigned preferred)
{
    return join(hex("0304 40%02x %08x %08x 00000000", flags, valid, preferred),
                address_bytes(prefix));
}

static void advertise(const char *router, unsigned flags, unsigned seconds, struct bytes options)
{
    const struct bytes fixed = hex("8600 0000 00%02x %04x 00000000 00000000", flags, seconds);
    receive_ip(
        icmp_packet((struct ip_fields){router, "ff02::1", .hop_limit = 255}, join(fixed, options)));
}

static void advertise_prefix(unsigned valid, unsigned preferred)
{
    advertise(ROUTER6, 0, 0, prefix_option(PREFIX, 0xc0, valid, preferred));
}

static bool has(struct ip_address address)
{
    return net_has_address(rig.net, &address);
}

static struct bytes mld_packet(const char *from, const char *to, struct bytes message)
{
    return ip_packet((struct ip_fields){from, to, HOP_BY_HOP, .hop_limit = 1},
                     join(hex(ROUTER_ALERT), icmp_with_checksum(from, to, message)));
}

static void dispute(struct ip_address address)
{
    char text[48];
    assert_non_null(inet_ntop(AF_INET6, address.bytes, text, sizeof text));
    receive_ip(nd_packet(text, "ff02::1", "8800 0000 20000000", text, "0201" PEER_MAC));
}

TEST(new_address_is_usable_while_it_is_checked)
{
    const char *group = "ff02::1:ff00:7";
    const struct bytes join_report =
        join(hex("8f00 0000 0000 0001 0400 0000"), address_bytes(group));
    rig_add_address(rig.interface, "fd00::7", 64);
    assert_bytes(next_ip(), mld_packet(rig.link_local, "ff02::16", join_report));
    const struct bytes solicitation = next_ip();
    const struct bytes fixed = join(hex(SOLICIT), address_bytes("fd00::7"));
    assert_bytes(solicitation, icmp_packet((struct ip_fields){"::", group, .hop_limit = 255},
                                           join(join(fixed, hex("0e01")), tail(solicitation, 66))));
    receive_ip(solicitation); /* a reflected solicitation is no duplicate */
    assert_address(path_to("fd00::8").local, "fd00::7");
    receive_ip(nd_packet("fd00::8", group, SOLICIT, "fd00::7", "0101" PEER_MAC));
    assert_bytes(next_ip(),
                 nd_packet("fd00::7", "fd00::8", "8800 0000 40000000", "fd00::7", "0201" OUR_MAC));
    advance(SECOND + MILLISECOND);
    assert_bytes(next_ip(), mld_packet(rig.link_local, "ff02::16", join_report));
    assert_bytes(next_ip(),
                 nd_packet("fd00::7", "ff02::1", "8800 0000 20000000", "fd00::7", "0201" OUR_MAC));
    assert_int_equal(COUNT(ADDRESS_CONFLICTS), 0);
}

TEST(duplicate_is_disabled_until_the_link_restarts)
{
    rig_add_address(rig.interface, "fd00::7", 64);
    rig_add_address(rig.interface, "fd00::8", 64);
    struct net_path path = {.local = ip("fd00::7"), .remote = ip("fd00::9")};
    assert_int_equal(net_path_resolve(rig.net, &path), 0);
    dispute(ip("fd00::7"));
    receive_ip(nd_packet("::", "ff02::1:ff00:8", SOLICIT, "fd00::8", ""));
    advance(5 * SECOND);
    assert_int_equal(COUNT(ADDRESS_CONFLICTS), 2);
    assert_false(has(ip("fd00::7")) || has(ip("fd00::8")));
    assert_int_equal(net_path_resolve(rig.net, &path), -EADDRNOTAVAIL);
    receive_ip(ip_packet((struct ip_fields){PEER6, "fd00::7", .protocol = UDP}, stream(0, 8)));
    assert_int_equal(rig.arrivals, 0);
    rig_link_up(&rig.link, rig.interface, 1500);
    assert_int_equal(net_path_resolve(rig.net, &path), 0);
}

TEST(own_solicitation_after_a_restart_is_no_duplicate)
{
    rig_add_address(rig.interface, "fd00::7", 64);
    next_ip();
    const struct bytes solicitation = next_ip();
    rig_link_down();
    rig_link_up(&rig.link, rig.interface, 1500);
    receive_ip(solicitation);
    assert_true(has(ip("fd00::7")));
}

TEST(checked_address_is_defended_and_kept)
{
    receive_ip(nd_packet("::", "ff02::1:ff00:1", SOLICIT, US6, ""));
    assert_bytes(next_ip(), nd_packet(US6, "ff02::1", "8800 0000 20000000", US6, "0201" OUR_MAC));
    dispute(ip(US6));
    assert_true(has(ip(US6)));
    assert_int_equal(COUNT(ADDRESS_CONFLICTS), 2);
}

TEST(generated_duplicate_is_replaced_three_times)
{
    rig_link_up(&rig.link, rig.interface, 1500);
    for (unsigned attempt = 0; attempt <= 3; attempt++) {
        const struct ip_address address = path_to(ROUTER6).local;
        assert_true(ip_is_link_local(&address));
        dispute(address);
        assert_false(has(address));
    }
    assert_int_equal(resolve_error(ROUTER6), -EADDRNOTAVAIL);
}

static unsigned count_router_solicitations(void)
{
    unsigned count = 0;
    while (unread()) {
        const struct bytes packet = next_ip();
        if (packet.data[40] != 133)
            continue;
        /* The first comes from an address that is not checked yet, so it names no link address. */
        const struct bytes message = hex("8500 0000 00000000 %s", count ? "0101" OUR_MAC : "");
        const struct ip_fields ip_fields = {rig.link_local, "ff02::2", .hop_limit = 255};
        assert_bytes(packet, icmp_packet(ip_fields, message));
        count++;
    }
    return count;
}

TEST(routers_are_solicited_three_times_and_then_it_sleeps)
{
    assert_true(is_asleep());
    rig_link_up(&rig.link, rig.interface, 1500);
    advance(9 * SECOND);
    assert_int_equal(count_router_solicitations(), 3);
    assert_true(is_asleep());
    rig_link_up(&rig.link, rig.interface, 1500);
    advertise(ROUTER6, 0, 1800, hex(" "));
    advance(9 * SECOND);
    assert_int_equal(count_router_solicitations(), 1);
}

TEST(advertised_router_serves_for_its_lifetime)
{
    advertise(ROUTER6, 0, 100, hex("0101" PEER_MAC));
    assert_goes_to(FAR6, PEER_MAC);
    answer_as(ROUTER6, PEER_MAC);
    advance(99 * SECOND);
    assert_int_equal(resolve_error(FAR6), 0);
    advance(2 * SECOND);
    assert_int_equal(resolve_error(FAR6), -ENETUNREACH);
    assert_true(is_asleep());
}

TEST(router_lifetime_of_zero_removes_it)
{
    advertise(ROUTER6, 0, 100, hex("0101" PEER_MAC));
    advertise(ROUTER6, 0, 0, hex(" "));
    assert_int_equal(resolve_error(FAR6), -ENETUNREACH);
    advertise(ROUTER6, 0, 100, hex(" "));
    receive_ip(nd_packet(ROUTER6, US6, ANSWER, ROUTER6, "0201" PEER_MAC));
    assert_int_equal(resolve_error(FAR6), -ENETUNREACH);
    assert_true(is_asleep());
}

TEST(preferred_router_is_used_until_it_fails)
{
    advertise(ROUTER6, 0, 1800, hex("0101" PEER_MAC));
    advertise("fe80::3", 0x08, 1800, hex("0101" OTHER_MAC));
    assert_goes_to(FAR6, OTHER_MAC);
    advance(9 * SECOND);
    assert_goes_to(FAR6, PEER_MAC);
    advertise("fe80::3", 0x08, 1800, hex("0101" OTHER_MAC));
    assert_goes_to(FAR6, OTHER_MAC);
}

TEST(advertisement_from_off_the_link_is_dropped)
{
    advertise(PEER6, 0, 1800, hex(" "));
    receive_ip(icmp_packet((struct ip_fields){ROUTER6, "ff02::1", .hop_limit = 254},
                           hex("8600 0000 0000 0708 00000000 00000000")));
    assert_int_equal(DROPS(BAD_ICMP), 2);
    assert_int_equal(resolve_error(FAR6), -ENETUNREACH);
}

TEST(advertised_parameters_apply_within_reason)
{
    receive_ip(icmp_packet((struct ip_fields){ROUTER6, "ff02::1", .hop_limit = 255},
                           hex("8600 0000 2100 0000 ffffffff 00000001 0501 0000 00000578")));
    advertise(ROUTER6, 0, 0, hex("0501 0000 000004ff"));
    advertise(ROUTER6, 0, 0, hex("0501 0000 000005dd"));
    struct net_path path = path_to(PEER6);
    assert_int_equal(path.mtu, 1400);
    assert_int_equal(path_to(PEER4).mtu, 1500);
    send_stream(&path, UDP, 0, 8);
    assert_int_equal(next_ip().data[7], 0x21);
    assert_int_equal(rig.interface->retransmit_time, 100 * MILLISECOND);
    assert_in_range(rig.interface->reachable_time, 1800 * SECOND, 5400 * SECOND);
}

TEST(prefix_gives_a_stable_address_that_ages)
{
    advertise_prefix(200, 100);
    const struct ip_address address = path_to(IN_PREFIX).local;
    assert_memory_equal(address.bytes, ip(PREFIX).bytes, 8);
    assert_memory_not_equal(address.bytes + 8, ip(rig.link_local).bytes + 8, 8);
    advance(101 * SECOND);
    assert_address(path_to(IN_PREFIX).local, US6);
    assert_true(has(address));
    advance(100 * SECOND);
    assert_false(has(address));
    assert_int_equal(resolve_error(IN_PREFIX), -ENETUNREACH);
    assert_true(is_asleep());
    advertise_prefix(UINT32_MAX, UINT32_MAX);
    advance(2 * SECOND);
    assert_true(has(address) && is_asleep());
}

TEST(address_cannot_be_cut_below_two_hours)
{
    advertise_prefix(86400, 86400);
    const struct ip_address address = path_to(IN_PREFIX).local;
    advertise_prefix(0, 0);
    assert_int_equal(resolve_error(IN_PREFIX), -ENETUNREACH);
    advance(7000 * SECOND);
    advertise_prefix(10, 10);
    advance(199 * SECOND);
    assert_true(has(address));
    advance(2 * SECOND);
    assert_false(has(address));
}

TEST(prefix_flags_are_independent)
{
    advertise(ROUTER6, 0, 0, prefix_option(PREFIX, 0x40, 100, 100));
    assert_int_equal(rig.interface->local_count, 4);
    assert_int_equal(resolve_error(IN_PREFIX), -ENETUNREACH);
    advertise(ROUTER6, 0, 0, prefix_option("2001:db8:b::", 0x80, 100, 100));
    assert_int_equal(resolve_error("2001:db8:b::1"), 0);
    advertise(ROUTER6, 0, 0, prefix_option("2001:db8:c::", 0x40, 100, 101));
    advertise(ROUTER6, 0, 0, prefix_option("fe80:1::", 0xc0, 100, 100));
    advertise(ROUTER6, 0, 0, prefix_option("ff02::", 0xc0, 100, 100));
    assert_int_equal(rig.interface->local_count, 4);
}

TEST(flood_of_advertisements_is_bounded)
{
    const size_t routes = rig.net->routes.table.count;
    char router[48];
    char prefix[48];
    for (unsigned i = 1; i <= 200; i++) {
        snprintf(router, sizeof router, "fe80::%x", i);
        snprintf(prefix, sizeof prefix, "2001:db8:%x::", i);
        advertise(router, 0, 1800, prefix_option(prefix, 0xc0, 1800, 1800));
    }
    assert_int_equal(rig.net->routes.table.count - routes,
                     AUTOCONF_ROUTERS_MAX + AUTOCONF_PREFIXES_MAX);
    assert_int_equal(rig.interface->local_count, 2 + AUTOCONF_ADDRESSES_MAX);
    assert_int_equal(COUNT(AUTOCONF_REFUSALS), 192 + 184 + 185);
}

static struct bytes query(const char *group, const char *version_2_part)
{
    return mld_packet(
        ROUTER6, "ff02::1",
        join(join(hex("8200 0000 03e8 0000"), address_bytes(group)), hex("%s", version_2_part)));
}

TEST(listener_queries_are_answered_once_and_in_time)
{
    const struct bytes own_group =
        join(hex("ff020000 00000000 00000001 ff"), tail(address_bytes(rig.link_local), 13));
    const struct bytes records = join(join(hex("0200 0000"), own_group),
                                      join(hex("0200 0000"), address_bytes("ff02::1:ff00:1")));
    struct bytes routed = query("::", "027d 0000");
    routed.data[7] = 2;
    receive_ip(routed);
    receive_ip(query("ff02::fb", "027d 0000"));
    assert_true(is_asleep());
    receive_ip(query("::", "027d 0000"));
    receive_ip(query("ff02::1:ff00:1", "027d 0000"));
    advance(SECOND + MILLISECOND);
    assert_bytes(next_ip(),
                 mld_packet(rig.link_local, "ff02::16", join(hex("8f00 0000 0000 0002"), records)));
    assert_true(is_asleep() && unread() == 0);
}

TEST(old_querier_is_answered_in_its_own_version)
{
    const char *group = "ff02::1:ff00:1";
    receive_ip(query("::", ""));
    advance(SECOND + MILLISECOND);
    assert_int_equal(next_ip().data[48], 131);
    assert_bytes(next_ip(), mld_packet(rig.link_local, group,
                                       join(hex("8300 0000 0000 0000"), address_bytes(group))));
}

/* `bytes` is how much of the prefix the option holds. */
static struct bytes route_option(const char *prefix, unsigned length, size_t bytes, unsigned flags,
                                 unsigned seconds)
{
    return join(hex("18%02zx %02x%02x %08x", 1 + bytes / 8, length, flags, seconds),
                head(address_bytes(prefix), bytes));
}

static void advertise_route(unsigned flags, unsigned seconds)
{
    advertise("fe80::3", 0, 0,
              join(hex("0101" OTHER_MAC), route_option(FAR6, 48, 8, flags, seconds)));
}

TEST(advertised_route_serves_its_prefix_for_its_lifetime)
{
    advertise_route(0, 100);
    assert_int_equal(resolve_error("2001:db8:fffe::9"), -ENETUNREACH);
    assert_goes_to(FAR6, OTHER_MAC);
    answer_as("fe80::3", OTHER_MAC);
    advance(101 * SECOND);
    assert_int_equal(resolve_error(FAR6), -ENETUNREACH);
    advertise_route(0, 100);
    advertise_route(0, 0);
    assert_int_equal(resolve_error(FAR6), -ENETUNREACH);
    advertise_route(0, UINT32_MAX);
    assert_int_equal(resolve_error(FAR6), 0);
    receive_ip(nd_packet("fe80::3", US6, ANSWER, "fe80::3", "0201" OTHER_MAC));
    assert_int_equal(resolve_error(FAR6), -ENETUNREACH);
    advertise(ROUTER6, 0, 0, route_option("::", 0, 0, 0, 100));
    assert_int_equal(resolve_error(FAR6), 0);
}

TEST(advertised_route_gives_way_while_its_router_fails)
{
    advertise(ROUTER6, 0x08, 1800, hex("0101" PEER_MAC));
    advertise_route(0x18, 1800);
    assert_goes_to(FAR6, OTHER_MAC);
    advance(9 * SECOND);
    assert_goes_to(FAR6, PEER_MAC);
    advertise_route(0x18, 1800);
    assert_goes_to(FAR6, OTHER_MAC);
    advertise(ROUTER6, 0, 0, route_option(FAR6, 48, 16, 0, 1800));
    assert_goes_to(FAR6, PEER_MAC);
}

TEST(advertised_route_does_not_hide_a_prefix_on_the_link)
{
    advertise_prefix(100, 100);
    advertise(ROUTER6, 0, 0, route_option(PREFIX, 64, 8, 0x08, 100));
    struct net_path path = path_to(IN_PREFIX);
    send_stream(&path, UDP, 0, 8);
    assert_address(path.neighbour->address, IN_PREFIX);
}

TEST(advertised_routes_are_checked_and_bounded)
{
    advertise_route(0x10, 100);
    advertise(ROUTER6, 0, 0, route_option(FAR6, 1, 0, 0, 100));
    advertise(ROUTER6, 0, 0, route_option(FAR6, 65, 8, 0, 100));
    advertise(ROUTER6, 0, 0, route_option(FAR6, 129, 16, 0, 100));
    advertise(ROUTER6, 0, 0, route_option("::ffff:0:0", 96, 16, 0, 100));
    advertise(ROUTER6, 0, 0, hex("1804 0000 00000064 %048x", 0));
    assert_true(list_is_empty(&rig.interface->advertised_routes));
    for (unsigned i = 0; i < AUTOCONF_ROUTES_MAX + 2; i++)
        advertise(ROUTER6, 0, 0, route_option("fd00::", 16 + i, 8, 0, 100));
    assert_int_equal(COUNT(AUTOCONF_REFUSALS), 2);
    advertise(ROUTER6, 0, 1800, hex(" "));
    assert_int_equal(resolve_error(FAR6), 0);
}

/* Returns the solicited-node group of a generated address that has just run out. */
static struct bytes let_address_expire(void)
{
    advertise_prefix(10, 10);
    struct bytes group = address_bytes("ff02::1:ff00:0");
    memcpy(group.data + 13, path_to(IN_PREFIX).local.bytes + 13, 3);
    advance(9 * SECOND);
    skip_sent();
    advance(2 * SECOND);
    assert_int_equal(unread(), 1);
    return group;
}

TEST(group_of_an_expired_address_is_left)
{
    const struct bytes group = let_address_expire();
    assert_bytes(next_ip(), mld_packet(rig.link_local, "ff02::16",
                                       join(hex("8f00 0000 0000 0001 0300 0000"), group)));
    receive_ip(query("::", ""));
    let_address_expire();
    assert_bytes(next_ip(),
                 mld_packet(rig.link_local, "ff02::2", join(hex("8400 0000 0000 0000"), group)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(new_address_is_usable_while_it_is_checked, rig_configured),
        RIG_TEST(duplicate_is_disabled_until_the_link_restarts, rig_configured),
        RIG_TEST(own_solicitation_after_a_restart_is_no_duplicate, rig_configured),
        RIG_TEST(checked_address_is_defended_and_kept, rig_configured),
        RIG_TEST(generated_duplicate_is_replaced_three_times, rig_link_is_down),
        RIG_TEST(routers_are_solicited_three_times_and_then_it_sleeps, rig_link_is_down),
        RIG_TEST(advertised_router_serves_for_its_lifetime, rig_configured),
        RIG_TEST(router_lifetime_of_zero_removes_it, rig_configured),
        RIG_TEST(preferred_router_is_used_until_it_fails, rig_configured),
        RIG_TEST(advertisement_from_off_the_link_is_dropped, rig_configured),
        RIG_TEST(advertised_parameters_apply_within_reason, rig_with_gateways),
        RIG_TEST(prefix_gives_a_stable_address_that_ages, rig_configured),
        RIG_TEST(address_cannot_be_cut_below_two_hours, rig_configured),
        RIG_TEST(prefix_flags_are_independent, rig_configured),
        RIG_TEST(flood_of_advertisements_is_bounded, rig_configured),
        RIG_TEST(listener_queries_are_answered_once_and_in_time, rig_configured),
        RIG_TEST(old_querier_is_answered_in_its_own_version, rig_configured),
        RIG_TEST(advertised_route_serves_its_prefix_for_its_lifetime, rig_configured),
        RIG_TEST(advertised_route_gives_way_while_its_router_fails, rig_configured),
        RIG_TEST(advertised_route_does_not_hide_a_prefix_on_the_link, rig_configured),
        RIG_TEST(advertised_routes_are_checked_and_bounded, rig_configured),
        RIG_TEST(group_of_an_expired_address_is_left, rig_configured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
