/* Fills in a frame's offload fields, and computes checksums for drivers that cannot. */
#include "link/offload.h"

#include "link/flow_dissector.h"

bool offload_locate(struct pool *pool, struct packet *packet, bool bare_ip)
{
    struct frame_headers headers;
    if (packet->checksum != CHECKSUM_PARTIAL && !packet->segment_size)
        return true;
    if (!frame_find_headers(&packet->chain, bare_ip, &headers) || !headers.transport_start)
        return false;
    const size_t start = headers.transport_start;
    const bool is_tcp = headers.ip.protocol == PROTOCOL_TCP;
    if (!is_tcp && (headers.ip.protocol != PROTOCOL_UDP || packet->segment_size))
        return false;
    if (start + (is_tcp ? TCP_HEADER_SIZE : UDP_HEADER_SIZE) > packet->chain.length)
        return false;
    packet->is_ipv6 = headers.is_ipv6;
    packet->checksum_start = (uint16_t)start;
    packet->checksum_offset = is_tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET;
    if (packet->checksum == CHECKSUM_PARTIAL)
        return true;

    const struct ip_header *ip = &headers.ip;
    const uint16_t seed = pseudo_header_sum(&ip->source, &ip->destination, ip->protocol,
                                            packet->chain.length - start);
    uint8_t *bytes = chain_pull_up(pool, &packet->chain, start + TCP_CHECKSUM_OFFSET + sizeof seed);
    if (!bytes)
        return false;
    memcpy(bytes + start + TCP_CHECKSUM_OFFSET, &seed, sizeof seed);
    packet->checksum = CHECKSUM_PARTIAL;
    return true;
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
