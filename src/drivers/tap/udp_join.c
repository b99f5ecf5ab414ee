#include "drivers/tap/udp_join.h"

#include "api/transparent.h"
#include "link/link.h"
#include "wire/ip.h"
#include "wire/transport.h"

/* A copy of a datagram's headers, with zeros for its lengths, id and checksums. */
struct datagram_headers {
    struct ip_header ip;
    size_t size;
    uint8_t bytes[ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + UDP_HEADER_SIZE];
};

/* The kernel renumbers IPv4's segments, so only those with DF, whose ids mean nothing, join. */
static bool read_headers(const struct packet *packet, size_t ip_start,
                         struct datagram_headers *headers)
{
    const size_t ip_size = packet->is_ipv6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE;
    uint8_t *ip = headers->bytes + ip_start;
    uint8_t *udp = ip + ip_size;
    headers->size = ip_start + ip_size + UDP_HEADER_SIZE;
    if (packet->checksum != CHECKSUM_PARTIAL || packet->checksum_offset != UDP_CHECKSUM_OFFSET ||
        packet->segment_size || packet->checksum_start != ip_start + ip_size ||
        packet->chain.length <= headers->size ||
        !chain_peek(&packet->chain, 0, headers->bytes, headers->size) ||
        !(packet->is_ipv6 ? ipv6_parse(ip, &headers->ip)
                          : ipv4_parse(ip, &headers->ip) && headers->ip.dont_fragment) ||
        headers->ip.protocol != PROTOCOL_UDP)
        return false;
    if (packet->is_ipv6) {
        store16(ip + IPV6_LENGTH_OFFSET, 0);
    } else {
        store16(ip + IPV4_LENGTH_OFFSET, 0);
        store16(ip + IPV4_ID_OFFSET, 0);
        store16(ip + IPV4_CHECKSUM_OFFSET, 0);
    }
    store16(udp + UDP_LENGTH_OFFSET, 0);
    store16(udp + UDP_CHECKSUM_OFFSET, 0);
    return true;
}

/* Only the last datagram may be shorter than the first. */
static size_t count_parts(const struct packet *head, size_t ip_start,
                          const struct datagram_headers *first)
{
    size_t count = 1;
    size_t total = head->chain.length;
    struct datagram_headers next;
    for (const struct packet *last = head, *part;
         count < UDP_GSO_SEGMENTS_MAX && last->chain.length == head->chain.length &&
         (part = last->next) && part->chain.length <= head->chain.length &&
         read_headers(part, ip_start, &next) && next.size == first->size &&
         memcmp(next.bytes, first->bytes, first->size) == 0 &&
         (total += part->chain.length - first->size) <= LINK_FRAME_MAX;
         last = part)
        count++;
    return count;
}

/* The frame has the first datagram's headers, of which this sets the lengths and checksums. */
static void update_headers(struct packet *frame, size_t ip_start, const struct ip_header *parsed)
{
    uint8_t *ip = frame->chain.head->data + ip_start;
    uint8_t *udp = frame->chain.head->data + frame->checksum_start;
    const size_t length = frame->chain.length - frame->checksum_start;
    const uint16_t seed =
        pseudo_header_sum(&parsed->source, &parsed->destination, PROTOCOL_UDP, length);
    if (frame->is_ipv6) {
        store16(ip + IPV6_LENGTH_OFFSET, (uint16_t)length);
    } else {
        store16(ip + IPV4_LENGTH_OFFSET, (uint16_t)(IPV4_HEADER_SIZE + length));
        store16(ip + IPV4_ID_OFFSET, (uint16_t)parsed->fragment.id);
        ipv4_set_checksum(ip);
    }
    store16(udp + UDP_LENGTH_OFFSET, (uint16_t)length);
    memcpy(udp + UDP_CHECKSUM_OFFSET, &seed, sizeof seed);
}

struct packet *udp_join(struct pool *pool, const struct packet_queue *queue, bool bare_ip,
                        size_t *parts)
{
    const struct packet *part = queue->head;
    const size_t ip_start = bare_ip ? 0 : ETHERNET_HEADER_SIZE;
    struct datagram_headers first;
    if (!part->next || !read_headers(part, ip_start, &first))
        return NULL;
    *parts = count_parts(part, ip_start, &first);
    struct packet *joined = *parts > 1 ? packet_join(pool, part, *parts, first.size) : NULL;
    if (!joined)
        return NULL;
    joined->segment_size = (uint16_t)(part->chain.length - first.size);
    memcpy(joined->chain.head->data, first.bytes, first.size);
    update_headers(joined, ip_start, &first.ip);
    return joined;
}
