/*
 * Tests the router. Port N has the networks 10.0.N.0/24 and fd00:N::/64, with the router at 1 and a
 * host at 2. Port 2 has an MTU of 1280, port 3 carries bare IP, and 4 and 5 are a bridge with
 * network 4.
 */
#include <stdio.h>

#include "net/icmp.h"
#include "switch_under_test.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define EACH_FAMILY(v6) for (int(v6) = 0; (v6) < 2; (v6)++)
#define BARE 3

static const char *address(int v6, size_t network, unsigned host)
{
    static char texts[8][32];
    static size_t turn;
    char *text = texts[turn++ % 8];
    snprintf(text, sizeof texts[0], v6 ? "fd00:%zu::%u" : "10.0.%zu.%u", network, host);
    return text;
}

static struct bytes router_mac(size_t port)
{
    return port < 4 ? hex("0200000000a%zu", port) : hex(BRIDGE_MAC);
}

static struct bytes type_of(struct bytes packet)
{
    return hex(packet.data[0] >> 4 == 6 ? "86dd" : "0800");
}

static struct bytes inbound(size_t port, struct bytes packet)
{
    const struct bytes addresses = join(router_mac(port), hex("0200000001%02zx", port));
    return port == BARE ? packet : join(join(addresses, type_of(packet)), packet);
}

static struct bytes take_ip(size_t port)
{
    const struct bytes frame = dut_take(port);
    if (port == BARE)
        return frame;
    const struct bytes addresses = join(hex("0200000001%02zx", port), router_mac(port));
    assert_bytes(head(frame, 14), join(addresses, type_of(tail(frame, 14))));
    return tail(frame, 14);
}

static void introduce(size_t port, size_t network, unsigned host)
{
    char mac[24];
    snprintf(mac, sizeof mac, "01010200000001%02zx", port);
    dut_receive(port, arp_frame(ALL_MACS, 1, mac + 4, address(0, network, host), NO_MAC,
                                address(0, network, 1)));
    dut_receive(port, inbound(port, nd_packet(address(1, network, host), address(1, network, 1),
                                              "8700 0000 00000000", address(1, network, 1), mac)));
}

static int router(void **state)
{
    (void)state;
    dut_start(true, 0);
    for (size_t port = 0; port < 6; port++)
        dut_add_port(port == 2 ? 1280 : 1500, FAKE_ALL_OFFLOADS, port == BARE);
    for (size_t port = 4; port < 6; port++)
        assert_int_equal(stack_bridge_join(dut.bridge, dut.links[port]), 0);
    for (size_t network = 0; network < 5; network++) {
        EACH_FAMILY(v6)
        dut_add_address(network < 4 ? dut.links[network] : dut.bridge, address(v6, network, 1),
                        v6 ? 64 : 24);
    }
    dut_advance(20 * SECOND);
    for (size_t port = 0; port < 3; port++)
        introduce(port, port, 2);
    introduce(4, 4, 2);
    introduce(5, 4, 3);
    dut_discard();
    return 0;
}

static struct ip_fields between(int v6, size_t from, size_t to)
{
    return (struct ip_fields){
        .from = address(v6, from, 2), .to = address(v6, to, 2), .protocol = 253};
}

static void assert_routed(size_t from, size_t to, struct ip_fields ip_fields, size_t length)
{
    ip_fields.hop_limit = ip_fields.hop_limit ? ip_fields.hop_limit : 64;
    dut_receive(from, inbound(from, ip_packet(ip_fields, stream(0, length))));
    ip_fields.hop_limit--;
    assert_bytes(take_ip(to), ip_packet(ip_fields, stream(0, length)));
    assert_int_equal(dut_discard(), 0);
}

/* `header` has the type, the code, 0000 and the last word. */
static void assert_error(size_t port, const char *header, struct bytes packet)
{
    const int v6 = packet.data[0] >> 4 == 6;
    const struct bytes sent = take_ip(port);
    const struct ip_fields ip_fields = {
        .from = address(v6, port, 1), .to = address(v6, port, 2), .id = word_at(sent, 4)};
    const struct bytes quoted = head(packet, MIN(packet.length, v6 ? 1232 : 548));
    assert_bytes(sent, icmp_packet(ip_fields, join(hex("%s", header), quoted)));
    assert_int_equal(dut_discard(), 0);
}

static void assert_refused(struct bytes packet, const char *header)
{
    dut_receive(0, inbound(0, packet));
    if (header)
        assert_error(0, header, packet);
    assert_int_equal(dut_discard(), 0);
}

