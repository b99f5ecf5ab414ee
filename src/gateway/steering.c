#include "gateway/steering.h"

#include "gateway/autoconf/server.h"
#include "wire/ethernet.h"
#include "wire/icmp.h"
#include "wire/transport.h"

#define GOLDEN_RATIO 0x9e3779b9U

/* The DHCP client's port comes out as 0, since the first stack has the server. */
unsigned steering_queue_of_port(uint16_t guest_port, unsigned queue_count)
{
    const uint32_t hash = (uint32_t)(guest_port - DHCP_CLIENT_PORT) * GOLDEN_RATIO;
    return (unsigned)((uint64_t)hash * queue_count >> 32);
}

/* The first stack also has the DNS server. */
static unsigned queue_of_flow(const struct steering *steering, uint8_t protocol,
                              uint16_t guest_port, struct ip_address peer)
{
    const struct sheaf_address address = address_from_ip(peer);
    if ((protocol != PROTOCOL_TCP && protocol != PROTOCOL_UDP) ||
        address_equal(&address, &steering->network->subnets[family_of(&address)].resolver))
        return 0;
    return steering_queue_of_port(guest_port, steering->queue_count);
}

static unsigned queue_of_transport(const struct steering *steering, const struct ip_header *ip,
                                   const uint8_t *bytes, size_t length)
{
    const bool is_ipv6 = !ip_is_v4(&ip->source);
    struct icmp_quote quote;
    if (length < ICMP_HEADER_SIZE)
        return 0;
    if (ip->protocol != (is_ipv6 ? PROTOCOL_ICMPV6 : PROTOCOL_ICMP))
        return queue_of_flow(steering, ip->protocol, load16(bytes), ip->destination);
    if (is_ipv6 &&
        (bytes[0] == ICMP6_NEIGHBOUR_SOLICITATION || bytes[0] == ICMP6_NEIGHBOUR_ADVERTISEMENT))
        return EVERY_QUEUE;
    if (!icmp_type_is_error(is_ipv6, bytes[0]) ||
        !icmp_quote_parse(bytes + ICMP_HEADER_SIZE, length - ICMP_HEADER_SIZE, is_ipv6, &quote))
        return 0;
    return queue_of_flow(steering, quote.header.protocol, load16(quote.transport + 2),
                         quote.header.source);
}

/* Returns the size of the IP headers, or 0 if they are bad or cut short. */
static size_t parse_ip(const uint8_t *bytes, size_t length, bool is_ipv6, struct ip_header *ip)
{
    if (!is_ipv6)
        return length >= IPV4_HEADER_SIZE && ipv4_parse_big(bytes, SIZE_MAX, ip) &&
                       ipv4_header_size(bytes) <= length
                   ? ipv4_header_size(bytes)
                   : 0;
    if (length < IPV6_HEADER_SIZE || !ipv6_parse(bytes, ip))
        return 0;
    size_t size = IPV6_HEADER_SIZE;
    while (ipv6_is_extension(ip->protocol) && !ip->fragment.offset) {
        const uint8_t *extension = bytes + size;
        if (size + IPV6_EXTENSION_MIN > length)
            return 0;
        if (ip->protocol == IPV6_FRAGMENT)
            ip->fragment = ipv6_fragment_parse(extension);
        size += ipv6_extension_size(ip->protocol, extension);
        ip->protocol = extension[0];
    }
    return size <= length ? size : 0;
}

/* If the first fragment came on another queue, any stack may have it. */
static unsigned queue_of_fragment(const struct steering *steering, uint32_t id)
{
    for (unsigned age = 1; age <= STEERING_DATAGRAMS; age++) {
        const unsigned i = (steering->fragmented_count - age) % STEERING_DATAGRAMS;
        if (steering->fragmented[i].id == id)
            return steering->fragmented[i].queue;
    }
    return EVERY_QUEUE;
}

unsigned steering_choose(struct steering *steering, const uint8_t *frame, size_t length)
{
    struct ip_header ip;
    if (length < ETHERNET_HEADER_SIZE)
        return 0;
    const uint16_t type = load16(frame + ETHERNET_HEADER_SIZE - sizeof type);
    const uint8_t *bytes = frame + ETHERNET_HEADER_SIZE;
    length -= ETHERNET_HEADER_SIZE;
    if (type == ETHERNET_ARP)
        return EVERY_QUEUE;
    const size_t size = type == ETHERNET_IPV4 || type == ETHERNET_IPV6
                            ? parse_ip(bytes, length, type == ETHERNET_IPV6, &ip)
                            : 0;
    if (!size)
        return 0;
    if (ip.fragment.offset)
        return queue_of_fragment(steering, ip.fragment.id);
    const unsigned queue = queue_of_transport(steering, &ip, bytes + size, length - size);
    if (ip.fragment.more) {
        const unsigned i = steering->fragmented_count++ % STEERING_DATAGRAMS;
        steering->fragmented[i].id = ip.fragment.id;
        steering->fragmented[i].queue = queue;
    }
    return queue;
}
