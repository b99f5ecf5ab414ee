/* Finds a frame's IP header. */
#include "link/flow_dissector.h"

#include "wire/ethernet.h"
#include "wire/ip.h"

#define VLAN_TAG_SIZE 4
#define VLAN_TAGS_MAX 2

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
