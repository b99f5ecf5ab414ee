/* Tests the learning bridge. Station N has the address 02:00:00:00:01:0N, and starts on port N. */
#include "forward/egress.h"
#include "forward/fdb.h"
#include "switch_under_test.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define STATION(number) "02000000010" #number

static void add_ports(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const size_t port = dut_add_port(1500, FAKE_ALL_OFFLOADS, false);
        assert_int_equal(stack_bridge_join(dut.bridge, dut.links[port]), 0);
    }
}

static struct bytes frame_of(const char *to, const char *from, size_t length)
{
    return join(hex("%s %s 88b5", to, from), stream(0, length));
}

static void introduce(size_t port)
{
    dut_receive(port, hex(ALL_MACS "0200000001%02zx 88b5 0000", port));
    dut_discard();
}

static int three_ports(void **state)
{
    (void)state;
    dut_start(false, 0);
    add_ports(3);
    dut_advance(10 * SECOND);
    assert_int_equal(dut_discard(), 0);
    for (size_t port = 0; port < 3; port++)
        introduce(port);
    return 0;
}

/* `ports` has a digit for each port that is to send it, once and unchanged. */
static void assert_reaches(size_t from, struct bytes frame, const char *ports)
{
    dut_receive(from, frame);
    for (; *ports; ports++)
        assert_bytes(dut_take((size_t)(*ports - '0')), frame);
    assert_int_equal(dut_discard(), 0);
}

TEST(known_stations_get_their_frames_and_others_are_flooded)
{
    assert_reaches(0, frame_of(STATION(2), STATION(0), 46), "2");
    assert_reaches(0, frame_of(STATION(9), STATION(0), 46), "12");
    assert_reaches(1, frame_of(ALL_MACS, STATION(1), 1500), "02");
    assert_reaches(1, frame_of("333300000001", STATION(1), 46), "02");
    assert_reaches(0, frame_of(STATION(0), STATION(8), 46), "");
    assert_int_equal(DUT_DROPS(NO_PORT), 1);
    assert_int_equal(DUT_COPIED(), 0);
}

TEST(entries_move_age_and_go_with_their_port)
{
    assert_reaches(2, frame_of(STATION(0), STATION(1), 46), "0");
    assert_int_equal(DUT_COUNT(STATION_MOVES), 1);
    dut_advance(FDB_AGEING_TIME - 1);
    assert_reaches(0, frame_of(STATION(1), STATION(0), 46), "2");
    dut_advance(1);
    assert_reaches(0, frame_of(STATION(1), STATION(0), 46), "12");

    introduce(1);
    link_set_down(dut.ports[1].link.device, "the test says so");
    assert_reaches(0, frame_of(STATION(1), STATION(0), 46), "2");
    dut_advance(2 * FDB_AGEING_TIME);
    assert_int_equal(sheaf_stack_deadline(dut.stack), NEVER);
}

TEST(a_port_that_invents_stations_leaves_room_for_the_others)
{
    struct bytes frame = frame_of(STATION(2), "060000000000", 2);
    for (uint32_t i = 0; i < FDB_ENTRIES_SHARED / 2 + 100; i++) {
        store32(frame.data + 8, i);
        dut_receive(0, frame);
        dut_discard();
    }
    assert_in_range(DUT_COUNT(STATIONS_REFUSED), 100, 103);
    assert_reaches(1, frame_of(STATION(2), STATION(7), 46), "2");
    assert_reaches(2, frame_of(STATION(7), STATION(2), 46), "1");
    assert_reaches(2, frame_of(STATION(0), STATION(2), 46), "0");
}

TEST(what_no_bridge_may_pass_on_is_dropped)
{
    assert_reaches(0, frame_of(STATION(1), "030000000001", 46), "");
    assert_reaches(0, frame_of(STATION(1), NO_MAC, 46), "");
    assert_reaches(0, frame_of(STATION(1), BRIDGE_MAC, 46), "");
    assert_int_equal(DUT_DROPS(MARTIAN), 3);
    assert_reaches(0, hex(STATION(1) STATION(0) "88"), "");
    assert_int_equal(DUT_DROPS(BAD_FRAME), 1);
    assert_reaches(0, frame_of("0180c2000001", STATION(0), 46), "");
    assert_reaches(0, frame_of("0180c200000e", STATION(0), 46), "");
    assert_reaches(0, frame_of("0180c2000000", STATION(0), 46), "12");
}

