/* Tests the whole network layer with failing allocations and damaged input. */
#include "base/prng.h"
#include "rig.h"

#define SAMPLES 12

/* Returns one packet for each path through the layer. */
static struct bytes sample(unsigned number)
{
    const struct family *family = &families[number % 2];
    const bool is_six = is_ipv6(family->us);
    const struct ip_fields ip_fields = {family->peer, family->us, UDP, .options = "0101 0100"};
    const struct ip_fields ours = {family->us, family->far, .protocol = TCP};
    const struct bytes advertisement =
        hex("8600 0000 4000 0708 00000000 00000000 0101" PEER_MAC "0501 0000 00000578"
            "0304 40c0 00000100 00000100 00000000 fd000000 00000000 00000000 00000000");
    switch (number / 2) {
    case 0:
        return fragment_packet(ip_fields, 0, true, stream(0, 24));
    case 1:
        return fragment_packet(ip_fields, 24, false, stream(24, 9));
    case 2:
        return icmp_packet(ip_fields,
                           join(hex("%s00 0000 00000000", is_six ? "80" : "08"), stream(0, 1600)));
    case 3:
        return icmp_packet(ip_fields, join(hex("%s 0000 00000578", is_six ? "0200" : "0304"),
                                           ip_packet(ours, stream(0, 8))));
    case 4:
        return is_six ? nd_packet(PEER6, US6, SOLICIT, US6, "0101" PEER_MAC)
                      : ip_packet((struct ip_fields){PEER6, US6, .protocol = HOP_BY_HOP},
                                  hex("2b00 0502 0000 0100 3c00 0000 00000000 1100 0104 00000000"));
    default:
        return is_six
                   ? icmp_packet((struct ip_fields){ROUTER6, US6, .hop_limit = 255}, advertisement)
                   : ip_packet(ip_fields, stream(0, 30));
    }
}

static void do_everything(void)
{
    rig.refuses = true;
    for (const struct family *family = families; family < FAMILIES_END; family++) {
        struct net_path path = path_to(family->peer);
        send_stream(&path, UDP, NET_MAY_FRAGMENT, 4000);
        net_path_lower_mtu(rig.net, &path, 1300);
        assert_int_equal(path.mtu, 1300);
    }
    answer_as(PEER4, PEER_MAC);
    for (unsigned number = 0; number < SAMPLES; number++)
        receive_ip(sample(number));
    rig_link_up(&rig.link, rig.interface, 1500);
    advance(3 * SECOND);
}

static void any_allocation_may_fail(void **state)
{
    bool did_fail = true;
    for (uint64_t allowed = 0; did_fail; allowed++) {
        rig_configured(state);
        struct test_heap *heap = &rig.pool_fixture.heap;
        heap->fail_from = heap->allocations + 1 + allowed;
        do_everything();
        did_fail = heap->allocations >= heap->fail_from;
        assert_true(did_fail || (allowed > 100 && DROPS(NO_MEMORY) == 0));
        heap->fail_from = 0;
        advance(20 * SECOND);
        receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, PEER4, NO_MAC, US4));
        assert_goes_to(PEER4, PEER_MAC);
        rig_finish(state);
    }
}

TEST(set_up_without_memory_fails_cleanly)
{
    const struct ip_address address = ip(US4);
    const struct ip_address gateway = ip(PEER4);
    struct test_heap *heap = &rig.pool_fixture.heap;
    int error = -ENOMEM;
    for (uint64_t allowed = 0; error != 0; allowed++) {
        const size_t before = memory_used();
        struct interface *interface = NULL;
        heap->fail_from = heap->allocations + 1 + allowed;
        struct net *net = net_new(&rig.pool_fixture.pool);
        error = net ? interface_new(net, &rig.link, &interface) : -ENOMEM;
        if (error == 0) {
            error = interface_add_address(interface, &address, 24);
            assert_int_equal(net_has_address(net, &address), error == 0);
            error = error ? error : interface_set_gateway(interface, &gateway);
            interface_free(interface);
        }
        net_free(net);
        assert_true(error == -ENOMEM || (error == 0 && allowed > 5));
        assert_int_equal(memory_used(), before);
    }
}

/* Corrects the checksum, which would otherwise stop most damage at once. */
static void fix_checksum(struct bytes *packet)
{
    const bool is_six = packet->data[0] >> 4 == 6;
    if (is_six && packet->data[6] != ICMP6)
        return;
    uint8_t *field = packet->data + (is_six ? 42 : 10);
    field[0] = field[1] = 0;
    const unsigned sum =
        is_six ? sum_of(packet->data + 8, packet->length - 8, (unsigned)packet->length - 40 + ICMP6)
               : sum_of(packet->data, (size_t)(packet->data[0] & 0xf) * 4, 0);
    field[0] = (uint8_t)(~sum >> 8);
    field[1] = (uint8_t)~sum;
}

TEST(damaged_packets_leave_it_working)
{
    static struct bytes samples[SAMPLES];
    struct prng prng = {11};
    for (unsigned number = 0; number < SAMPLES; number++)
        samples[number] = sample(number);
    rig.refuses = true;
    for (unsigned trial = 0; trial < 30000; trial++) {
        struct bytes packet = samples[prng_below(&prng, SAMPLES)];
        for (uint64_t left = 1 + prng_below(&prng, 3); left > 0; left--)
            packet.data[prng_below(&prng, MIN(packet.length, 104))] ^=
                (uint8_t)(1U << prng_below(&prng, 8));
        fix_checksum(&packet);
        receive_ip(packet);
        advance(10 * MILLISECOND);
    }
    assert_true(rig.arrivals > 0 && rig.errors > 0 && DROPS(BAD_ICMP) > 0);
    receive_frame(arp_frame(ALL_MACS, 1, PEER_MAC, PEER4, NO_MAC, US4));
    assert_goes_to(PEER4, PEER_MAC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_may_fail),
        RIG_TEST(set_up_without_memory_fails_cleanly, rig_link_is_down),
        RIG_TEST(damaged_packets_leave_it_working, rig_with_gateways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
