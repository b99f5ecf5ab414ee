#include "link/link_fixture.h"

#define FIRST_SEQUENCE 0xfffff000U /* so that it wraps */
#define OPTIONS_SIZE 8

struct layout {
    size_t ip;
    size_t transport;
    size_t field;
    size_t payload;
};

static struct layout layout_of(const struct shape *shape)
{
    struct layout layout = {0};
    if (!shape->bare_ip)
        layout.ip = shape->vlan ? 18 : 14;
    layout.transport = layout.ip + (shape->ipv6 ? 40 : 20) + (shape->ip_options ? OPTIONS_SIZE : 0);
    layout.field = layout.transport + (shape->udp ? 6 : 16);
    layout.payload = layout.transport + (shape->udp ? 8 : 32);
    return layout;
}

void fixture_start(struct fixture *fixture, struct shape shape, unsigned offloads)
{
    *fixture = (struct fixture){.shape = shape, .kind = STORE_CALLER, .flags = TCP_ACK};
    pool_fixture_init(&fixture->pool_fixture);
    fixture->pool = &fixture->pool_fixture.pool;
    fixture->counters = &fixture->pool_fixture.runtime.counters;
    fixture->link = &fixture->fake.link;
    fake_link_init(&fixture->fake, fixture->pool, LINK_MTU_DEFAULT, offloads);
    fixture->link->device->bare_ip = shape.bare_ip;
}

void fixture_finish(struct fixture *fixture)
{
    link_destroy(fixture->link);
    assert_int_equal(fixture->pool_fixture.runtime.timers.next, NEVER);
    assert_int_equal(fixture->external.released, fixture->external.lent);
    pool_fixture_finish(&fixture->pool_fixture);
}

static uint8_t stream_byte(size_t offset)
{
    return (uint8_t)((uint32_t)offset * 2654435761U >> 24);
}

static uint16_t add_bytes(uint64_t sum, const uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        sum += i % 2 ? bytes[i] : (uint64_t)bytes[i] << 8;
    return (uint16_t)(sum ? (sum - 1) % 0xffff + 1 : 0);
}

static uint8_t protocol_of(const struct shape *shape)
{
    return shape->udp ? PROTOCOL_UDP : PROTOCOL_TCP;
}

static uint16_t seed_of(const struct shape *shape, const uint8_t *frame, size_t size)
{
    const struct layout layout = layout_of(shape);
    return add_bytes(protocol_of(shape) + size - layout.transport,
                     frame + layout.ip + (shape->ipv6 ? 8 : 12), shape->ipv6 ? 32 : 8);
}

static void write_ip(const struct shape *shape, uint8_t *ip, size_t header_size, size_t size)
{
    if (shape->ipv6) {
        ip[0] = 0x60;
        store16(ip + 4, size - 40 > UINT16_MAX ? 0 : (uint16_t)(size - 40));
        ip[6] = shape->ip_options ? 60 : protocol_of(shape);
        store32(ip + 8, 0x20010db8);
        store32(ip + 24, 0x20010db8);
        ip[39] = 2;
        if (shape->ip_options)
            ip[40] = protocol_of(shape);
        return;
    }
    ip[0] = (uint8_t)(0x40 | header_size / 4);
    store16(ip + 2, size > UINT16_MAX ? 0 : (uint16_t)size);
    store16(ip + 4, FIXTURE_FIRST_ID);
    ip[6] = 0x40;
    ip[9] = protocol_of(shape);
    store32(ip + 12, 0xc0000201);
    store32(ip + 16, 0xc0000202);
    store16(ip + 10, (uint16_t)~add_bytes(0, ip, header_size));
}

