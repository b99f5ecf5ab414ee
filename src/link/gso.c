/* Software segmentation (GSO): each segment gets its own headers and shares the payload. */
#include "link/flow_dissector.h"
#include "link/link.h"
#include "link/offload.h"
#include "wire/ip.h"
#include "wire/tcp.h"

static bool is_udp(const struct packet *frame)
{
    return frame->checksum_offset == UDP_CHECKSUM_OFFSET;
}

static bool ip_header_fits(const struct gso *gso)
{
    const size_t size = gso->frame->checksum_start - gso->ip_start;
    if (gso->frame->is_ipv6)
        return size >= IPV6_HEADER_SIZE;
    return size >= IPV4_HEADER_SIZE && size == ipv4_header_size(gso->headers + gso->ip_start);
}

bool gso_init(struct gso *gso, const struct packet *frame, bool bare_ip)
{
    const struct chain *chain = &frame->chain;
    const size_t start = frame->checksum_start;
    const size_t least = is_udp(frame) ? UDP_HEADER_SIZE : TCP_HEADER_SIZE;
    const size_t copied = MIN(chain->length, sizeof gso->headers);
    bool is_ipv6;
    if (frame->checksum != CHECKSUM_PARTIAL ||
        (!is_udp(frame) && frame->checksum_offset != TCP_CHECKSUM_OFFSET) || !frame->segment_size ||
        start + least > copied || !frame_find_ip(chain, bare_ip, &gso->ip_start, &is_ipv6) ||
        is_ipv6 != frame->is_ipv6 || gso->ip_start >= start ||
        !chain_peek(chain, 0, gso->headers, copied))
        return false;
    const size_t size = is_udp(frame) ? least : tcp_claimed_size(gso->headers + start);
    gso->frame = frame;
    gso->header_size = start + size;
    if (size < least || gso->header_size > copied || gso->header_size == chain->length ||
        !ip_header_fits(gso))
        return false;
    gso->payload_size = chain->length - gso->header_size;
    gso->segments = (gso->payload_size + frame->segment_size - 1) / frame->segment_size;
    gso->position = 0;
    gso->cursor = chain_start(chain);
    cursor_advance(&gso->cursor, gso->header_size);
    return gso->segments <= GSO_SEGMENTS_MAX;
}

static void update_ip_header(const struct gso *gso, uint8_t *ip, size_t first, size_t payload_size)
{
    const size_t length = gso->header_size - gso->ip_start + payload_size;
    if (gso->frame->is_ipv6) {
        store16(ip + IPV6_LENGTH_OFFSET, ip_length_field(length - IPV6_HEADER_SIZE));
        return;
    }
    store16(ip + IPV4_LENGTH_OFFSET, ip_length_field(length));
    /* Linux gives the id 0 to each single datagram of an unconnected socket that asks for DF. */
    const uint16_t id = load16(ip + IPV4_ID_OFFSET);
    if (id || !is_udp(gso->frame) || !(load16(ip + IPV4_FRAGMENT_OFFSET_AT) & IPV4_DONT_FRAGMENT))
        store16(ip + IPV4_ID_OFFSET, (uint16_t)(id + first));
    ipv4_set_checksum(ip);
}

static void update_tcp_header(const struct gso *gso, uint8_t *tcp, size_t offset,
                              size_t payload_size)
{
    store32(tcp + TCP_SEQUENCE_OFFSET, load32(tcp + TCP_SEQUENCE_OFFSET) + (uint32_t)offset);
    if (offset > 0)
        tcp[TCP_FLAGS_OFFSET] &= (uint8_t)~TCP_CWR;
    if (offset + payload_size < gso->payload_size)
        tcp[TCP_FLAGS_OFFSET] &= (uint8_t) ~(TCP_FIN | TCP_PSH);
}

static void update_transport_header(const struct gso *gso, uint8_t *header, size_t offset,
                                    size_t payload_size)
{
    if (is_udp(gso->frame))
        store16(header + UDP_LENGTH_OFFSET, (uint16_t)(UDP_HEADER_SIZE + payload_size));
    else
        update_tcp_header(gso, header, offset, payload_size);

    /* The pseudo-header sum counts the whole frame's length, so subtract the difference. */
    uint8_t *sum = header + gso->frame->checksum_offset;
    const uint16_t less = (uint16_t)~checksum_fold(gso->payload_size - payload_size);
    store16(sum, checksum_fold((uint64_t)load16(sum) + less));
}

struct packet *gso_segment(struct pool *pool, struct gso *gso, size_t first, size_t count)
{
    const struct packet *frame = gso->frame;
    const size_t offset = first * frame->segment_size;
    const size_t size = MIN(count * frame->segment_size, gso->payload_size - offset);
    struct packet *piece = packet_new(pool);
    if (!piece)
        return NULL;
    cursor_advance(&gso->cursor, offset - gso->position);
    gso->position = offset;
    uint8_t *headers = chain_prepend(pool, &piece->chain, gso->header_size);
    if (!headers || !chain_share(pool, &piece->chain, &gso->cursor, size)) {
        packet_free(pool, piece);
        return NULL;
    }
    gso->position += size;
    memcpy(headers, gso->headers, gso->header_size);
    update_ip_header(gso, headers + gso->ip_start, first, size);
    update_transport_header(gso, headers + frame->checksum_start, offset, size);
    piece->checksum = CHECKSUM_PARTIAL;
    piece->is_ipv6 = frame->is_ipv6;
    piece->checksum_start = frame->checksum_start;
    piece->checksum_offset = frame->checksum_offset;
    piece->segment_size = count > 1 ? frame->segment_size : 0;
    return piece;
}

struct packet_queue gso_split(struct pool *pool, struct packet *frame, bool bare_ip, size_t limit)
{
    struct packet_queue pieces = {0};
    struct gso gso;
    if (!gso_init(&gso, frame, bare_ip) ||
        gso.header_size + MIN(frame->segment_size, gso.payload_size) > MAX(limit, LINK_FRAME_MAX)) {
        packet_drop(pool, frame, DROP_BAD_OFFLOAD);
        return pieces;
    }
    const size_t step = MAX((limit - MIN(gso.header_size, limit)) / frame->segment_size, 1);
    for (size_t i = 0; i < gso.segments; i += step) {
        struct packet *piece = gso_segment(pool, &gso, i, MIN(step, gso.segments - i));
        if (!piece) {
            packet_drop(pool, frame, DROP_NO_MEMORY);
            return pieces;
        }
        packet_queue_push(&pieces, piece);
    }
    pool->runtime->counters.events[EVENT_SOFTWARE_SEGMENTS] += pieces.count;
    packet_free(pool, frame);
    return pieces;
}