TEST(packets_cross_between_all_kinds_of_link_without_a_copy)
{
    EACH_FAMILY(v6)
    {
        assert_routed(0, 1, between(v6, 0, 1), 1460);
        assert_routed(1, BARE, between(v6, 1, BARE), 100);
        assert_routed(BARE, 4, between(v6, BARE, 4), 0);
        assert_routed(4, 0, between(v6, 4, 0), 26);
        assert_routed(0, 5, (struct ip_fields){address(v6, 0, 2), address(v6, 4, 3), 253, .ecn = 3},
                      8);
    }
    assert_int_equal(DUT_COPIED(), 0);
    const struct bytes packet = ip_packet(between(0, 0, 1), stream(0, 3));
    dut_receive(0, join(inbound(0, packet), stream(0, 23)));
    assert_int_equal(take_ip(1).length, packet.length);
}

TEST(the_checksum_is_right_for_every_value)
{
    struct ip_fields ip_fields = {"10.0.0.2", "10.0.1.2", .protocol = 253, .hop_limit = 2};
    const unsigned first = word_at(ip_packet(ip_fields, stream(0, 0)), 10);
    for (unsigned id = first - 3; id != first + 3; id++) {
        for (unsigned step = 0; step <= 0x100; step += 0x100) {
            ip_fields.id = (id + step) & 0xffff;
            assert_routed(0, 1, ip_fields, 0);
        }
    }
}

TEST(only_a_shared_buffer_gets_a_second_one_for_its_header)
{
    const struct bytes frame = inbound(0, ip_packet(between(0, 0, 1), stream(0, 30)));
    for (size_t round = 0; round < 3; round++) {
        if (round == 2)
            dut_give_region(1);
        dut_queue(0, frame, (struct packet){0}, round > 0);
        dut_advance(0);
        assert_bytes(tail(take_ip(1), 20), stream(0, 30));
        assert_int_equal(dut.taken_buffers, 1 + round % 2);
        assert_int_equal(DUT_COPIED(), round < 2 ? 0 : (round - 1) * 30);
    }
}

TEST(a_batch_keeps_its_order_and_each_port_its_own_memory)
{
    dut_give_region(1);
    dut_give_region(2);
    for (size_t i = 0; i < 200; i++)
        dut_queue(0, inbound(0, ip_packet(between(0, 0, 1 + i % 2), stream(i, i))),
                  (struct packet){0}, true);
    dut_advance(0);
    for (size_t i = 0; i < 200; i++) {
        const struct fake_link *port = &dut.ports[1 + i % 2];
        assert_true(store_is_cluster_of(port->sent.head->chain.head->store, port->link.region));
        assert_bytes(tail(take_ip(1 + i % 2), 20), stream(i, i));
        assert_int_equal(dut.taken_buffers, 1);
    }
}

TEST(the_longest_prefix_wins_and_routes_may_change)
{
    struct ip_fields far = {"10.0.0.2", "172.16.5.9", .protocol = 253};
    assert_refused(ip_packet(far, stream(0, 8)), "0300 0000 00000000");
    assert_int_equal(dut_add_route("0.0.0.0", 0, "10.0.1.2"), 0);
    assert_routed(0, 1, far, 8);
    assert_int_equal(dut_add_route("172.16.5.8", 30, "10.0.4.3"), 0);
    assert_int_equal(dut_add_route("172.16.0.0", 12, "10.0.2.2"), 0);
    assert_routed(0, 5, far, 8);
    far.to = "172.16.5.12";
    assert_routed(0, 2, far, 8);
    sheaf_link_close(dut.links[2]);
    assert_routed(0, 1, far, 8);

    assert_int_equal(dut_add_route("0.0.0.0", 0, "10.0.1.2"), -EEXIST);
    assert_int_equal(dut_add_route("0.0.0.0", 0, "10.0.1.3"), -EADDRINUSE);
    assert_int_equal(dut_add_route("11.0.0.0", 8, "10.9.9.9"), -ENETUNREACH);
    assert_int_equal(dut_add_route("11.0.0.0", 8, "10.0.1.1"), -EINVAL);
    far = (struct ip_fields){"fd00::2", "2001:db8::9", .protocol = 253};
    assert_refused(ip_packet(far, stream(0, 8)), "0100 0000 00000000");
    assert_int_equal(dut_add_route("2001:db8::", 32, "fd00:1::2"), 0);
    assert_routed(0, 1, far, 8);
}

