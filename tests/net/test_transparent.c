/* Tests transparent mode, in which the network layer accepts packets for other hosts. */
#include "rig.h"

static const char *other_host(const struct family *family)
{
    return family == families ? "198.51.100.7" : "2001:db8:7::7";
}

static void receive_from_peer(const struct family *family, const char *to)
{
    receive_ip(ip_packet((struct ip_fields){family->peer, to, .protocol = TCP}, stream(0, 40)));
}

TEST(packets_for_others_go_up_marked)
{
    for (const struct family *family = families; family < FAMILIES_END; family++)
        receive_from_peer(family, other_host(family));
    assert_int_equal(DROPS(NOT_FOR_US), 2);
    net_set_transparent(rig.net);
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        receive_from_peer(family, other_host(family));
        assert_true(rig.ip_info.nonlocal);
        receive_from_peer(family, family->us);
        assert_false(rig.ip_info.nonlocal);
    }
    assert_int_equal(rig.arrivals, 4);
}

TEST(only_host_addresses_are_accepted)
{
    net_set_transparent(rig.net);
    static const char *const ipv4[] = {"127.0.0.1", "0.0.0.0", "0.1.2.3", "224.0.0.251"};
    static const char *const ipv6[] = {"::1", "::", "fe80::77", "ff02::fb"};
    for (size_t i = 0; i < ARRAY_LENGTH(ipv4); i++) {
        receive_from_peer(&families[0], ipv4[i]);
        receive_from_peer(&families[1], ipv6[i]);
    }
    assert_int_equal(rig.arrivals, 0);
}

TEST(no_echo_is_answered_for_others)
{
    net_set_transparent(rig.net);
    receive_ip(
        icmp_packet((struct ip_fields){.from = PEER4, .to = FAR4}, hex("0800 0000 1234 0007")));
    receive_ip(
        icmp_packet((struct ip_fields){.from = PEER6, .to = FAR6}, hex("8000 0000 1234 0007")));
    assert_int_equal(unread(), 0);
    assert_int_equal(DROPS(ICMP_IGNORED), 2);
}

static int resolve_from(const char *source, const char *destination)
{
    struct net_path path = {.local = ip(source), .remote = ip(destination)};
    return net_path_resolve(rig.net, &path);
}

TEST(a_path_starts_at_any_host)
{
    assert_int_equal(resolve_from(FAR4, PEER4), -EADDRNOTAVAIL);
    net_set_transparent(rig.net);
    assert_int_equal(resolve_from(FAR4, PEER4), 0);
    assert_int_equal(resolve_from(FAR6, PEER6), 0);
    assert_int_equal(resolve_from(FAR6, PEER4), -EADDRNOTAVAIL);
    assert_int_equal(resolve_from("127.0.0.1", PEER4), -EADDRNOTAVAIL);
    assert_int_equal(resolve_from("fe80::77", PEER6), -EADDRNOTAVAIL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(packets_for_others_go_up_marked, rig_with_gateways),
        RIG_TEST(only_host_addresses_are_accepted, rig_with_gateways),
        RIG_TEST(no_echo_is_answered_for_others, rig_with_gateways),
        RIG_TEST(a_path_starts_at_any_host, rig_with_gateways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
