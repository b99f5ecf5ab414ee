/* This header defines one type for IP addresses of both families, and one for MAC addresses. */
#ifndef BASE_ADDRESS_H
#define BASE_ADDRESS_H

#include <sheaf/core.h>

#include <string.h>

#define IPV4_ADDRESS_SIZE 4
#define IPV4_MAPPED_OFFSET 12
#define MAC_SIZE 6

/* Network byte order. IPv4 is held as ::ffff:a.b.c.d. */
struct ip_address {
    union {
        uint8_t bytes[16];
        uint64_t words[2];
    };
};

struct mac_address {
    uint8_t bytes[MAC_SIZE];
};

static inline struct ip_address address_to_ip(const struct sheaf_address *address)
{
    struct ip_address ip;
    memcpy(ip.bytes, address->bytes, sizeof ip.bytes);
    return ip;
}

static inline struct sheaf_address address_from_ip(struct ip_address ip)
{
    struct sheaf_address address;
    memcpy(address.bytes, ip.bytes, sizeof address.bytes);
    return address;
}

static inline struct sheaf_endpoint endpoint_from_ip(const struct ip_address *ip, uint16_t port)
{
    return (struct sheaf_endpoint){.address = address_from_ip(*ip), .port = port};
}

static inline bool ip_equal(const struct ip_address *a, const struct ip_address *b)
{
    return ((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1])) == 0;
}

static inline struct ip_address ip_from_v4(const uint8_t bytes[IPV4_ADDRESS_SIZE])
{
    struct ip_address address = {.bytes = {[10] = 0xff, [11] = 0xff}};
    memcpy(address.bytes + IPV4_MAPPED_OFFSET, bytes, IPV4_ADDRESS_SIZE);
    return address;
}

static inline bool ip_is_v4(const struct ip_address *address)
{
    static const uint8_t prefix[IPV4_MAPPED_OFFSET] = {[10] = 0xff, [11] = 0xff};
    return memcmp(address->bytes, prefix, sizeof prefix) == 0;
}

/* :: or 0.0.0.0. */
static inline bool ip_is_unspecified(const struct ip_address *address)
{
    static const struct ip_address any_v4 = {.bytes = {[10] = 0xff, [11] = 0xff}};
    return (address->words[0] | address->words[1]) == 0 || ip_equal(address, &any_v4);
}

static inline bool ip_is_multicast(const struct ip_address *address)
{
    if (ip_is_v4(address))
        return (address->bytes[IPV4_MAPPED_OFFSET] & 0xf0) == 0xe0;
    return address->bytes[0] == 0xff;
}

/* fe80::/10, which means nothing without its link. */
static inline bool ip_is_link_local(const struct ip_address *address)
{
    return address->bytes[0] == 0xfe && (address->bytes[1] & 0xc0) == 0x80;
}

#endif