/* Such a route puts a trie node in the FIB's first entry, which only real lookups may follow. */
TEST(frames_without_ip_are_not_looked_up)
{
    assert_int_equal(dut_add_route("0.0.1.0", 24, "10.0.1.2"), 0);
    dut_receive(0, arp_frame(ALL_MACS, 1, "020000000100", "10.0.0.2", NO_MAC, "10.0.0.1"));
    assert_int_equal(dut_discard(), 1);
}

TEST(a_neighbour_that_moves_is_followed_at_once)
{
    assert_routed(0, 4, between(0, 0, 4), 8);
    introduce(5, 4, 2);
    dut_discard();
    assert_routed(0, 5, between(0, 0, 4), 8);
}

TEST(an_expired_packet_is_reported_within_a_limit_of_each_link)
{
    struct ip_fields ip_fields;
    EACH_FAMILY(v6)
    {
        ip_fields = between(v6, 0, 1);
        ip_fields.hop_limit = 1;
        assert_refused(ip_packet(ip_fields, stream(0, 1400)),
                       v6 ? "0300 0000 00000000" : "0b00 0000 00000000");
        assert_refused(
            icmp_packet(ip_fields, hex(v6 ? "0104 0000 00000000" : "0303 0000 00000000")), NULL);
    }
    const struct bytes expired = ip_packet(ip_fields, stream(0, 8));
    for (size_t i = 0; i < 2 * ICMP_BURST; i++)
        dut_receive(0, inbound(0, expired));
    assert_int_equal(dut_discard(), ICMP_BURST - 2);
    assert_refused(ip_packet(between(1, 0, 2), stream(0, 1241)), "0200 0000 00000500");
    ip_fields = between(1, 1, 0);
    ip_fields.hop_limit = 1;
    dut_receive(1, inbound(1, ip_packet(ip_fields, stream(0, 8))));
    assert_error(1, "0300 0000 00000000", ip_packet(ip_fields, stream(0, 8)));
}

TEST(too_long_a_packet_is_refused_or_fragmented)
{
    struct ip_fields ip_fields = between(0, 0, 2);
    ip_fields.flags = 0x4000;
    assert_routed(0, 2, ip_fields, 1260);
    assert_refused(ip_packet(ip_fields, stream(0, 1261)), "0304 0000 00000500");

    /* A middle fragment, with a router alert, which is copied, and an option that is not. */
    ip_fields = (struct ip_fields){"10.0.0.2", "10.0.2.2", 253, 9, .id = 7, .flags = 0x2000 | 100};
    ip_fields.options = "94040000 1e04abcd";
    dut_receive(0, inbound(0, ip_packet(ip_fields, stream(0, 1400))));
    ip_fields.hop_limit = 8;
    assert_bytes(take_ip(2), ip_packet(ip_fields, stream(0, 1248)));
    ip_fields.flags += 1248 / 8;
    ip_fields.options = "94040000 01010101";
    assert_bytes(take_ip(2), ip_packet(ip_fields, stream(1248, 152)));
}

static void send_large(struct ip_fields ip_fields, uint16_t segment_size)
{
    dut_queue(0, inbound(0, dut_gso_packet(ip_fields, 3000)),
              (struct packet){.checksum = CHECKSUM_PARTIAL, .segment_size = segment_size}, true);
    dut_advance(0);
}

TEST(gso_frames_are_judged_by_their_segments)
{
    EACH_FAMILY(v6)
    {
        struct ip_fields ip_fields = between(v6, 0, BARE);
        ip_fields.flags = 0x4000;
        send_large(ip_fields, 1440);
        ip_fields.hop_limit = 63;
        assert_bytes(take_ip(BARE), dut_gso_packet(ip_fields, 3000));
        assert_int_equal(dut.taken.segment_size, 1440);
        assert_int_equal(dut.taken.checksum_start, v6 ? 40 : 20);
        ip_fields.to = address(v6, 2, 2);
        send_large(ip_fields, 1440);
        assert_error(0, v6 ? "0200 0000 00000500" : "0304 0000 00000500",
                     dut_gso_packet(ip_fields, 3000));
    }
    send_large(between(0, 0, 2), 1440);
    for (size_t offset = 0; offset < 2880; offset += 1440) {
        const struct bytes first = take_ip(2);
        const struct bytes tcp = join(tail(first, 20), tail(take_ip(2), 20));
        assert_int_equal(word_at(first, 4), offset / 1440);
        assert_bytes(tail(tcp, 20), stream(offset, 1440));
        assert_int_equal(sum_of(tcp.data, 1460, pseudo_sum("10.0.0.2", "10.0.2.2", TCP, 1460)),
                         0xffff);
    }
    assert_bytes(tail(take_ip(2), 40), stream(2880, 120));
}

