/* Tests addresses, routes, source address selection and path MTUs. */
#include <stdio.h>

#include "base/prng.h"
#include "net/internal.h"
#include "rig.h"

static int add_address(const char *text, unsigned length)
{
    const struct ip_address address = ip(text);
    return interface_add_address(rig.interface, &address, length);
}

static int set_gateway(const char *text)
{
    const struct ip_address gateway = ip(text);
    return interface_set_gateway(rig.interface, &gateway);
}

static const struct route *lookup(const char *text)
{
    const struct ip_address destination = ip(text);
    return route_lookup(rig.net, &destination, NULL);
}

TEST(bad_addresses_are_refused)
{
    static const char *const bad[] = {"0.0.0.0",    "127.0.0.1", "224.0.0.5", "255.255.255.255",
                                      "10.0.0.255", "::",        "::1",       "ff02::1"};
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_int_equal(add_address(bad[i], 24), -EINVAL);
    assert_int_equal(add_address("10.0.0.1", 33), -EINVAL);
    assert_int_equal(add_address("fd00::1", 129), -EINVAL);
    assert_int_equal(add_address(US4, 16), -EEXIST);
    assert_int_equal(add_address("10.0.0.255", 31), 0);
    assert_false(path_to("10.0.0.254").non_unicast);
}

TEST(addresses_and_interfaces_are_bounded)
{
    static struct interface *interfaces[NET_INTERFACES_MAX];
    struct ip_address address = ip("10.0.0.0");
    for (address.bytes[15] = 1; address.bytes[15] <= LOCAL_ADDRESSES_MAX - 3; address.bytes[15]++)
        assert_int_equal(interface_add_address(rig.interface, &address, 8), 0);
    assert_int_equal(interface_add_address(rig.interface, &address, 8), -ENOSPC);
    rig_link_down();
    for (size_t i = 1; i < NET_INTERFACES_MAX; i++) {
        assert_int_equal(interface_new(rig.net, &rig.link, &interfaces[i]), 0);
        assert_int_equal(interface_index(interfaces[i]), i + 1);
    }
    assert_int_equal(interface_new(rig.net, &rig.link, &interfaces[0]), -ENOSPC);
    for (size_t i = 1; i < NET_INTERFACES_MAX; i++)
        interface_free(interfaces[i]);
}

TEST(gateway_must_be_another_host_on_the_link)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        assert_int_equal(resolve_error(family->far), -ENETUNREACH);
        assert_int_equal(set_gateway(family->far), -ENETUNREACH);
        assert_int_equal(set_gateway(family->us), -EINVAL);
        assert_int_equal(set_gateway(family->peer), 0);
        assert_int_equal(set_gateway(family->peer), 0);
        assert_int_equal(set_gateway(family->far), -ENETUNREACH);
        assert_address(path_to(family->far).local, family->us);
    }
    assert_int_equal(set_gateway("192.0.2.255"), -EINVAL);
    assert_int_equal(set_gateway("192.0.2.9"), 0);
    assert_int_equal(set_gateway("fe80::9"), 0);
    assert_address(lookup(FAR4)->key.gateway, "192.0.2.9");
    assert_address(lookup(FAR6)->key.gateway, "fe80::9");
}

TEST(own_and_impossible_destinations_are_unreachable)
{
    const char *const remotes[] = {US4, US6, rig.link_local, "127.0.0.1", "::1", "0.0.0.0", "::"};
    for (size_t i = 0; i < ARRAY_LENGTH(remotes); i++)
        assert_int_equal(resolve_error(remotes[i]), -ENETUNREACH);
}

TEST(source_must_be_ours_and_of_the_same_family)
{
    struct net_path path = {.local = ip("192.0.2.7"), .remote = ip(PEER4)};
    assert_int_equal(net_path_resolve(rig.net, &path), -EADDRNOTAVAIL);
    path.local = ip(US6);
    assert_int_equal(net_path_resolve(rig.net, &path), -EADDRNOTAVAIL);
    path.local = ip("0.0.0.0");
    assert_int_equal(net_path_resolve(rig.net, &path), 0);
    assert_true(net_has_address(rig.net, &path.local));
    assert_false(net_has_address(rig.net, &path.remote));
}

