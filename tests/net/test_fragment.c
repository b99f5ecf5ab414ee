/* Tests fragmentation and reassembly, in both families. */
#include "base/prng.h"
#include "net/internal.h"
#include "rig.h"

static struct bytes part_of(const struct family *family, unsigned id, size_t offset, size_t length,
                            bool more)
{
    const struct ip_fields ip_fields = {family->peer, family->us, UDP, .id = id};
    return fragment_packet(ip_fields, offset, more, stream(offset, length));
}

static unsigned id_of(struct bytes packet)
{
    return packet.data[0] >> 4 == 4 ? word_at(packet, 4)
                                    : word_at(packet, 44) << 16 | word_at(packet, 46);
}

TEST(datagrams_are_fragmented_without_a_copy)
{
    static const size_t lengths[] = {1481, 3008, 65515};
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const size_t step = is_ipv6(family->us) ? 1448 : 1480;
        struct net_path path = path_to(family->peer);
        struct ip_fields ip_fields = {family->us, family->peer, .protocol = UDP};
        for (size_t i = 0; i < ARRAY_LENGTH(lengths); i++) {
            const unsigned previous_id = ip_fields.id;
            send_stream(&path, UDP, NET_MAY_FRAGMENT, lengths[i]);
            for (size_t offset = 0; offset < lengths[i]; offset += step) {
                const struct bytes sent = next_ip();
                const size_t length = MIN(step, lengths[i] - offset);
                ip_fields.id = offset == 0 ? id_of(sent) : ip_fields.id;
                assert_bytes(sent, fragment_packet(ip_fields, offset, offset + length < lengths[i],
                                                   stream(offset, length)));
            }
            assert_int_not_equal(ip_fields.id, previous_id);
            assert_int_equal(unread(), 0);
        }
    }
    const struct counters *counters = &rig.pool_fixture.runtime.counters;
    assert_int_equal(counters_total_copied(counters), counters->copied[COPY_SEND]);
}

TEST(datagram_that_fits_goes_whole_and_forbids_fragmenting)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const struct ip_fields ip_fields = {family->us, family->peer, UDP, .flags = 0x4000};
        struct net_path path = path_to(family->peer);
        send_stream(&path, UDP, NET_MAY_FRAGMENT, 1500 - family->header_size);
        assert_bytes(next_ip(), ip_packet(ip_fields, stream(0, 1500 - family->header_size)));
    }
}

TEST(ids_toward_one_host_say_nothing_of_those_toward_another)
{
    static const char *const pairs[][2] = {{PEER4, FAR4}, {PEER6, PEER6}};
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        unsigned ids[2];
        for (size_t k = 0; k < 2; k++) {
            struct net_path path = path_to(pairs[i][k]);
            send_stream(&path, UDP, NET_MAY_FRAGMENT, 2000);
            ids[k] = id_of(next_ip());
            skip_sent();
        }
        assert_in_range((ids[1] - ids[0]) & 0xffff, 16, 0xfff0);
    }
}

TEST(partial_checksum_is_finished_before_fragmenting)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const size_t skipped = is_ipv6(family->us) ? 48 : 20;
        const unsigned pseudo = pseudo_sum(family->us, family->peer, UDP, 2001);
        struct net_path path = path_to(family->peer);
        struct packet *packet = stream_packet(2001);
        packet->chain.head->data[6] = (uint8_t)(pseudo >> 8);
        packet->chain.head->data[7] = (uint8_t)pseudo;
        packet->checksum = CHECKSUM_PARTIAL;
        packet->checksum_offset = 6;
        net_output(rig.net, &path, UDP, NET_MAY_FRAGMENT, packet);
        const struct bytes first = tail(next_ip(), skipped);
        const struct bytes whole = join(first, tail(next_ip(), skipped));
        assert_int_equal(sum_of(whole.data, whole.length, pseudo), 0xffff);
        assert_int_equal(rig.last_sent.checksum, CHECKSUM_COMPLETE);
    }
}

TEST(largest_datagram_is_reassembled_in_any_order)
{
    struct prng prng = {3};
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        size_t order[125];
        for (size_t i = 0; i < ARRAY_LENGTH(order); i++) {
            const size_t other = prng_below(&prng, i + 1);
            order[i] = i;
            order[i] = order[other];
            order[other] = i;
        }
        rig.arrivals = 0;
        for (size_t i = 0; i < ARRAY_LENGTH(order); i++) {
            const size_t offset = order[i] * 528;
            assert_int_equal(rig.arrivals, 0);
            receive_ip(part_of(family, 5, offset, MIN(528, 65515 - offset), order[i] < 124));
        }
        assert_int_equal(rig.arrivals, 1);
        assert_stream_arrived(65515);
        assert_int_equal(rig.ip_info.protocol, UDP);
        assert_true(is_asleep());
    }
}