TEST(tags_pass_beyond_the_mtu_and_each_vlan_learns_alone)
{
    const struct bytes payload = stream(0, 1500);
    assert_reaches(2, join(hex(STATION(0) STATION(1) "8100 0007 88b5"), payload), "01");
    assert_reaches(0, join(hex(STATION(1) STATION(0) "88a8 e007 8100 0001 88b5"), payload), "2");
    assert_reaches(0, frame_of(STATION(1), STATION(0), 46), "1");
    assert_reaches(0, join(hex(STATION(1) STATION(0) "8100 0007 88b5 00"), payload), "");
    assert_int_equal(DUT_DROPS(TOO_BIG), 1);
}

TEST(the_mtu_is_that_of_the_smallest_port_that_is_up)
{
    dut_set_mtu(0, 9000);
    dut_set_mtu(1, 4000);
    assert_int_equal(stack_bridge_mtu(dut.bridge), 1500);
    assert_reaches(0, frame_of(ALL_MACS, STATION(0), 1501), "1");
    assert_int_equal(DUT_DROPS(TOO_BIG), 1);
    sheaf_link_close(dut.links[2]);
    assert_int_equal(stack_bridge_mtu(dut.bridge), 4000);
    link_set_down(dut.ports[1].link.device, "the test says so");
    dut_advance(0);
    assert_int_equal(stack_bridge_mtu(dut.bridge), 9000);
    sheaf_link_close(dut.links[0]);
    assert_int_equal(stack_bridge_mtu(dut.bridge), 0);
    assert_false(sheaf_link_is_up(dut.bridge));
}

TEST(a_flood_copies_once_into_each_region_and_shares_none)
{
    const struct bytes frame = frame_of(ALL_MACS, STATION(0), 1000);
    add_ports(1);
    dut_give_region(1);
    dut_give_region(2);
    dut_receive(0, frame);
    assert_int_equal(DUT_COPIED(), 2 * (frame.length - 16));
    for (size_t port = 1; port <= 2; port++) {
        const struct chain *chain = &dut.ports[port].sent.head->chain;
        assert_ptr_equal(chain->head, chain->tail);
        assert_true(store_is_cluster_of(chain->head->store, dut.ports[port].link.region));
        assert_bytes(dut_take(port), frame);
    }
    assert_int_equal(dut.ports[3].sent.head->chain.tail->store->kind, STORE_PEER);
}

TEST(a_peer_cannot_change_the_header_once_it_was_read)
{
    const struct bytes frame = frame_of(STATION(1), STATION(0), 46);
    dut_queue(0, frame, (struct packet){0}, true);
    uint8_t *lent = dut.ports[0].arriving.head->chain.head->data;
    dut_advance(0);
    memset(lent, 0xff, 16);
    assert_bytes(dut_take(1), frame);
}

static void assert_cut_for_one_port_alone(const char *link_header, const char *from, const char *to)
{
    const struct bytes packet = dut_gso_packet((struct ip_fields){.from = from, .to = to}, 3500);
    const struct bytes frame = join(hex(STATION(9) STATION(0) "%s", link_header), packet);
    const size_t headers = frame.length - 3500;
    dut_queue(0, frame, (struct packet){.checksum = CHECKSUM_PARTIAL, .segment_size = 1440}, true);
    dut_advance(0);
    assert_bytes(dut_take(1), frame);
    assert_int_equal(dut.taken.segment_size, 1440);
    assert_int_equal(dut.taken.checksum_start, headers - 20);
    assert_int_equal(dut.taken.is_ipv6, is_ipv6(from));
    for (size_t offset = 0; offset < 3500; offset += 1440) {
        const struct bytes tcp = tail(dut_take(2), headers - 20);
        assert_bytes(tail(tcp, 20), stream(offset, MIN(1440, 3500 - offset)));
        assert_int_equal(sum_of(tcp.data, tcp.length, pseudo_sum(from, to, TCP, tcp.length)),
                         0xffff);
    }
    assert_int_equal(dut_discard(), 0);
}

TEST(gso_frames_cross_whole_and_are_segmented_only_where_needed)
{
    dut.ports[2].link.device->caps.offloads = 0;
    dut_give_region(1);
    dut_give_region(2);
    assert_cut_for_one_port_alone("0800", "192.0.2.1", "192.0.2.2");
    assert_int_equal(DUT_COPIED(), 2 * (54 + 3500 - 16));
    assert_cut_for_one_port_alone("86dd", "2001:db8::1", "2001:db8::2");
    assert_cut_for_one_port_alone("8100 0005 86dd", "2001:db8::1", "2001:db8::2");
}

