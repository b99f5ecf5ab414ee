/* Injects frames into the stack of a scripted test, and checks the frames that it sends. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/packet_script.h"

static size_t ip_size(void)
{
    return script.setup.ipv6 ? 40 : 20;
}

static size_t addresses_size(void)
{
    return script.setup.ipv6 ? 32 : 8;
}

static uint8_t protocol_of(const uint8_t *packet)
{
    return packet[script.setup.ipv6 ? 6 : 9];
}

static uint16_t pseudo_sum(const uint8_t *packet, size_t length)
{
    const uint8_t protocol = protocol_of(packet);
    if (protocol == IPPROTO_ICMP)
        return 0;
    return internet_sum(packet + ip_size() - addresses_size(), addresses_size(), protocol + length);
}

static void put_ip(uint8_t *packet, bool from_peer, uint8_t protocol, uint8_t ecn, size_t length)
{
    const size_t size = addresses_size() / 2;
    uint8_t *source = packet + ip_size() - 2 * size;
    memset(packet, 0, ip_size());
    memcpy(from_peer ? source : source + size, script.peer.address.bytes + 16 - size, size);
    memcpy(from_peer ? source + size : source, script.local.address.bytes + 16 - size, size);
    if (script.setup.ipv6) {
        store_be(packet, 2, 0x6000U | (unsigned)ecn << 4);
        store_be(packet + 4, 4, length << 16 | (size_t)protocol << 8 | 64);
    } else {
        store_be(packet, 4, 0x45000000U | (size_t)ecn << 16 | (20 + length));
        store_be(packet + 6, 4, 0x40004000U | protocol);
        store_be(packet + 10, 2, 0xffffU ^ internet_sum(packet, 20, 0));
    }
}

/* What the stack announces to groups, and fragments, are for the tests of IP. */
void script_capture(const uint8_t *packet, size_t length, bool partial_checksum)
{
    const bool ipv6 = script.setup.ipv6;
    if (packet[0] >> 4 != (ipv6 ? 6 : 4) || packet[ipv6 ? 24 : 16] >= 224 ||
        (ipv6 ? packet[6] == IPPROTO_FRAGMENT : (load_be(packet + 6, 2) & 0x3fff) != 0))
        return;
    const uint8_t *transport = packet + ip_size();
    const uint16_t pseudo = pseudo_sum(packet, length - ip_size());
    if (partial_checksum)
        assert_int_equal(load_be(transport + (protocol_of(packet) == SHEAF_TCP ? 16 : 6), 2),
                         pseudo);
    else
        assert_int_equal(internet_sum(transport, length - ip_size(), pseudo), 0xffff);
    assert_int_equal(load_be(packet + (ipv6 ? 4 : 2), 2), ipv6 ? length - 40 : length);
    assert_true(script.frames_sent - script.frames_seen < SCRIPT_FRAMES);
    uint8_t *bytes = malloc(length);
    assert_non_null(bytes);
    script.frames[script.frames_sent++ % SCRIPT_FRAMES] =
        (struct script_frame){memcpy(bytes, packet, length), length, script.now};
}

void script_collect(void)
{
    static uint8_t bytes[LINK_FRAME_MAX];
    while (script.fake.sent.head) {
        struct packet *packet = packet_queue_pop(&script.fake.sent);
        assert_true(chain_peek(&packet->chain, 0, bytes, packet->chain.length));
        script_capture(bytes, packet->chain.length, packet->checksum == CHECKSUM_PARTIAL);
        if (script.holding)
            packet_queue_push(&script.held, packet);
        else
            packet_free(script.fake.link.pool, packet);
    }
}

static void deliver_borrowed(const uint8_t *bytes, size_t length)
{
    struct pool *pool = script.fake.link.pool;
    struct packet *packet = packet_new(pool);
    assert_non_null(packet);
    assert_true(
        external_memory_attach(&script.external, pool, &packet->chain, STORE_PEER, bytes, length));
    packet_queue_push(&script.fake.arriving, packet);
}

void queue_packet(uint8_t protocol, uint8_t ecn, const uint8_t *bytes, size_t length, size_t sum_at)
{
    static uint8_t packet[LINK_FRAME_MAX];
    uint8_t *transport = packet + ip_size();
    put_ip(packet, true, protocol, ecn, length);
    memcpy(transport, bytes, length);
    if (sum_at)
        store_be(transport + sum_at, 2,
                 0xffffU ^ internet_sum(transport, length, pseudo_sum(packet, length)));
    const struct sheaf_span span = {packet, ip_size() + length};
    if (script.setup.borrowed_frames) {
        deliver_borrowed(packet, span.length);
        return;
    }
    assert_int_equal(
        sheaf_link_input(script.link, &(struct sheaf_frame){.spans = &span, .span_count = 1}, 1),
        1);
    memset(packet, 0, span.length);
}

/* The stream's bytes from a sequence number on. A SYN takes number 0. */
static const uint8_t *payload_of(const struct segment_text *segment)
{
    return script_stream +
           (segment->start - !(segment->flags & SEGMENT_SYN)) % (SCRIPT_STREAM_SIZE - 64 * KIB);
}

