/* Segmentation and checksums in software, and finding the transport header. */
#include "base/prng.h"
#include "link/link_fixture.h"
#include "link/offload.h"
#include "wire/ip.h"

#define CHECKSUMS (LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6)
#define TCP_SHAPES 16
#define ALL_SHAPES 32

static struct shape shape_number(unsigned number)
{
    return (struct shape){number & 1, number & 2, number & 4, number & 8, number & 16};
}

static void expect_segments(struct fixture *fixture, size_t length, size_t segment_size,
                            bool partial)
{
    for (size_t offset = 0; offset < length; offset += segment_size) {
        const struct reading reading = fixture_take(fixture);
        const unsigned not_first = offset > 0 ? TCP_CWR : 0;
        const unsigned not_last = offset + segment_size < length ? TCP_FIN | TCP_PSH : 0;
        assert_int_equal(reading.offset, offset);
        assert_int_equal(reading.length, MIN(segment_size, length - offset));
        assert_int_equal(reading.flags, fixture->flags & ~not_first & ~not_last);
        assert_int_equal(reading.partial, partial);
        assert_int_equal(reading.segment_size, 0);
        if (!fixture->shape.ipv6)
            assert_int_equal(reading.id, (uint16_t)(FIXTURE_FIRST_ID + offset / segment_size));
    }
    assert_null(fixture->fake.sent.head);
}

static void large_frames_of_every_shape_are_segmented_without_a_copy(void **state)
{
    (void)state;
    static const size_t lengths[] = {1, 1401, 1402, 2802, 65400, 512 * KIB};
    for (unsigned i = 0; i < 2 * TCP_SHAPES; i++) {
        struct fixture fixture;
        fixture_start(&fixture, shape_number(i / 2), i % 2 ? CHECKSUMS : 0);
        fixture.flags = TCP_ACK | TCP_ECE | TCP_CWR | TCP_PSH | TCP_FIN;
        for (size_t j = 0; j < ARRAY_LENGTH(lengths); j++) {
            fixture_send(&fixture, 0, lengths[j], 1401);
            link_flush(fixture.link);
            expect_segments(&fixture, lengths[j], 1401, i % 2);
        }
        assert_int_equal(fixture.counters->events[EVENT_SOFTWARE_SEGMENTS], 2 + 2 + 47 + 375);
        assert_int_equal(fixture.counters->events[EVENT_SOFTWARE_CHECKSUMS], i % 2 ? 0 : 428);
        assert_int_equal(counters_total_copied(fixture.counters), 0);
        fixture_finish(&fixture);
    }
}

static void each_family_has_its_own_offloads(void **state)
{
    (void)state;
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        struct fixture fixture;
        fixture_start(&fixture, (struct shape){.ipv6 = ipv6}, LINK_CHECKSUM_IPV4 | LINK_TSO_IPV4);
        fixture_send(&fixture, 0, 5000, 1000);
        link_flush(fixture.link);
        if (ipv6)
            expect_segments(&fixture, 5000, 1000, false);
        else
            assert_int_equal(fixture_take(&fixture).segment_size, 1000);
        assert_int_equal(fixture.counters->events[EVENT_LARGE_FRAMES_SENT], !ipv6);
        fixture_finish(&fixture);
    }
}

static void one_segment_is_not_a_large_frame(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, FAKE_ALL_OFFLOADS);
    fixture_send(&fixture, 0, FIXTURE_MSS, FIXTURE_MSS);
    fixture_send(&fixture, 0, 0, 9000);
    link_flush(fixture.link);
    assert_int_equal(fixture_take(&fixture).segment_size, 0);
    assert_int_equal(fixture_take(&fixture).segment_size, 0);
    fixture_finish(&fixture);
}

static void a_frame_too_large_for_the_driver_goes_in_pieces_that_fit(void **state)
{
    (void)state;
    static const size_t lengths[] = {LINK_FRAME_MAX + 1 - FIXTURE_HEADERS, 512 * KIB};
    for (unsigned i = 0; i < TCP_SHAPES * ARRAY_LENGTH(lengths); i++) {
        const size_t length = lengths[i / TCP_SHAPES];
        const size_t piece = 45 * FIXTURE_MSS;
        struct fixture fixture;
        fixture_start(&fixture, shape_number(i % TCP_SHAPES & ~2U), FAKE_ALL_OFFLOADS);
        fixture.link->device->caps.mtu = 2000;
        fixture_send(&fixture, 0, length, FIXTURE_MSS);
        link_flush(fixture.link);
        for (size_t offset = 0; offset < length; offset += piece) {
            const struct reading reading = fixture_take(&fixture);
            assert_int_equal(reading.offset, offset);
            assert_int_equal(reading.length, MIN(piece, length - offset));
            assert_int_equal(reading.segment_size, reading.length > FIXTURE_MSS ? FIXTURE_MSS : 0);
        }
        assert_null(fixture.fake.sent.head);
        assert_int_equal(counters_total_copied(fixture.counters), 0);
        fixture_finish(&fixture);
    }
}