struct packet *fixture_frame(struct fixture *fixture, uint32_t offset, size_t length,
                             uint16_t segment_size)
{
    static uint8_t frame[LINK_BIG_FRAME_MAX];
    const struct shape *shape = &fixture->shape;
    const struct layout layout = layout_of(shape);
    const size_t size = layout.payload + length;
    uint8_t *transport = frame + layout.transport;
    memset(frame, 0, layout.payload);
    if (!shape->bare_ip) {
        store16(frame + 12, 0x8100);
        store16(frame + layout.ip - 2, shape->ipv6 ? 0x86dd : 0x0800);
    }
    write_ip(shape, frame + layout.ip, layout.transport - layout.ip, size - layout.ip);
    if (shape->udp) {
        store32(transport, offset); /* in place of the ports */
        store16(transport + 4, (uint16_t)(size - layout.transport));
    } else {
        store32(transport + 4, FIRST_SEQUENCE + offset);
        transport[12] = 0x80;
        transport[13] = fixture->flags;
    }
    store16(frame + layout.field, seed_of(shape, frame, size));
    for (size_t i = 0; i < length; i++)
        frame[layout.payload + i] = stream_byte(offset + i);

    /* Two buffers that meet at an odd offset. */
    const size_t first = MIN(size, layout.payload + 2001);
    struct packet *packet = packet_new(fixture->pool);
    assert_true(external_memory_attach(&fixture->external, fixture->pool, &packet->chain,
                                       fixture->kind, frame, first));
    if (size > first)
        assert_true(external_memory_attach(&fixture->external, fixture->pool, &packet->chain,
                                           fixture->kind, frame + first, size - first));
    packet->checksum = CHECKSUM_PARTIAL;
    packet->is_ipv6 = shape->ipv6;
    packet->checksum_start = (uint16_t)layout.transport;
    packet->checksum_offset = (uint16_t)(layout.field - layout.transport);
    packet->segment_size = segment_size;
    return packet;
}

void fixture_send(struct fixture *fixture, uint32_t offset, size_t length, uint16_t segment_size)
{
    link_send(fixture->link, fixture_frame(fixture, offset, length, segment_size));
}

static void check_headers(const struct shape *shape, const struct packet *packet,
                          const uint8_t *frame)
{
    const struct layout layout = layout_of(shape);
    const size_t size = packet->chain.length;
    const uint8_t *ip = frame + layout.ip;
    const uint16_t seed = seed_of(shape, frame, size);
    if (shape->ipv6) {
        assert_int_equal(load16(ip + 4), size - layout.ip - 40);
    } else {
        assert_int_equal(load16(ip + 2), size - layout.ip);
        assert_int_equal(add_bytes(0, ip, layout.transport - layout.ip), 0xffff);
    }
    if (packet->checksum == CHECKSUM_PARTIAL) {
        assert_int_equal(packet->is_ipv6, shape->ipv6);
        assert_int_equal(packet->checksum_start, layout.transport);
        assert_int_equal(packet->checksum_offset, layout.field - layout.transport);
        assert_int_equal(load16(frame + layout.field), seed);
    } else {
        assert_int_equal(add_bytes(seed, frame + layout.transport, size - layout.transport),
                         0xffff);
        assert_int_not_equal(load16(frame + layout.field), shape->udp ? 0 : 0xffff);
    }
}

struct reading fixture_take(struct fixture *fixture)
{
    static uint8_t frame[LINK_FRAME_MAX];
    const struct layout layout = layout_of(&fixture->shape);
    const uint8_t *transport = frame + layout.transport;
    struct packet *packet = packet_queue_pop(&fixture->fake.sent);
    assert_non_null(packet);
    assert_true(chain_peek(&packet->chain, 0, frame, packet->chain.length));
    check_headers(&fixture->shape, packet, frame);
    const struct reading reading = {
        .offset = fixture->shape.udp ? load32(transport) : load32(transport + 4) - FIRST_SEQUENCE,
        .length = packet->chain.length - layout.payload,
        .flags = transport[13],
        .id = load16(frame + layout.ip + 4),
        .segment_size = packet->segment_size,
        .partial = packet->checksum == CHECKSUM_PARTIAL,
    };
    size_t wrong = 0;
    for (size_t i = 0; i < reading.length; i++)
        wrong += frame[layout.payload + i] != stream_byte(reading.offset + i);
    assert_int_equal(wrong, 0);
    packet_free(fixture->pool, packet);
    return reading;
}