TEST(datagrams_are_kept_apart_and_duplicates_ignored)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const struct ip_fields stranger = {family->far, family->us, UDP, .id = 1};
        rig.arrivals = 0;
        receive_ip(part_of(family, 1, 0, 16, true));
        receive_ip(part_of(family, 1, 0, 16, true));
        receive_ip(part_of(family, 2, 16, 9, false));
        receive_ip(fragment_packet(stranger, 16, false, stream(0, 3)));
        assert_int_equal(rig.arrivals, 0);
        receive_ip(part_of(family, 1, 16, 5, false));
        assert_stream_arrived(21);
    }
    assert_int_equal(DROPS(FRAGMENT_DUPLICATE), 2);
}

TEST(overlap_drops_the_datagram)
{
    static const size_t overlaps[][2] = {{8, 16}, {24, 16}, {16, 8}, {8, 32}};
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        for (unsigned i = 0; i < ARRAY_LENGTH(overlaps); i++) {
            receive_ip(part_of(family, i, 16, 16, true));
            receive_ip(part_of(family, i, overlaps[i][0], overlaps[i][1], true));
            receive_ip(part_of(family, i, 0, 16, true));
            receive_ip(part_of(family, i, 32, 8, false));
        }
    }
    assert_int_equal(DROPS(FRAGMENT_OVERLAP), 16);
    assert_int_equal(rig.arrivals, 0);
}

TEST(disagreement_on_the_length_drops_the_datagram)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        receive_ip(part_of(family, 1, 16, 8, false));
        receive_ip(part_of(family, 1, 24, 8, true));
        receive_ip(part_of(family, 2, 24, 8, true));
        receive_ip(part_of(family, 2, 8, 8, false));
        receive_ip(part_of(family, 3, 24, 8, false));
        receive_ip(part_of(family, 3, 8, 8, false));
    }
    assert_int_equal(DROPS(BAD_FRAGMENT), 12);
    assert_true(is_asleep());
}

TEST(malformed_fragments_are_refused)
{
    const struct bytes bad[] = {
        part_of(&families[1], 1, 0, 12, true),
        part_of(&families[1], 1, 65528, 8, false),
        fragment_packet((struct ip_fields){PEER6, US6, .protocol = OPTIONS}, 0, true,
                        hex("0600 0104 00000000 0000000000000000")),
    };
    static const char *const problems[] = {"0400 0000 00000004", "0400 0000 0000002a",
                                           "0403 0000 00000000"};
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        receive_ip(bad[i]);
        assert_icmp(US6, PEER6, join(hex("%s", problems[i]), bad[i]));
    }
    receive_ip(part_of(&families[0], 1, 0, 12, true));
    receive_ip(part_of(&families[0], 1, 8, 0, true));
    receive_ip(part_of(&families[0], 1, 65512, 4, false));
    assert_int_equal(DROPS(BAD_FRAGMENT), 3);
    assert_true(is_asleep());
}

TEST(atomic_fragment_meets_no_other)
{
    receive_ip(part_of(&families[1], 1, 0, 16, true));
    receive_ip(part_of(&families[1], 1, 0, 11, false));
    assert_stream_arrived(11);
    receive_ip(part_of(&families[1], 1, 16, 4, false));
    assert_stream_arrived(20);
}

TEST(headers_after_the_fragment_header_come_from_the_first)
{
    const struct bytes options = hex("1100 0104 00000000");
    struct ip_fields ip_fields = {PEER6, US6, .protocol = OPTIONS};
    receive_ip(fragment_packet(ip_fields, 0, true, join(options, stream(0, 8))));
    ip_fields.protocol = HOP_BY_HOP;
    receive_ip(
        ip_packet(ip_fields, join(hex("2c00 0104 00000000 0600 0010 00000000"), stream(8, 5))));
    assert_stream_arrived(13);
    assert_int_equal(rig.ip_info.protocol, UDP);
}

TEST(congestion_mark_on_any_fragment_is_kept)
{
    for (uint8_t ecn = 0; ecn <= 2; ecn += 2) {
        struct ip_fields ip_fields = {PEER4, US4, UDP, .ecn = ecn};
        receive_ip(fragment_packet(ip_fields, 0, true, stream(0, 8)));
        ip_fields.ecn = ECN_CONGESTED;
        receive_ip(fragment_packet(ip_fields, 8, false, stream(8, 8)));
        assert_int_equal(rig.arrivals, ecn != 0);
    }
    assert_int_equal(rig.ip_info.ecn, ECN_CONGESTED);
}

