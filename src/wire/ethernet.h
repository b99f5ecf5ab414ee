/* This header describes the Ethernet header, and maps IP multicast groups to MAC addresses. */
#ifndef WIRE_ETHERNET_H
#define WIRE_ETHERNET_H

#include "wire/transport.h"

#define ETHERNET_TYPE_OFFSET 12

enum ethernet_type {
    ETHERNET_IPV4 = 0x0800,
    ETHERNET_ARP = 0x0806,
    ETHERNET_VLAN = 0x8100,
    ETHERNET_IPV6 = 0x86dd,
    ETHERNET_OUTER_VLAN = 0x88a8,
    ETHERNET_EXPERIMENTAL = 0x88b5, /* IEEE 802, for local use */
};

static inline bool ethernet_is_tag(uint16_t type)
{
    return type == ETHERNET_VLAN || type == ETHERNET_OUTER_VLAN;
}

static inline bool mac_equal(const struct mac_address *a, const struct mac_address *b)
{
    return memcmp(a->bytes, b->bytes, MAC_SIZE) == 0;
}

static inline bool mac_is_zero(const struct mac_address *mac)
{
    return mac_equal(mac, &(const struct mac_address){{0}});
}

static inline bool mac_is_group(const struct mac_address *mac)
{
    return (mac->bytes[0] & 1) != 0;
}

static inline struct mac_address mac_load(const uint8_t *bytes)
{
    struct mac_address mac;
    memcpy(mac.bytes, bytes, MAC_SIZE);
    return mac;
}

static inline struct mac_address mac_broadcast(void)
{
    return (struct mac_address){{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
}

/* Where a packet to a multicast or broadcast address goes (RFC 1112, RFC 2464). */
static inline struct mac_address mac_of_group(const struct ip_address *group)
{
    const uint8_t *tail = group->bytes + IPV4_MAPPED_OFFSET;
    if (!ip_is_multicast(group))
        return mac_broadcast();
    if (ip_is_v4(group))
        return (struct mac_address){{0x01, 0x00, 0x5e, tail[1] & 0x7f, tail[2], tail[3]}};
    return (struct mac_address){{0x33, 0x33, tail[0], tail[1], tail[2], tail[3]}};
}

static inline void ethernet_set_destination(uint8_t *bytes, const struct mac_address *destination)
{
    memcpy(bytes, destination->bytes, MAC_SIZE);
}

/* Leaves out the destination, which is often known only later. */
static inline void ethernet_emit(uint8_t *bytes, const struct mac_address *source,
                                 enum ethernet_type type)
{
    memcpy(bytes + MAC_SIZE, source->bytes, MAC_SIZE);
    store16(bytes + ETHERNET_TYPE_OFFSET, (uint16_t)type);
}

#endif