TEST(source_suits_the_destination)
{
    assert_int_equal(add_address("10.0.0.1", 8), 0);
    assert_int_equal(add_address("fd00::1", 64), 0);
    assert_int_equal(add_address("2001:db8:f000::1", 64), 0);
    assert_int_equal(set_gateway("10.0.0.2"), 0);
    assert_int_equal(set_gateway(ROUTER6), 0);
    assert_address(path_to("2001:db8:f000::2").local, "2001:db8:f000::1");
    advance(2 * SECOND);
    assert_address(path_to(PEER4).local, US4);
    assert_address(path_to("192.0.3.1").local, "10.0.0.1");
    assert_address(path_to(ROUTER6).local, rig.link_local);
    assert_address(path_to("ff02::1").local, rig.link_local);
    assert_address(path_to("ff0e::1").local, US6);
    assert_address(path_to("fd99::1").local, "fd00::1");
    assert_address(path_to(FAR6).local, "2001:db8:f000::1");
    assert_address(path_to(PEER6).local, US6);
}

TEST(link_local_source_never_leaves_the_link)
{
    assert_int_equal(set_gateway(ROUTER6), 0);
    assert_int_equal(resolve_error(FAR6), -EADDRNOTAVAIL);
}

TEST(link_local_addresses_need_their_scope)
{
    struct link_device device;
    struct link_queue link;
    assert_int_equal(path_to(ROUTER6).scope, 1);
    struct interface *second = rig_add_link(&link, &device, true);
    assert_int_equal(resolve_error(ROUTER6), -ENETUNREACH);
    struct net_path path = {.remote = ip(ROUTER6), .scope = 2};
    assert_int_equal(net_path_resolve(rig.net, &path), 0);
    assert_ptr_equal(path.link, &link);

    const struct bytes packet =
        ip_packet((struct ip_fields){ROUTER6, rig.link_local, .protocol = UDP}, stream(0, 8));
    receive_on(second, packet, (struct packet){0});
    assert_int_equal(rig.arrivals, 0);
    receive_ip(packet);
    assert_int_equal(rig.ip_info.scope, 1);

    interface_free(second);
    link_destroy(&link);
    net_output(rig.net, &path, UDP, 0, stream_packet(8));
    assert_int_equal(DROPS(NO_ROUTE), 1);
    assert_null(path.link);
}

TEST(each_source_leaves_by_its_own_gateway)
{
    struct link_device device;
    struct link_queue link;
    struct interface *second = rig_add_link(&link, &device, true);
    const struct ip_address gateway = ip("10.0.0.2");
    rig_link_up(&link, second, 1400);
    rig_add_address(second, "10.0.0.1", 24);
    assert_int_equal(interface_set_gateway(second, &gateway), 0);
    struct net_path bound = {.local = ip("10.0.0.1"), .remote = ip(FAR4)};
    assert_int_equal(net_path_resolve(rig.net, &bound), 0);
    assert_ptr_equal(bound.link, &link);
    assert_ptr_equal(path_to(FAR4).link, &rig.link);
    receive_ip(ip_packet((struct ip_fields){FAR4, "10.0.0.1", .protocol = UDP}, stream(0, 8)));
    assert_int_equal(rig.arrivals, 1);
    rig_link_down();
    assert_ptr_equal(path_to(FAR4).link, &link);
    interface_free(second);
    link_destroy(&link);
}

static bool covers(const struct ip_address *prefix, unsigned length, const struct ip_address *host)
{
    for (unsigned bit = 0; bit < length; bit++) {
        if ((prefix->bytes[bit / 8] ^ host->bytes[bit / 8]) & 0x80 >> bit % 8)
            return false;
    }
    return true;
}

static struct ip_address nearby(struct ip_address address, unsigned first_bit, struct prng *prng)
{
    for (unsigned flip = 0; flip < 2; flip++) {
        const uint64_t bit = first_bit + prng_below(prng, 128 - first_bit);
        address.bytes[bit / 8] ^= (uint8_t)(0x80 >> bit % 8);
    }
    return address;
}

