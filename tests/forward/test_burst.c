/*
 * Tests forwarding of bursts. Ports 0 and 1 are routed, and 2 to 4 are a bridge with network 2.
 * Behind port N is a host with the link address 02:00:00:00:01:0N, which ends its IP addresses in N
 * + 2.
 */
#include <stdio.h>
#include <stdlib.h>

#include "forward/fdb.h"
#include "link/burst.h"
#include "switch_under_test.h"

#define TEST(name) static void name(void **state __attribute__((unused)))
#define PORTS 5
#define FIRST_BRIDGED 2
#define BURST 4

static struct link_driver reserving_driver;
static uint8_t *overwritten_at_reserve;

static size_t reserve_burst(struct link_queue *link, struct dma_segment *buffers, size_t count)
{
    struct fake_link *fake = CONTAINER_OF(link, struct fake_link, link);
    size_t reserved = 0;
    if (overwritten_at_reserve)
        memset(overwritten_at_reserve, 0xff, 14 + 20);
    for (; reserved < count && fake->room > 0; reserved++, fake->room--) {
        struct store *cluster = pool_cluster(link->pool, NULL, buffers[reserved].length);
        cluster->filled = buffers[reserved].length;
        buffers[reserved].data = cluster->base;
        packet_queue_push(&fake->sent,
                          packet_around(link->pool, cluster, cluster->base, cluster->filled));
    }
    return reserved;
}

static const char *address(bool v6, size_t port, size_t host)
{
    static char texts[8][32];
    static size_t turn;
    char *text = texts[turn++ % 8];
    snprintf(text, sizeof texts[0], v6 ? "fd00:%zu::%zu" : "10.0.%zu.%zu", MIN(port, FIRST_BRIDGED),
             host);
    return text;
}

static struct bytes router_mac(size_t port)
{
    return port < FIRST_BRIDGED ? hex("0200000000a%zu", port) : hex(BRIDGE_MAC);
}

static struct bytes host_mac(size_t port)
{
    return hex("0200000001%02zx", port);
}

static struct bytes frame_of(struct bytes to, struct bytes from, bool v6, struct bytes packet)
{
    return join(join(to, from), join(hex(v6 ? "86dd" : "0800"), packet));
}

static void introduce(size_t port)
{
    char option[24];
    snprintf(option, sizeof option, "01010200000001%02zx", port);
    dut_receive(port, arp_frame(ALL_MACS, 1, option + 4, address(false, port, port + 2), NO_MAC,
                                address(false, port, 1)));
    const struct bytes solicitation =
        nd_packet(address(true, port, port + 2), address(true, port, 1), "8700 0000 00000000",
                  address(true, port, 1), option);
    dut_receive(port, frame_of(router_mac(port), host_mac(port), true, solicitation));
}

static int start(void **state)
{
    (void)state;
    overwritten_at_reserve = NULL;
    dut_start(true, 0);
    for (size_t port = 0; port < PORTS; port++) {
        dut_add_port(port == 1 ? 1280 : 1500, FAKE_ALL_OFFLOADS, false);
        reserving_driver = *dut.ports[port].link.device->driver;
        reserving_driver.reserve_burst = reserve_burst;
        dut.ports[port].link.device->driver = &reserving_driver;
        if (port >= FIRST_BRIDGED)
            assert_int_equal(stack_bridge_join(dut.bridge, dut.links[port]), 0);
    }
    for (size_t port = 0; port <= FIRST_BRIDGED; port++) {
        struct sheaf_link *link = port < FIRST_BRIDGED ? dut.links[port] : dut.bridge;
        dut_add_address(link, address(false, port, 1), 24);
        dut_add_address(link, address(true, port, 1), 64);
    }
    dut_advance(20 * SECOND);
    for (size_t port = 0; port < PORTS; port++)
        introduce(port);
    dut_discard();
    return 0;
}

static struct bytes packet_between(bool v6, size_t from, size_t to, uint8_t hops, size_t length)
{
    const struct ip_fields ip_fields = {address(v6, from, from + 2), address(v6, to, to + 2), 253,
                                        .hop_limit = hops};
    return ip_packet(ip_fields, stream(length, length));
}

static struct bytes to_route(bool v6, size_t from, size_t to, size_t length)
{
    return frame_of(router_mac(from), host_mac(from), v6, packet_between(v6, from, to, 9, length));
}