static void shift(struct segment_text *segment, uint32_t own, uint32_t other)
{
    segment->start += own;
    segment->ack += segment->flags & SEGMENT_ACK ? other : 0;
    for (size_t i = 0; i < 2 * (size_t)segment->sack_count; i++)
        segment->sacks[i / 2][i % 2] += other;
}

void queue_segment(const char *format, ...)
{
    static uint8_t bytes[LINK_FRAME_MAX];
    char text[SEGMENT_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct segment_text segment = segment_text_parse(text);
    const uint8_t *payload = payload_of(&segment);
    if (segment.window >= 0)
        script.peer_window = segment.window;
    segment.window = script.peer_window;
    segment.echo += segment.flags & SEGMENT_ACK ? script.timestamp_offset : 0;
    shift(&segment, script.peer_initial, script.initial);
    store_be(bytes, 2, script.peer.port);
    store_be(bytes + 2, 2, script.local.port);
    const size_t size = segment_text_encode(&segment, bytes);
    memcpy(bytes + size, payload, segment.length);
    queue_packet(SHEAF_TCP, segment.ecn, bytes, size + segment.length, 16);
}

void inject_icmp(uint8_t type, uint8_t code, uint32_t mtu, uint8_t protocol, uint32_t number)
{
    uint8_t bytes[56] = {type, code};
    uint8_t *quoted = bytes + 8 + ip_size();
    store_be(bytes + 4, 4, mtu);
    put_ip(bytes + 8, false, protocol, 0, LINK_MTU_DEFAULT - ip_size());
    store_be(quoted, 2, script.local.port);
    store_be(quoted + 2, 2, script.peer.port);
    store_be(quoted + 4, 4, script.initial + number);
    queue_packet(script.setup.ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP, 0, bytes, 16 + ip_size(), 2);
    pass(0);
}

size_t frames_waiting(void)
{
    script_collect();
    return script.frames_sent - script.frames_seen;
}

void forget_output(void)
{
    while (frames_waiting())
        free(script.frames[script.frames_seen++ % SCRIPT_FRAMES].bytes);
}

const uint8_t *take_packet(uint8_t protocol, size_t *length)
{
    static uint8_t packet[LINK_FRAME_MAX];
    uint8_t expected[40];
    const size_t addresses = ip_size() - addresses_size();
    assert_true(frames_waiting() > 0);
    const struct script_frame *frame = &script.frames[script.frames_seen++ % SCRIPT_FRAMES];
    memcpy(packet, frame->bytes, frame->length);
    free(frame->bytes);
    put_ip(expected, false, protocol, 0, 0);
    assert_int_equal(protocol_of(packet), protocol);
    assert_memory_equal(packet + addresses, expected + addresses, addresses_size());
    *length = frame->length - ip_size();
    return packet + ip_size();
}

struct segment_text take_segment(void)
{
    struct segment_text segment;
    size_t length = 0;
    const uint8_t *header = take_packet(SHEAF_TCP, &length);
    const uint64_t at = script.frames[(script.frames_seen - 1) % SCRIPT_FRAMES].at;
    const size_t size = segment_text_decode(header, length, &segment);
    assert_int_equal(load_be(header, 2), script.local.port);
    assert_int_equal(load_be(header + 2, 2), script.peer.port);
    if (segment.flags & SEGMENT_SYN) {
        script.initial = segment.start;
        script.timestamp_offset = segment.timestamp - (uint32_t)((at - script.began) / MILLISECOND);
    }
    segment.ecn = (header - ip_size())[1] >> (script.setup.ipv6 ? 4 : 0) & 3;
    segment.timestamp -= script.timestamp_offset;
    shift(&segment, -script.initial, -script.peer_initial);
    assert_memory_equal(header + size, payload_of(&segment), segment.length);
    return segment;
}

void script_expect(const char *file, int line, const char *format, ...)
{
    char expected[SEGMENT_TEXT_SIZE];
    char actual[SEGMENT_TEXT_SIZE] = "nothing";
    struct segment_text wanted = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(expected, sizeof expected, format, arguments);
    va_end(arguments);
    if (strcmp(expected, "nothing") != 0) {
        wanted = segment_text_parse(expected);
        segment_text_format(&wanted, expected);
    }
    if (frames_waiting()) {
        struct segment_text sent = take_segment();
        if (wanted.window < 0)
            sent.window = -1;
        if (wanted.mss < 0)
            sent.has_timestamps = sent.has_timestamps && wanted.has_timestamps;
        if (wanted.mss < 0 && sent.flags & SEGMENT_SYN) {
            sent.mss = -1;
            sent.scale = -1;
            sent.sack_permitted = false;
        }
        segment_text_format(&sent, actual);
    }
    _assert_string_equal(actual, expected, file, line);
}

void script_expect_data(const char *file, int line, uint32_t start, uint32_t end)
{
    const uint64_t size = info().segment_size;
    while (start != end) {
        const struct segment_text sent =
            frames_waiting() ? take_segment() : (struct segment_text){0};
        _assert_int_equal(sent.start, start, file, line);
        _assert_int_equal(sent.length, MIN(size, end - start), file, line);
        start += sent.length;
    }
}
