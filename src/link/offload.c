/* Finds a frame's transport header, and finishes checksums for links that cannot. */
#include "link/offload.h"

#include "link/flow_dissector.h"
#include "wire/ip.h"

/* Both return where the transport header starts, and leave its protocol in `ip`; or return 0. */

static size_t find_in_ipv4(const struct chain *chain, size_t ip_start, struct ip_header *ip)
{
    uint8_t bytes[IPV4_HEADER_SIZE];
    if (!chain_peek(chain, ip_start, bytes, sizeof bytes) || !ipv4_parse(bytes, ip) ||
        ip_is_fragment(&ip->fragment))
        return 0;
    return ip_start + ipv4_header_size(bytes);
}

static size_t find_in_ipv6(const struct chain *chain, size_t ip_start, struct ip_header *ip)
{
    uint8_t bytes[IPV6_HEADER_SIZE];
    size_t start = ip_start + IPV6_HEADER_SIZE;
    if (!chain_peek(chain, ip_start, bytes, sizeof bytes) || !ipv6_parse(bytes, ip))
        return 0;
    for (unsigned i = 0; i < IPV6_EXTENSIONS_MAX && ipv6_is_extension(ip->protocol); i++) {
        if (!chain_peek(chain, start, bytes, IPV6_EXTENSION_MIN))
            return 0;
        if (ip->protocol == IPV6_FRAGMENT)
            ip->fragment = ipv6_fragment_parse(bytes);
        if (ip_is_fragment(&ip->fragment))
            return 0;
        start += ipv6_extension_size(ip->protocol, bytes);
        ip->protocol = bytes[0];
    }
    return start;
}

static bool make_partial(struct pool *pool, struct packet *packet, const struct ip_header *ip)
{
    const size_t field = (size_t)packet->checksum_start + packet->checksum_offset;
    const uint16_t seed = pseudo_header_sum(&ip->source, &ip->destination, ip->protocol,
                                            packet->chain.length - packet->checksum_start);
    uint8_t *headers = chain_pull_up(pool, &packet->chain, field + sizeof seed);
    if (!headers)
        return false;
    memcpy(headers + field, &seed, sizeof seed);
    packet->checksum = CHECKSUM_PARTIAL;
    return true;
}

bool offload_locate(struct pool *pool, struct packet *packet, bool bare_ip)
{
    const struct chain *chain = &packet->chain;
    struct ip_header ip;
    size_t ip_start;
    bool is_ipv6;
    if (packet->checksum != CHECKSUM_PARTIAL && !packet->segment_size)
        return true;
    if (!frame_find_ip(chain, bare_ip, &ip_start, &is_ipv6))
        return false;
    const size_t start = (is_ipv6 ? find_in_ipv6 : find_in_ipv4)(chain, ip_start, &ip);
    if (!start)
        return false;
    const bool is_tcp = ip.protocol == PROTOCOL_TCP;
    if (!is_tcp && (ip.protocol != PROTOCOL_UDP || packet->segment_size))
        return false;
    if (start + (is_tcp ? TCP_HEADER_SIZE : UDP_HEADER_SIZE) > chain->length)
        return false;
    packet->is_ipv6 = is_ipv6;
    packet->checksum_start = (uint16_t)start;
    packet->checksum_offset = is_tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET;
    return packet->checksum == CHECKSUM_PARTIAL || make_partial(pool, packet, &ip);
}

bool offload_finish_checksum(struct pool *pool, struct packet *packet)
{
    const size_t field = (size_t)packet->checksum_start + packet->checksum_offset;
    const size_t end = field + sizeof(uint16_t);
    uint8_t *headers = chain_pull_up(pool, &packet->chain, end);
    if (!headers) {
        const bool in_reach = end <= MIN(packet->chain.length, INLINE_SIZE);
        packet_drop(pool, packet, in_reach ? DROP_NO_MEMORY : DROP_BAD_OFFLOAD);
        return false;
    }
    uint16_t sum = (uint16_t)~chain_checksum(pool, &packet->chain, packet->checksum_start);
    if (sum == 0 && packet->checksum_offset == UDP_CHECKSUM_OFFSET)
        sum = 0xffff; /* to UDP, 0 means that there is none */
    memcpy(headers + field, &sum, sizeof sum);
    packet->checksum = CHECKSUM_COMPLETE;
    pool->runtime->counters.events[EVENT_SOFTWARE_CHECKSUMS]++;
    return true;
}
