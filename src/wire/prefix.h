/* This module computes prefixes and classifies addresses. Prefix lengths count in all 128 bits. */
#ifndef WIRE_PREFIX_H
#define WIRE_PREFIX_H

#include "wire/transport.h"

#define IP_BITS 128U
#define IPV4_MAPPED_BITS 96U
#define IPV6_LINK_SCOPE 2U

static inline struct ip_address ip_load(const uint8_t *bytes)
{
    struct ip_address address;
    memcpy(address.bytes, bytes, sizeof address.bytes);
    return address;
}

/* The bits before a prefix length that counts in the address's own family. */
static inline unsigned ip_family_bits(const struct ip_address *address)
{
    return ip_is_v4(address) ? IPV4_MAPPED_BITS : 0;
}

/* Of an IPv4 address. */
static inline uint32_t ipv4_number(const struct ip_address *address)
{
    return load32(address->bytes + IPV4_MAPPED_OFFSET);
}

static inline bool ip_is_limited_broadcast(const struct ip_address *address)
{
    return ip_is_v4(address) && ipv4_number(address) == UINT32_MAX;
}

/* 127.0.0.0/8 or ::1. */
static inline bool ip_is_loopback(const struct ip_address *address)
{
    static const struct ip_address ipv6 = {.bytes = {[15] = 1}};
    return ip_is_v4(address) ? address->bytes[IPV4_MAPPED_OFFSET] == 127 : ip_equal(address, &ipv6);
}

/* Whether a host on a link can have this address: not multicast, loopback or unspecified. */
static inline bool ip_is_host(const struct ip_address *address)
{
    if (ip_is_v4(address)) {
        const uint8_t first = address->bytes[IPV4_MAPPED_OFFSET];
        return first != 0 && first != 127 && (first & 0xf0) != 0xe0 &&
               ipv4_number(address) != UINT32_MAX;
    }
    return address->bytes[0] != 0xff && !ip_is_unspecified(address) && !ip_is_loopback(address);
}

static inline unsigned ipv6_group_scope(const struct ip_address *group)
{
    return group->bytes[1] & 0x0fU;
}

static inline struct ip_address ipv6_link_group(uint8_t number)
{
    return (struct ip_address){.bytes = {0xff, 0x02, [15] = number}};
}

enum ipv6_link_group {
    GROUP_ALL_NODES = 1,
    GROUP_ALL_ROUTERS = 2,
    GROUP_MLD_ROUTERS = 0x16,
};

struct ip_address ipv6_solicited_node(const struct ip_address *address);
bool ipv6_is_solicited_node(const struct ip_address *address);

/* The address with all but its first `length` bits cleared. */
struct ip_address ip_prefix(const struct ip_address *address, unsigned length);
unsigned ip_common_bits(const struct ip_address *a, const struct ip_address *b);

#endif