static struct bytes routed(bool v6, size_t from, size_t to, size_t length)
{
    return frame_of(host_mac(to), router_mac(to), v6, packet_between(v6, from, to, 8, length));
}

/* As a driver does. Each frame lies alone on the heap, where a sanitizer sees a read past it. */
static size_t deliver(size_t port, const struct bytes *frames, size_t count, bool as_burst)
{
    struct dma_segment burst[BURST];
    for (size_t i = 0; i < count; i++) {
        burst[i] = (struct dma_segment){malloc(frames[i].length), frames[i].length};
        memcpy(burst[i].data, frames[i].data, frames[i].length);
    }
    const size_t taken = as_burst ? link_deliver_burst(&dut.ports[port].link, burst, count) : 0;
    for (size_t i = 0; i < count; i++) {
        free(burst[i].data);
        if (i >= taken)
            dut_queue(port, frames[i], (struct packet){0}, true);
    }
    dut_advance(0);
    return taken;
}

static size_t offer(size_t port, struct bytes frame)
{
    return deliver(port, &frame, 1, true);
}

TEST(a_known_next_hop_costs_one_copy)
{
    for (int v6 = 0; v6 < 2; v6++) {
        assert_int_equal(offer(0, to_route(v6, 0, 3, 30)), 1);
        assert_bytes(dut_take(3), routed(v6, 0, 3, 30));
        const uint64_t copied = DUT_COPIED();
        assert_int_equal(offer(0, join(to_route(v6, 0, 3, 3), hex("000000"))), 1);
        assert_bytes(dut_take(3), routed(v6, 0, 3, 3));
        assert_int_equal(DUT_COPIED() - copied, 3);
    }
    assert_int_equal(DUT_COUNT(PACKETS_ROUTED), 4);
    assert_int_equal(DUT_COUNT(FRAMES_EXPRESS), 4);
}

TEST(a_frame_of_any_short_length_leaves_whole)
{
    for (size_t length = 0; length < 100; length++) {
        for (int v6 = 0; v6 < 2; v6++) {
            assert_int_equal(offer(0, to_route(v6, 0, 3, length)), 1);
            assert_bytes(dut_take(3), routed(v6, 0, 3, length));
        }
        const struct bytes frame = frame_of(host_mac(3), host_mac(2), false, stream(1, length + 2));
        assert_int_equal(offer(2, frame), 1);
        assert_bytes(dut_take(3), frame);
    }
}

TEST(a_burst_renews_a_next_hop_while_its_neighbour_is_known)
{
    for (int v6 = 0; v6 < 2; v6++) {
        for (int round = 0; round < 2; round++) {
            assert_int_equal(offer(0, to_route(v6, 0, 1, 30)), 1);
            assert_bytes(dut_take(1), routed(v6, 0, 1, 30));
            dut_advance(10 * MILLISECOND);
        }
        /* The second finds a neighbour that has been solicited, and has not answered. */
        for (int round = 0; round < 2; round++)
            assert_int_equal(offer(0, to_route(v6, 0, PORTS, 30)), 0);
    }
}

TEST(the_header_that_leaves_is_the_one_that_was_checked)
{
    struct bytes frame = to_route(false, 0, 1, 30);
    overwritten_at_reserve = frame.data;
    const struct dma_segment burst = {frame.data, frame.length};
    assert_int_equal(link_deliver_burst(&dut.ports[0].link, &burst, 1), 1);
    assert_int_equal(frame.data[0], 0xff);
    assert_bytes(dut_take(1), routed(false, 0, 1, 30));
}

TEST(a_stalled_port_keeps_its_order_and_holds_up_no_other)
{
    struct bytes frames[BURST];
    for (size_t i = 0; i < BURST; i++)
        frames[i] = frame_of(host_mac(i == 2 ? 4 : 3), host_mac(2), false, stream(i, 50));
    dut.ports[3].room = 1;
    assert_int_equal(deliver(2, frames, 3, true), 1);
    assert_bytes(dut_take(4), frames[2]);
    assert_int_equal(offer(2, frames[2]), 1);
    dut.ports[3].room = SIZE_MAX;
    assert_int_equal(offer(2, frames[3]), 1);
    assert_bytes(dut_take(3), frames[0]);
    assert_bytes(dut_take(3), frames[1]);
    assert_bytes(dut_take(3), frames[3]);
}

