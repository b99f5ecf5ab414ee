/* Chooses a frame's queue by a hash of its flow. */
#include "link/steer.h"

#include "link/flow_dissector.h"
#include "wire/ip.h"

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* Returns the header's size, or 0. */
static size_t read_ip(const struct chain *chain, size_t start, bool is_ipv6, struct ip_header *ip)
{
    uint8_t bytes[IPV6_HEADER_SIZE];
    if (!chain_peek(chain, start, bytes, is_ipv6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE))
        return 0;
    if (is_ipv6)
        return ipv6_parse(bytes, ip) ? IPV6_HEADER_SIZE : 0;
    return ipv4_parse(bytes, ip) ? ipv4_header_size(bytes) : 0;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * GOLDEN_RATIO;
    return hash ^ hash >> 32;
}

/* Only TCP's ports count, since a UDP flow may mix whole datagrams with fragments. */
size_t frame_select_queue(const struct chain *chain, size_t count)
{
    struct ip_header ip;
    size_t start;
    bool is_ipv6;
    if (!frame_find_ip(chain, false, &start, &is_ipv6))
        return 0;
    const size_t size = read_ip(chain, start, is_ipv6, &ip);
    if (!size)
        return 0;
    uint32_t ports = 0;
    if (ip.protocol == PROTOCOL_TCP && !ip_is_fragment(&ip.fragment))
        (void)chain_peek(chain, start + size, &ports, sizeof ports);
    uint64_t hash = mix(0, ports);
    for (size_t i = 0; i < ARRAY_LENGTH(ip.source.words); i++)
        hash = mix(mix(hash, ip.source.words[i]), ip.destination.words[i]);
    return (size_t)((hash & UINT32_MAX) * count >> 32);
}