TEST(ipv4_options_are_filled_in_or_refused)
{
    static const char *const passed[][2] = {
        {"07 07 04 00000000 00", "07 07 08 0a000101 00"},
        {"07 07 08 01020304 00", "07 07 08 01020304 00"},
        {"44 0c 05 01 00000000 00000000", "44 0c 0d 01 0a000001 80005208"},
        {"44 0c 05 03 0a000101 00000000", "44 0c 0d 03 0a000101 80005208"},
        {"44 0c 05 03 0a000909 00000000", "44 0c 05 03 0a000909 00000000"},
        {"44 08 09 00 01020304", "44 08 09 10 01020304"},
    };
    static const char *const refused[][2] = {
        {"83 07 04 0a000202 00", "0305 0000 00000000"}, {"01 07 09 04", "0c00 0000 15000000"},
        {"07 07 05 00000000 00", "0c00 0000 16000000"}, {"44 02 00 00", "0c00 0000 15000000"},
        {"44 08 09 f0 01020304", "0c00 0000 17000000"},
    };
    struct ip_fields ip_fields = {"10.0.0.2", "10.0.1.2", .protocol = 253};
    for (size_t i = 0; i < ARRAY_LENGTH(passed); i++) {
        ip_fields.hop_limit = 64;
        ip_fields.options = passed[i][0];
        dut_receive(0, inbound(0, ip_packet(ip_fields, stream(0, 8))));
        ip_fields.hop_limit = 63;
        ip_fields.options = passed[i][1];
        assert_bytes(take_ip(1), ip_packet(ip_fields, stream(0, 8)));
    }
    for (size_t i = 0; i < ARRAY_LENGTH(refused); i++) {
        ip_fields.options = refused[i][0];
        assert_refused(ip_packet(ip_fields, stream(0, 8)), refused[i][1]);
    }
}

TEST(hop_by_hop_options_are_obeyed)
{
    struct ip_fields ip_fields = between(1, 0, 1);
    ip_fields.protocol = HOP_BY_HOP;
    assert_refused(ip_packet(ip_fields, hex("3b00 9e04 00000000")), "0402 0000 0000002a");
    assert_refused(ip_packet(ip_fields, hex("3b00 0109 00000000")), "0400 0000 0000002a");
    assert_refused(ip_packet(ip_fields, hex("3b00 5e04 00000000")), NULL);
    assert_refused(ip_packet(ip_fields, hex("3b01 0104 00000000")), NULL);
    dut_receive(0, inbound(0, ip_packet(ip_fields, hex("3b00 1e04 00000000"))));
    assert_bytes(tail(take_ip(1), 40), hex("3b00 1e04 00000000"));
}

TEST(martians_broadcasts_and_groups_stay_where_they_are)
{
    static const char *const pairs[][2] = {
        {"127.0.0.1", "10.0.1.2"},     {"0.0.0.0", "10.0.1.2"},     {"224.0.0.9", "10.0.1.2"},
        {"240.0.0.1", "10.0.1.2"},     {"169.254.0.1", "10.0.1.2"}, {"10.0.0.1", "10.0.1.2"},
        {"10.0.0.255", "10.0.1.2"},    {"10.0.0.2", "127.0.0.1"},   {"10.0.0.2", "169.254.0.1"},
        {"10.0.0.2", "239.1.1.1"},     {"10.0.0.2", "10.0.1.255"},  {"10.0.0.2", "255.255.255.255"},
        {"::", "fd00:1::2"},           {"::1", "fd00:1::2"},        {"ff02::1", "fd00:1::2"},
        {"fd00::1", "fd00:1::2"},      {"fd00::2", "fe80::9"},      {"fd00::2", "ff0e::1"},
        {"fd00::2", "::ffff:a00:102"},
    };
    assert_int_equal(dut_add_route("0.0.0.0", 0, "10.0.1.2"), 0);
    assert_int_equal(dut_add_route("::", 0, "fd00:1::2"), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++)
        assert_refused(
            ip_packet((struct ip_fields){pairs[i][0], pairs[i][1], .protocol = 253}, stream(0, 8)),
            NULL);
    struct bytes packet = ip_packet(between(0, 0, 1), stream(0, 8));
    dut_receive(0, join(hex(ALL_MACS), tail(inbound(0, packet), 6)));
    assert_refused(head(packet, 27), NULL);
    packet.data[10] ^= 1;
    assert_refused(packet, NULL);
    assert_int_equal(DUT_COUNT(PACKETS_ROUTED), 0);

    dut_receive(
        BARE, ip_packet((struct ip_fields){"fe80::2", "fd00:1::2", .protocol = 253}, stream(0, 8)));
    assert_int_equal(word_at(take_ip(BARE), 40), 0x0102);
    assert_int_equal(dut_discard(), 0);
}