TEST(it_keeps_its_senders_known)
{
    const struct bytes frame = frame_of(host_mac(3), host_mac(2), false, stream(0, 50));
    dut_advance(FDB_AGEING_TIME - 1);
    assert_int_equal(offer(2, frame), 1);
    dut_advance(1);
    assert_int_equal(offer(2, frame), 0);
    assert_int_equal(offer(3, frame_of(host_mac(2), host_mac(3), false, stream(0, 50))), 0);
    assert_int_equal(offer(3, frame_of(host_mac(2), host_mac(3), false, stream(0, 50))), 1);
}

static size_t below(uint64_t *seed, size_t limit)
{
    *seed = *seed * UINT64_C(6364136223846793005) + 1;
    return (size_t)(*seed >> 33) % limit;
}

/* One in four is damaged, and half of those in IPv4 get a right checksum again. */
static struct bytes random_frame(uint64_t *seed, size_t from)
{
    static const size_t lengths[] = {0, 26, 200, 1240, 1241, 1260, 1261, 1460, 1481};
    static const uint8_t values[] = {0, 1, 2, 19, 0x46, 0x60, 127, 0x81, 224, 0xfe, 0xff};
    const bool v6 = below(seed, 2);
    const size_t to = below(seed, PORTS);
    struct bytes frame = to_route(v6, from, to, lengths[below(seed, ARRAY_LENGTH(lengths))]);
    if (below(seed, from < FIRST_BRIDGED ? 16 : 2) == 0)
        memcpy(frame.data, host_mac(to).data, 6);
    if (below(seed, 16) == 0) {
        frame = join(frame, stream(0, 64)); /* what a longer length takes in */
        frame.length = 14 + below(seed, 50);
    }
    if (below(seed, 4) != 0)
        return frame;
    const size_t place = below(seed, v6 ? 54 : 34);
    frame.data[place] = values[below(seed, sizeof values)];
    if (!v6 && below(seed, 2)) {
        store16(frame.data + 24, 0);
        store16(frame.data + 24, (uint16_t)~sum_of(frame.data + 14, 20, 0));
    }
    return frame;
}

struct history {
    uint64_t hashes[PORTS];
    uint64_t dropped[ARRAY_LENGTH(dut.stack->runtime.counters.dropped)];
    uint64_t events[3];
};

static size_t run_random_traffic(struct history *history, bool as_bursts)
{
    uint64_t seed = 1;
    size_t taken = 0;
    start(NULL);
    for (size_t round = 0; round < 4000; round++) {
        struct bytes frames[BURST];
        const size_t from = below(&seed, PORTS);
        for (size_t i = 0; i < BURST; i++)
            frames[i] = random_frame(&seed, from);
        taken += deliver(from, frames, BURST, as_bursts);
        dut_advance(10 * MICROSECOND);
        for (size_t port = 0; port < PORTS; port++) {
            /* The order within a batch is not compared, only the sum of its frames. */
            while (dut.ports[port].sent.head) {
                const struct bytes frame = dut_take(port);
                history->hashes[port] += frame.length + sum_of(frame.data, frame.length, 0);
            }
            history->hashes[port] *= 31;
        }
    }
    memcpy(history->dropped, dut.stack->runtime.counters.dropped, sizeof history->dropped);
    history->events[0] = DUT_COUNT(FRAMES_RECEIVED);
    history->events[1] = DUT_COUNT(FRAME_BYTES_SENT);
    history->events[2] = DUT_COUNT(PACKETS_ROUTED);
    dut_finish(NULL);
    return taken;
}

TEST(bursts_and_packets_get_the_same_verdicts)
{
    struct history as_packets = {0};
    struct history as_bursts = {0};
    run_random_traffic(&as_packets, false);
    assert_true(run_random_traffic(&as_bursts, true) > 1000);
    assert_memory_equal(&as_packets, &as_bursts, sizeof as_bursts);
}

#define BURST_TEST(test) cmocka_unit_test_setup_teardown(test, start, dut_finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BURST_TEST(a_known_next_hop_costs_one_copy),
        BURST_TEST(a_frame_of_any_short_length_leaves_whole),
        BURST_TEST(a_burst_renews_a_next_hop_while_its_neighbour_is_known),
        BURST_TEST(the_header_that_leaves_is_the_one_that_was_checked),
        BURST_TEST(a_stalled_port_keeps_its_order_and_holds_up_no_other),
        BURST_TEST(it_keeps_its_senders_known),
        cmocka_unit_test(bursts_and_packets_get_the_same_verdicts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