static void a_sum_of_zero_is_sent_as_ones_by_udp_alone(void **state)
{
    (void)state;
    for (int udp = 0; udp < 2; udp++) {
        struct fixture fixture;
        fixture_start(&fixture, (struct shape){.udp = udp}, 0);
        /* The offset is a header field, so raising it by what the sum lacks makes that all ones. */
        struct packet *probe = fixture_frame(&fixture, 0, 0, 0);
        const uint16_t sum = chain_checksum(fixture.pool, &probe->chain, probe->checksum_start);
        packet_free(fixture.pool, probe);
        struct packet *packet =
            fixture_frame(&fixture, 0xffffU - load16((const uint8_t *)&sum), 0, 0);
        assert_int_equal(chain_checksum(fixture.pool, &packet->chain, packet->checksum_start),
                         0xffff);
        link_send(fixture.link, packet);
        link_flush(fixture.link);
        assert_false(fixture_take(&fixture).partial);
        fixture_finish(&fixture);
    }
}

static void finishing_a_checksum_leaves_shared_bytes_alone(void **state)
{
    (void)state;
    struct fixture fixture;
    uint8_t before[FIXTURE_HEADERS];
    fixture_start(&fixture, (struct shape){0}, 0);
    struct packet *packet = fixture_frame(&fixture, 0, 99, 0);
    assert_true(chain_defragment(fixture.pool, &packet->chain, NULL, COPY_DEFRAGMENT));
    struct store *shared = packet->chain.head->store;
    store_get(shared);
    memcpy(before, shared->base, sizeof before);
    link_send(fixture.link, packet);
    link_flush(fixture.link);
    assert_false(fixture_take(&fixture).partial);
    assert_memory_equal(shared->base, before, sizeof before);
    store_put(shared);
    fixture_finish(&fixture);
}

static struct packet *without_offsets(struct packet *packet)
{
    packet->is_ipv6 = false;
    packet->checksum_start = 0;
    packet->checksum_offset = 0;
    return packet;
}

static void offsets_are_found_in_every_shape(void **state)
{
    (void)state;
    for (unsigned i = 0; i < ALL_SHAPES; i++) {
        struct fixture fixture;
        fixture_start(&fixture, shape_number(i), CHECKSUMS);
        struct packet *packet = without_offsets(fixture_frame(&fixture, 0, i % 3, 0));
        assert_true(offload_locate(fixture.pool, packet, fixture.shape.bare_ip));
        assert_int_not_equal(packet->checksum_start, 0);
        link_send(fixture.link, packet);
        link_send(fixture.link, without_offsets(fixture_frame(&fixture, 0, 100, 0)));
        link_flush(fixture.link);
        assert_true(fixture_take(&fixture).partial);
        assert_true(fixture_take(&fixture).partial);
        fixture_finish(&fixture);
    }
}

static void a_large_frame_that_is_not_partial_is_repaired(void **state)
{
    (void)state;
    for (unsigned i = 0; i < TCP_SHAPES; i++) {
        struct fixture fixture;
        fixture_start(&fixture, shape_number(i), 0);
        struct packet *packet = fixture_frame(&fixture, 0, 3000, 1000);
        assert_true(offload_finish_checksum(fixture.pool, packet));
        link_send(fixture.link, without_offsets(packet));
        link_flush(fixture.link);
        expect_segments(&fixture, 3000, 1000, false);
        fixture_finish(&fixture);
    }
}

static void what_is_not_whole_tcp_or_udp_is_not_located(void **state)
{
    (void)state;
    static const struct {
        struct shape shape;
        uint8_t at;
        uint8_t value;
    } damages[] = {
        {{0}, 13, 0x06},                                /* ARP */
        {{0}, 14, 0x65},                                /* the wrong version */
        {{0}, 14, 0x44},                                /* too short a header */
        {{0}, 14, 0x4f},                                /* a header past the end */
        {{0}, 20, 0x20},                                /* the first fragment */
        {{0}, 21, 0x01},                                /* a later one */
        {{0}, 23, PROTOCOL_ICMP},                       /* another protocol */
        {{.ipv6 = true}, 20, PROTOCOL_ICMPV6},          /* likewise */
        {{.ipv6 = true, .ip_options = true}, 55, 0xff}, /* an extension past the end */
        {{.udp = true}, 0, 0},                          /* large UDP */
    };
    for (size_t i = 0; i < ARRAY_LENGTH(damages); i++) {
        struct fixture fixture;
        fixture_start(&fixture, damages[i].shape, 0);
        struct packet *packet = fixture_frame(&fixture, 0, 2, fixture.shape.udp);
        packet->chain.head->data[damages[i].at] = damages[i].value;
        assert_false(offload_locate(fixture.pool, packet, false));
        packet_free(fixture.pool, packet);
        fixture_finish(&fixture);
    }
}

