#include "switch_under_test.h"

#include <stdlib.h>

#include "buf/region.h"

#define REGION_SIZE (16 * MIB)
#define HEADROOM 64

struct dut dut;

static uint64_t read_clock(void *context)
{
    (void)context;
    return dut.now;
}

void dut_start(bool routes, size_t memory_limit)
{
    memset(&dut, 0, sizeof dut);
    dut.now = SECOND;
    const struct sheaf_stack_options options = {
        .size = sizeof options,
        .clock = read_clock,
        .allocate = test_heap_allocate,
        .release = test_heap_release,
        .context = &dut.heap,
        .memory_limit = memory_limit,
        .flags = SHEAF_STACK_SELF_CHECK,
    };
    const struct mac_address mac = {{2, 0, 0, 0, 0, 0xbb}};
    assert_int_equal(sheaf_stack_new(&options, &dut.stack), 0);
    assert_int_equal(stack_start_switching(dut.stack, routes), 0);
    assert_int_equal(stack_add_bridge(dut.stack, &mac, &dut.bridge), 0);
}

int dut_finish(void **state)
{
    (void)state;
    assert_null(sheaf_stack_fault(dut.stack));
    for (size_t port = 0; port < dut.port_count; port++) {
        if (dut.ports[port].link.region)
            region_put(dut.ports[port].link.region);
    }
    sheaf_stack_free(dut.stack);
    assert_int_equal(dut.heap.objects, 0);
    assert_int_equal(dut.external.released, dut.external.lent);
    return 0;
}

size_t dut_add_port(uint32_t mtu, unsigned offloads, bool bare_ip)
{
    const size_t port = dut.port_count++;
    struct link_queue *link = &dut.ports[port].link;
    fake_link_init(&dut.ports[port], stack_pool(dut.stack), mtu, offloads);
    link->device->mac = (struct mac_address){{2, 0, 0, 0, 0, (uint8_t)(0xa0 + port)}};
    link->device->bare_ip = bare_ip;
    assert_int_equal(stack_attach(dut.stack, link, &dut.links[port]), 0);
    return port;
}

static void free_region(void *base, size_t size)
{
    (void)size;
    free(base);
}

void dut_give_region(size_t port)
{
    uint8_t *base = aligned_alloc(REGION_PAGE, REGION_SIZE);
    dut.ports[port].link.region = region_new(stack_pool(dut.stack), base, REGION_SIZE, free_region);
    assert_non_null(dut.ports[port].link.region);
}

void dut_set_mtu(size_t port, uint32_t mtu)
{
    struct link_capabilities caps = dut.ports[port].link.device->caps;
    caps.mtu = mtu;
    link_set_up(dut.ports[port].link.device, &caps);
    dut_advance(0);
}

void dut_add_address(struct sheaf_link *link, const char *address, unsigned length)
{
    struct sheaf_address parsed;
    memcpy(parsed.bytes, ip(address).bytes, sizeof parsed.bytes);
    assert_int_equal(sheaf_link_add_address(link, &parsed, length), 0);
}

int dut_add_route(const char *prefix, unsigned length, const char *gateway)
{
    const struct ip_address addresses[] = {ip(prefix), ip(gateway)};
    return stack_add_route(dut.stack, NULL, &addresses[0], length, &addresses[1]);
}

void dut_advance(uint64_t duration)
{
    const uint64_t end = dut.now + duration;
    for (;;) {
        while (sheaf_stack_poll(dut.stack) > 0)
            continue;
        if (dut.now == end)
            return;
        const uint64_t deadline = sheaf_stack_deadline(dut.stack);
        dut.now = MIN(end, MAX(deadline, dut.now + 1));
    }
}

void dut_queue(size_t port, struct bytes frame, struct packet metadata, bool is_borrowed)
{
    struct pool *pool = stack_pool(dut.stack);
    struct packet *packet = packet_new(pool);
    assert_non_null(packet);
    *packet = metadata;
    if (is_borrowed) {
        assert_true(external_memory_attach(&dut.external, pool, &packet->chain, STORE_PEER,
                                           frame.data, frame.length));
    } else {
        struct store *cluster = pool_cluster(pool, NULL, HEADROOM + frame.length);
        assert_non_null(cluster);
        uint8_t *data = memcpy(cluster->base + HEADROOM, frame.data, frame.length);
        assert_true(chain_attach(pool, &packet->chain, cluster, data, frame.length));
        store_put(cluster);
    }
    packet_queue_push(&dut.ports[port].arriving, packet);
}

void dut_receive(size_t port, struct bytes frame)
{
    dut_queue(port, frame, (struct packet){0}, true);
    dut_advance(0);
}

struct bytes dut_take(size_t port)
{
    struct packet *packet = packet_queue_pop(&dut.ports[port].sent);
    assert_non_null(packet);
    struct bytes frame = {.length = packet->chain.length};
    assert_true(frame.length <= sizeof frame.data);
    assert_true(chain_peek(&packet->chain, 0, frame.data, frame.length));
    dut.taken = *packet;
    dut.taken_buffers = 0;
    for (const struct buf *buf = packet->chain.head; buf; buf = buf->next)
        dut.taken_buffers++;
    packet_free(stack_pool(dut.stack), packet);
    return frame;
}

size_t dut_discard(void)
{
    size_t count = 0;
    for (size_t port = 0; port < dut.port_count; port++)
        count += fake_link_discard(&dut.ports[port]);
    return count;
}

struct bytes dut_gso_packet(struct ip_fields ip_fields, size_t length)
{
    const unsigned seed = pseudo_sum(ip_fields.from, ip_fields.to, TCP, 20 + length);
    ip_fields.protocol = TCP;
    return ip_packet(ip_fields, join(hex("0001 0002 00000000 00000001 5010 ffff %04x 0000", seed),
                                     stream(0, length)));
}