TEST(a_silent_or_cut_off_host_is_unreachable)
{
    EACH_FAMILY(v6)
    {
        dut_advance(10 * SECOND); /* past the probes that the router's own answers caused */
        introduce(0, 0, 2);
        dut_discard();
        const char *unreachable = v6 ? "0103 0000 00000000" : "0301 0000 00000000";
        struct ip_fields ip_fields = {address(v6, 0, 2), address(v6, 1, 9), .protocol = 253};
        dut_receive(0, inbound(0, ip_packet(ip_fields, stream(0, 8))));
        assert_int_equal(dut.external.released, dut.external.lent);
        dut_advance(3 * SECOND);
        assert_int_equal(fake_link_discard(&dut.ports[1]), 3);
        ip_fields.hop_limit = 63;
        assert_error(0, unreachable, ip_packet(ip_fields, stream(0, 8)));
        link_set_down(dut.ports[2].link.device, "the test says so");
        assert_refused(ip_packet(between(v6, 0, 2), stream(0, 8)), unreachable);
    }
}

TEST(it_answers_at_each_address_and_ignores_router_advertisements)
{
    const struct ip_fields ping = {"10.0.0.2", "10.0.1.1", .hop_limit = 1};
    dut_receive(0, inbound(0, icmp_packet(ping, hex("0800 0000 00010002"))));
    assert_bytes(tail(take_ip(0), 12),
                 join(hex("0a000101 0a000002"),
                      icmp_with_checksum(ping.to, ping.from, hex("0000 0000 00010002"))));
    introduce(0, 0, 2);
    dut_take(0);
    assert_bytes(head(tail(take_ip(0), 44), 1), hex("e0"));
    const struct ip_fields advertiser = {"fe80::2", "ff02::1", .hop_limit = 255};
    dut_receive(1,
                inbound(1, icmp_packet(advertiser, hex("8600 0000 4000 0708 00000000 00000000"))));
    assert_refused(
        ip_packet((struct ip_fields){"fd00::2", "2001:db8::9", .protocol = 253}, stream(0, 8)),
        "0100 0000 00000000");
}

TEST(any_allocation_may_fail)
{
    dut_give_region(2);
    for (uint64_t spared = 1; spared < 60; spared++) {
        struct ip_fields expired = between(1, 0, 1);
        expired.hop_limit = 1;
        assert_int_equal(dut_add_route(address(0, 100 + spared, 0), 24, "10.0.1.2"), 0);
        dut_queue(0, inbound(0, ip_packet(expired, stream(0, 8))), (struct packet){0}, true);
        dut_queue(0, inbound(0, dut_gso_packet(between(0, 0, 2), 3000)),
                  (struct packet){.checksum = CHECKSUM_PARTIAL, .segment_size = 1440}, true);
        dut.heap.fail_from = dut.heap.allocations + spared;
        dut_advance(0);
        dut.heap.fail_from = 0;
        dut_discard();
        assert_routed(0, 1, between(0, 0, 1), 8);
    }
    assert_true(DUT_DROPS(NO_MEMORY) > 0);
}

#define ROUTER_TEST(test) cmocka_unit_test_setup_teardown(test, router, dut_finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ROUTER_TEST(packets_cross_between_all_kinds_of_link_without_a_copy),
        ROUTER_TEST(the_checksum_is_right_for_every_value),
        ROUTER_TEST(only_a_shared_buffer_gets_a_second_one_for_its_header),
        ROUTER_TEST(a_batch_keeps_its_order_and_each_port_its_own_memory),
        ROUTER_TEST(the_longest_prefix_wins_and_routes_may_change),
        ROUTER_TEST(frames_without_ip_are_not_looked_up),
        ROUTER_TEST(a_neighbour_that_moves_is_followed_at_once),
        ROUTER_TEST(an_expired_packet_is_reported_within_a_limit_of_each_link),
        ROUTER_TEST(too_long_a_packet_is_refused_or_fragmented),
        ROUTER_TEST(gso_frames_are_judged_by_their_segments),
        ROUTER_TEST(ipv4_options_are_filled_in_or_refused),
        ROUTER_TEST(hop_by_hop_options_are_obeyed),
        ROUTER_TEST(martians_broadcasts_and_groups_stay_where_they_are),
        ROUTER_TEST(a_silent_or_cut_off_host_is_unreachable),
        ROUTER_TEST(it_answers_at_each_address_and_ignores_router_advertisements),
        ROUTER_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