TEST(a_checksum_inside_a_tunnel_is_finished_here)
{
    const struct ip_fields outer = {.from = "192.0.2.1", .to = "192.0.2.2", .protocol = UDP};
    const struct bytes udp = join(hex("0001 12b5 0030 0000"), stream(0, 40));
    const struct bytes frame = join(hex(STATION(1) STATION(0) "0800"), ip_packet(outer, udp));
    const struct packet inner = {
        .checksum = CHECKSUM_PARTIAL, .checksum_start = 50, .checksum_offset = 16};
    dut_queue(0, frame, inner, false);
    dut_advance(0);
    const struct bytes sent = dut_take(1);
    assert_int_equal(dut.taken.checksum, CHECKSUM_COMPLETE);
    assert_int_equal(word_at(sent, 66), 0xffff - sum_of(frame.data + 50, frame.length - 50, 0));
}

TEST(stalled_ports_hold_no_borrowed_buffer_and_little_memory)
{
    dut_finish(NULL);
    dut_start(false, 4 * MIB);
    add_ports(DUT_PORTS);
    for (size_t port = 2; port < DUT_PORTS; port++) {
        dut.ports[port].room = 0;
        if (port % 2)
            dut_give_region(port);
    }
    for (size_t i = 0; i < EGRESS_QUEUE_FRAMES; i++) {
        assert_reaches(0, frame_of(ALL_MACS, STATION(0), 1500), "1");
        assert_int_equal(dut.external.released, dut.external.lent);
    }
    assert_false(memory_is_tight(&dut.stack->runtime.memory));
    assert_true(DUT_DROPS(LINK_FULL) > 0);
    assert_int_equal(DUT_DROPS(NO_MEMORY), 0);
}

TEST(the_bridge_answers_at_its_own_address)
{
    dut_add_address(dut.bridge, "192.0.2.1", 24);
    dut_advance(20 * SECOND);
    dut_discard();
    const struct bytes solicitation =
        arp_frame(ALL_MACS, 1, STATION(1), "192.0.2.2", NO_MAC, "192.0.2.1");
    dut_receive(1, solicitation);
    assert_bytes(dut_take(0), solicitation);
    assert_bytes(dut_take(2), solicitation);
    assert_bytes(dut_take(1),
                 arp_frame(STATION(1), 2, BRIDGE_MAC, "192.0.2.1", STATION(1), "192.0.2.2"));
    assert_int_equal(dut_discard(), 0);

    const struct sheaf_address address = {{[10] = 0xff, 0xff, 10, 0, 0, 1}};
    assert_int_equal(sheaf_link_add_address(dut.links[0], &address, 8), -EINVAL);
    assert_int_equal(stack_bridge_join(dut.bridge, dut.links[0]), -EINVAL);
    assert_int_equal(stack_bridge_join(dut.bridge, dut.links[dut_add_port(1500, 0, true)]),
                     -EINVAL);
}

TEST(idle_ports_are_polled_less_and_still_served)
{
    add_ports(DUT_PORTS - 3);
    for (size_t i = 0; i < 200; i++)
        assert_reaches(0, frame_of(STATION(1), STATION(0), 46), "1");
    assert_non_null(dut.ports[2].link.active_list);
    assert_reaches(0, frame_of(STATION(2), STATION(0), 46), "2");

    /* Even while another port always has work. */
    dut_queue(15, frame_of(STATION(2), STATION(f), 46), (struct packet){0}, true);
    for (size_t step = 0; step < DUT_PORTS / 4; step++) {
        dut_queue(0, frame_of(STATION(1), STATION(0), 46), (struct packet){0}, true);
        sheaf_stack_poll(dut.stack);
    }
    assert_int_equal(dut.ports[2].sent.count, 1);
}

#define BRIDGE_TEST(test) cmocka_unit_test_setup_teardown(test, three_ports, dut_finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BRIDGE_TEST(known_stations_get_their_frames_and_others_are_flooded),
        BRIDGE_TEST(entries_move_age_and_go_with_their_port),
        BRIDGE_TEST(a_port_that_invents_stations_leaves_room_for_the_others),
        BRIDGE_TEST(what_no_bridge_may_pass_on_is_dropped),
        BRIDGE_TEST(tags_pass_beyond_the_mtu_and_each_vlan_learns_alone),
        BRIDGE_TEST(the_mtu_is_that_of_the_smallest_port_that_is_up),
        BRIDGE_TEST(a_flood_copies_once_into_each_region_and_shares_none),
        BRIDGE_TEST(a_peer_cannot_change_the_header_once_it_was_read),
        BRIDGE_TEST(gso_frames_cross_whole_and_are_segmented_only_where_needed),
        BRIDGE_TEST(a_checksum_inside_a_tunnel_is_finished_here),
        BRIDGE_TEST(stalled_ports_hold_no_borrowed_buffer_and_little_memory),
        BRIDGE_TEST(the_bridge_answers_at_its_own_address),
        BRIDGE_TEST(idle_ports_are_polled_less_and_still_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