static void an_ipv6_fragment_is_located_only_if_it_is_the_whole(void **state)
{
    (void)state;
    static const uint8_t offsets_and_flags[] = {0, 1, 8};
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){.ipv6 = true, .ip_options = true, .bare_ip = true}, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(offsets_and_flags); i++) {
        struct packet *packet = fixture_frame(&fixture, 0, 8, 0);
        packet->chain.head->data[IPV6_NEXT_HEADER_OFFSET] = IPV6_FRAGMENT;
        packet->chain.head->data[IPV6_HEADER_SIZE + 3] = offsets_and_flags[i];
        assert_int_equal(offload_locate(fixture.pool, packet, true), i == 0);
        packet_free(fixture.pool, packet);
    }
    fixture_finish(&fixture);
}

static void damage(struct fixture *fixture, struct prng *prng, struct packet *packet)
{
    const struct buf *head = packet->chain.head;
    const uint16_t value = (uint16_t)prng_below(prng, UINT64_C(2) << prng_below(prng, 16));
    const uint64_t choice = prng_below(prng, 10);
    if (choice == 0)
        packet->checksum_start = value;
    else if (choice == 1)
        packet->checksum_offset = value;
    else if (choice == 2)
        packet->segment_size = value;
    else if (choice == 3)
        packet->checksum = (uint8_t)(value % 3);
    else if (choice == 4)
        packet->is_ipv6 = !packet->is_ipv6;
    else if (choice == 5)
        chain_truncate(fixture->pool, &packet->chain, value);
    else if (head)
        head->data[prng_below(prng, MIN(head->length, 100))] = (uint8_t)value;
}

static void a_damaged_frame_is_sent_within_the_limits_or_counted(void **state)
{
    (void)state;
    struct prng prng = {1};
    for (unsigned i = 0; i < 2 * ALL_SHAPES; i++) {
        struct fixture fixture;
        fixture_start(&fixture, shape_number(i / 2), i % 2 ? FAKE_ALL_OFFLOADS : 0);
        for (int round = 0; round < 200; round++) {
            const uint64_t dropped = counters_total_dropped(fixture.counters);
            struct packet *packet = fixture_frame(&fixture, 0, 300, round % 2 ? 100 : 0);
            damage(&fixture, &prng, packet);
            damage(&fixture, &prng, packet);
            link_send(fixture.link, packet);
            link_flush(fixture.link);
            assert_true(fake_link_discard(&fixture.fake) ||
                        counters_total_dropped(fixture.counters) > dropped);
        }
        fixture_finish(&fixture);
    }
}

static void a_frame_of_too_many_segments_is_refused(void **state)
{
    (void)state;
    struct fixture fixture;
    fixture_start(&fixture, (struct shape){0}, 0);
    fixture_send(&fixture, 0, GSO_SEGMENTS_MAX + 1, 1);
    assert_int_equal(fixture.counters->dropped[DROP_BAD_OFFLOAD], 1);
    assert_false(link_is_sending(fixture.link));
    fixture_finish(&fixture);
}

static void segmentation_survives_a_failure_of_each_allocation(void **state)
{
    (void)state;
    size_t sent = 0;
    for (uint64_t failing = 1; sent < 3; failing++) {
        struct fixture fixture;
        fixture_start(&fixture, (struct shape){0}, 0);
        struct packet *packet = fixture_frame(&fixture, 0, 3 * FIXTURE_MSS, FIXTURE_MSS);
        fixture.pool_fixture.heap.fail_from = fixture.pool_fixture.heap.allocations + failing;
        link_send(fixture.link, packet);
        link_flush(fixture.link);
        sent = fixture.fake.sent.count;
        expect_segments(&fixture, sent * FIXTURE_MSS, FIXTURE_MSS, false);
        assert_int_equal(fixture.counters->dropped[DROP_NO_MEMORY], sent < 3);
        fixture_finish(&fixture);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_frames_of_every_shape_are_segmented_without_a_copy),
        cmocka_unit_test(each_family_has_its_own_offloads),
        cmocka_unit_test(one_segment_is_not_a_large_frame),
        cmocka_unit_test(a_frame_too_large_for_the_driver_goes_in_pieces_that_fit),
        cmocka_unit_test(a_sum_of_zero_is_sent_as_ones_by_udp_alone),
        cmocka_unit_test(finishing_a_checksum_leaves_shared_bytes_alone),
        cmocka_unit_test(offsets_are_found_in_every_shape),
        cmocka_unit_test(a_large_frame_that_is_not_partial_is_repaired),
        cmocka_unit_test(what_is_not_whole_tcp_or_udp_is_not_located),
        cmocka_unit_test(an_ipv6_fragment_is_located_only_if_it_is_the_whole),
        cmocka_unit_test(a_damaged_frame_is_sent_within_the_limits_or_counted),
        cmocka_unit_test(a_frame_of_too_many_segments_is_refused),
        cmocka_unit_test(segmentation_survives_a_failure_of_each_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