TEST(longest_prefix_wins_as_in_a_plain_search)
{
    struct prng prng = {7};
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const unsigned first_bit = is_ipv6(family->us) ? 0 : 96;
        struct ip_address prefixes[200];
        unsigned lengths[ARRAY_LENGTH(prefixes)];
        for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++) {
            prefixes[i] = nearby(ip(family->far), first_bit, &prng);
            lengths[i] = first_bit + (i == 0 ? 0 : (unsigned)prng_below(&prng, 129 - first_bit));
            const int error =
                interface_add_route(rig.interface, &prefixes[i], lengths[i] - first_bit, NULL);
            assert_true(error == 0 || error == -EEXIST);
        }
        for (unsigned trial = 0; trial < 500; trial++) {
            const struct ip_address host = nearby(ip(family->far), first_bit, &prng);
            unsigned longest = 0;
            for (size_t i = 0; i < ARRAY_LENGTH(prefixes); i++) {
                if (covers(&prefixes[i], lengths[i], &host))
                    longest = MAX(longest, lengths[i]);
            }
            assert_int_equal(route_lookup(rig.net, &host, NULL)->key.length, longest);
        }
    }
}

TEST(hundred_thousand_routes_add_one_probe)
{
    const struct ip_address gateway = ip(PEER4);
    for (unsigned i = 0; i < 100000; i++) {
        const uint8_t bytes[] = {(uint8_t)(10 + (i >> 16)), (uint8_t)(i >> 8), (uint8_t)i, 0};
        const struct ip_address prefix = ip_from_v4(bytes);
        assert_int_equal(interface_add_route(rig.interface, &prefix, 25, &gateway), 0);
    }
    assert_int_equal(rig.net->routes.lengths[0].in_use_count, 2);
    assert_address(lookup("11.2.3.127")->key.prefix, "11.2.3.0");
    assert_null(lookup("11.2.3.128"));
}

TEST(lower_mtu_is_shared_floored_and_forgotten)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        struct net_path path = path_to(family->far);
        struct net_path other = path_to(family->far);
        net_path_lower_mtu(rig.net, &path, 1400);
        net_path_lower_mtu(rig.net, &path, 1450);
        assert_int_equal(path.mtu, 1400);
        assert_int_equal(net_path_resolve(rig.net, &other), 0);
        assert_int_equal(other.mtu, 1400);
        assert_int_equal(path_to(family->peer).mtu, 1500);
        net_path_lower_mtu(rig.net, &path, 68);
        advance(599 * SECOND);
        assert_int_equal(path_to(family->far).mtu, is_ipv6(family->us) ? 1280 : 552);
        advance(2 * SECOND);
        assert_int_equal(net_path_resolve(rig.net, &path), 0);
        assert_int_equal(path.mtu, 1500);
        assert_true(is_asleep());
    }
}

TEST(path_at_the_floor_lets_routers_fragment)
{
    struct net_path path = path_to(FAR4);
    net_path_lower_mtu(rig.net, &path, 300);
    assert_int_equal(COUNT(PATH_MTU_LOWERED), 1);
    send_stream(&path, TCP, 0, 532);
    assert_int_equal(word_at(next_ip(), 6), 0);
}

TEST(mtu_cache_forgets_its_oldest)
{
    char remote[32];
    for (unsigned i = 0; i <= DESTINATIONS_MAX; i++) {
        snprintf(remote, sizeof remote, "10.0.%u.%u", i / 256, i % 256);
        struct net_path path = path_to(remote);
        net_path_lower_mtu(rig.net, &path, 1000);
    }
    assert_int_equal(path_to("10.0.0.0").mtu, 1500);
    assert_int_equal(path_to("10.0.0.1").mtu, 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(bad_addresses_are_refused, rig_configured),
        RIG_TEST(addresses_and_interfaces_are_bounded, rig_with_gateways),
        RIG_TEST(gateway_must_be_another_host_on_the_link, rig_configured),
        RIG_TEST(own_and_impossible_destinations_are_unreachable, rig_with_gateways),
        RIG_TEST(source_must_be_ours_and_of_the_same_family, rig_with_gateways),
        RIG_TEST(source_suits_the_destination, rig_with_gateways),
        RIG_TEST(link_local_source_never_leaves_the_link, rig_link_is_down),
        RIG_TEST(link_local_addresses_need_their_scope, rig_with_gateways),
        RIG_TEST(each_source_leaves_by_its_own_gateway, rig_with_gateways),
        RIG_TEST(longest_prefix_wins_as_in_a_plain_search, rig_link_is_down),
        RIG_TEST(hundred_thousand_routes_add_one_probe, rig_configured),
        RIG_TEST(lower_mtu_is_shared_floored_and_forgotten, rig_with_gateways),
        RIG_TEST(path_at_the_floor_lets_routers_fragment, rig_with_gateways),
        RIG_TEST(mtu_cache_forgets_its_oldest, rig_with_gateways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
