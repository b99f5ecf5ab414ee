/* Cuts large TCP frames: each piece gets a mended copy of the headers and shares the payload. */
#include "link/frame.h"
#include "link/offload.h"
#include "wire/ip.h"
#include "wire/tcp.h"

static bool ip_header_fits(const struct cutter *cutter)
{
    const size_t size = cutter->frame->checksum_start - cutter->ip_start;
    if (cutter->frame->is_ipv6)
        return size >= IPV6_HEADER_SIZE;
    return size >= IPV4_HEADER_SIZE && size == ipv4_header_size(cutter->headers + cutter->ip_start);
}

bool cutter_init(struct cutter *cutter, const struct packet *frame, bool bare_ip)
{
    const struct chain *chain = &frame->chain;
    const size_t tcp_start = frame->checksum_start;
    const size_t copied = MIN(chain->length, sizeof cutter->headers);
    bool is_ipv6;
    if (frame->checksum != CHECKSUM_PARTIAL || frame->checksum_offset != TCP_CHECKSUM_OFFSET ||
        !frame->segment_size || tcp_start + TCP_HEADER_SIZE > copied ||
        !frame_find_ip(chain, bare_ip, &cutter->ip_start, &is_ipv6) || is_ipv6 != frame->is_ipv6 ||
        cutter->ip_start >= tcp_start || !chain_peek(chain, 0, cutter->headers, copied))
        return false;
    const size_t tcp_size = tcp_claimed_size(cutter->headers + tcp_start);
    cutter->frame = frame;
    cutter->header_size = tcp_start + tcp_size;
    if (tcp_size < TCP_HEADER_SIZE || cutter->header_size > copied ||
        cutter->header_size == chain->length || !ip_header_fits(cutter) ||
        chain->length - cutter->ip_start > IP_LENGTH_MAX + (is_ipv6 ? IPV6_HEADER_SIZE : 0))
        return false;
    cutter->payload_size = chain->length - cutter->header_size;
    cutter->segments = (cutter->payload_size + frame->segment_size - 1) / frame->segment_size;
    cutter->position = 0;
    cutter->cursor = chain_start(chain);
    cursor_advance(&cutter->cursor, cutter->header_size);
    return cutter->segments <= OFFLOAD_SEGMENTS_MAX;
}

static void mend_ip(const struct cutter *cutter, uint8_t *ip, size_t first, size_t payload_size)
{
    const size_t length = cutter->header_size - cutter->ip_start + payload_size;
    if (cutter->frame->is_ipv6) {
        store16(ip + IPV6_LENGTH_OFFSET, (uint16_t)(length - IPV6_HEADER_SIZE));
        return;
    }
    store16(ip + IPV4_LENGTH_OFFSET, (uint16_t)length);
    store16(ip + IPV4_ID_OFFSET, (uint16_t)(load16(ip + IPV4_ID_OFFSET) + first));
    ipv4_set_checksum(ip);
}

static void mend_tcp(const struct cutter *cutter, uint8_t *tcp, size_t offset, size_t payload_size)
{
    store32(tcp + TCP_SEQUENCE_OFFSET, load32(tcp + TCP_SEQUENCE_OFFSET) + (uint32_t)offset);
    if (offset > 0)
        tcp[TCP_FLAGS_OFFSET] &= (uint8_t)~TCP_CWR;
    if (offset + payload_size < cutter->payload_size)
        tcp[TCP_FLAGS_OFFSET] &= (uint8_t) ~(TCP_FIN | TCP_PSH);

    /* The seed counts the whole frame's length: take off what this piece lacks of it. */
    const uint16_t less = (uint16_t) ~(cutter->payload_size - payload_size);
    store16(tcp + TCP_CHECKSUM_OFFSET,
            checksum_fold((uint64_t)load16(tcp + TCP_CHECKSUM_OFFSET) + less));
}

struct packet *cutter_cut(struct pool *pool, struct cutter *cutter, size_t first, size_t count)
{
    const struct packet *frame = cutter->frame;
    const size_t offset = first * frame->segment_size;
    const size_t size = MIN(count * frame->segment_size, cutter->payload_size - offset);
    struct packet *piece = packet_new(pool);
    if (!piece)
        return NULL;
    cursor_advance(&cutter->cursor, offset - cutter->position);
    cutter->position = offset;
    uint8_t *headers = chain_prepend(pool, &piece->chain, cutter->header_size);
    if (!headers || !chain_share(pool, &piece->chain, &cutter->cursor, size)) {
        packet_free(pool, piece);
        return NULL;
    }
    cutter->position += size;
    memcpy(headers, cutter->headers, cutter->header_size);
    mend_ip(cutter, headers + cutter->ip_start, first, size);
    mend_tcp(cutter, headers + frame->checksum_start, offset, size);
    piece->checksum = CHECKSUM_PARTIAL;
    piece->is_ipv6 = frame->is_ipv6;
    piece->checksum_start = frame->checksum_start;
    piece->checksum_offset = frame->checksum_offset;
    piece->segment_size = count > 1 ? frame->segment_size : 0;
    return piece;
}