TEST(refusal_quotes_the_whole_datagram)
{
    const struct ip_fields ip_fields = {PEER4, US4, UDP, .id = 9};
    rig.refuses = true;
    receive_ip(part_of(&families[0], 9, 0, 16, true));
    receive_ip(part_of(&families[0], 9, 16, 4, false));
    assert_icmp(US4, PEER4, join(hex("0303 0000 00000000"), ip_packet(ip_fields, stream(0, 20))));
}

TEST(time_out_is_reported_if_the_first_fragment_came)
{
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        const struct bytes first = part_of(family, 1, 0, 16, true);
        receive_ip(first);
        receive_ip(part_of(family, 2, 16, 16, true));
        advance(59 * SECOND);
        assert_int_equal(unread(), 0);
        advance(2 * SECOND);
        assert_icmp(family->us, family->peer,
                    join(hex("%s01 0000 00000000", is_ipv6(family->us) ? "03" : "0b"), first));
        answer_as(family->peer, PEER_MAC);
        assert_true(is_asleep());
    }
    assert_int_equal(DROPS(REASSEMBLY_TIMEOUT), 4);
}

TEST(leftover_is_gone_before_its_id_comes_round)
{
    receive_ip(part_of(&families[0], 0, 8, 4, false));
    for (unsigned id = 1; id <= REASSEMBLY_DISTANCE; id++) {
        assert_int_equal(DROPS(REASSEMBLY_TIMEOUT), 0);
        receive_ip(part_of(&families[0], id, 0, 8, true));
        receive_ip(part_of(&families[0], id, 8, 8, false));
    }
    receive_ip(part_of(&families[0], 0, 0, 8, true));
    assert_int_equal(rig.arrivals, REASSEMBLY_DISTANCE);
}

TEST(datagram_in_too_many_pieces_is_dropped)
{
    for (size_t i = 0; i <= REASSEMBLY_PIECES_MAX; i++)
        receive_ip(part_of(&families[0], 1, i * 8, 8, true));
    assert_int_equal(DROPS(REASSEMBLY_FULL), REASSEMBLY_PIECES_MAX + 1);
}

TEST(flood_stays_in_its_share_and_lets_datagrams_through)
{
    rig_start(8 * MIB, false);
    rig_configure();
    const size_t before = memory_used();
    for (unsigned id = 0; id < 2000; id++) {
        receive_ip(part_of(&families[id % 2], id, 8, 8, true));
        assert_in_range(memory_used() - before, 0, 512 * KIB);
        if (id % 100 == 40)
            receive_ip(part_of(&families[0], 9999, 0, 1480, true));
        if (id % 100 == 90)
            receive_ip(part_of(&families[0], 9999, 1480, 20, false));
    }
    assert_int_equal(rig.arrivals, 20);
    assert_in_range(DROPS(REASSEMBLY_FULL), 1700, 1900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(datagrams_are_fragmented_without_a_copy, rig_with_gateways),
        RIG_TEST(datagram_that_fits_goes_whole_and_forbids_fragmenting, rig_with_gateways),
        RIG_TEST(ids_toward_one_host_say_nothing_of_those_toward_another, rig_with_gateways),
        RIG_TEST(partial_checksum_is_finished_before_fragmenting, rig_with_gateways),
        RIG_TEST(largest_datagram_is_reassembled_in_any_order, rig_with_gateways),
        RIG_TEST(datagrams_are_kept_apart_and_duplicates_ignored, rig_with_gateways),
        RIG_TEST(overlap_drops_the_datagram, rig_with_gateways),
        RIG_TEST(disagreement_on_the_length_drops_the_datagram, rig_with_gateways),
        RIG_TEST(malformed_fragments_are_refused, rig_with_gateways),
        RIG_TEST(atomic_fragment_meets_no_other, rig_with_gateways),
        RIG_TEST(headers_after_the_fragment_header_come_from_the_first, rig_with_gateways),
        RIG_TEST(congestion_mark_on_any_fragment_is_kept, rig_with_gateways),
        RIG_TEST(refusal_quotes_the_whole_datagram, rig_with_gateways),
        RIG_TEST(time_out_is_reported_if_the_first_fragment_came, rig_with_gateways),
        RIG_TEST(leftover_is_gone_before_its_id_comes_round, rig_with_gateways),
        RIG_TEST(datagram_in_too_many_pieces_is_dropped, rig_with_gateways),
        RIG_TEST(flood_stays_in_its_share_and_lets_datagrams_through, NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
