#include "link/flow_dissector.h"

#include "wire/ethernet.h"

#define VLAN_TAG_SIZE 4
#define VLAN_TAGS_MAX 2
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

size_t frame_link_header_size(const struct chain *chain)
{
    size_t size = ETHERNET_HEADER_SIZE;
    uint8_t type[2];
    while (size < ETHERNET_HEADER_SIZE + VLAN_TAGS_MAX * VLAN_TAG_SIZE &&
           chain_peek(chain, size - sizeof type, type, sizeof type) &&
           ethernet_is_tag(load16(type)))
        size += VLAN_TAG_SIZE;
    return size;
}

bool frame_find_ip(const struct chain *chain, bool bare_ip, size_t *ip_start, bool *is_ipv6)
{
    uint8_t bytes[2];
    if (bare_ip) {
        if (!chain_peek(chain, 0, bytes, 1))
            return false;
        *ip_start = 0;
        *is_ipv6 = ip_version(bytes) == 6;
        return *is_ipv6 || ip_version(bytes) == 4;
    }
    *ip_start = frame_link_header_size(chain);
    if (!chain_peek(chain, *ip_start - sizeof bytes, bytes, sizeof bytes))
        return false;
    *is_ipv6 = load16(bytes) == ETHERNET_IPV6;
    return *is_ipv6 || load16(bytes) == ETHERNET_IPV4;
}

/* Returns where the transport header starts, or 0. */
static size_t skip_extensions(const struct chain *chain, size_t start, struct ip_header *ip)
{
    uint8_t bytes[IPV6_EXTENSION_MIN];
    for (unsigned i = 0; i < IPV6_EXTENSIONS_MAX && ipv6_is_extension(ip->protocol); i++) {
        if (!chain_peek(chain, start, bytes, sizeof bytes))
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

bool frame_find_headers(const struct chain *chain, bool bare_ip, struct frame_headers *headers)
{
    struct ip_header *ip = &headers->ip;
    uint8_t bytes[IPV6_HEADER_SIZE];
    size_t start;
    if (!frame_find_ip(chain, bare_ip, &start, &headers->is_ipv6))
        return false;
    if (headers->is_ipv6) {
        if (!chain_peek(chain, start, bytes, IPV6_HEADER_SIZE) || !ipv6_parse(bytes, ip))
            return false;
        headers->transport_start = skip_extensions(chain, start + IPV6_HEADER_SIZE, ip);
        return true;
    }
    if (!chain_peek(chain, start, bytes, IPV4_HEADER_SIZE) ||
        !ipv4_parse_big(bytes, chain->length - start, ip))
        return false;
    headers->transport_start = ip_is_fragment(&ip->fragment) ? 0 : start + ipv4_header_size(bytes);
    return true;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * GOLDEN_RATIO;
    return hash ^ hash >> 32;
}

/* Only TCP's ports count, because a UDP flow may mix whole datagrams with fragments. */
size_t frame_select_queue(const struct chain *chain, size_t count)
{
    struct frame_headers headers;
    const struct ip_header *ip = &headers.ip;
    uint32_t ports = 0;
    if (!frame_find_headers(chain, false, &headers))
        return 0;
    if (ip->protocol == PROTOCOL_TCP && headers.transport_start)
        (void)chain_peek(chain, headers.transport_start, &ports, sizeof ports);
    uint64_t hash = mix(0, ports);
    for (size_t i = 0; i < ARRAY_LENGTH(ip->source.words); i++)
        hash = mix(mix(hash, ip->source.words[i]), ip->destination.words[i]);
    return (size_t)((hash & UINT32_MAX) * count >> 32);
}
