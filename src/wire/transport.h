/* This header defines header sizes, protocol numbers and the pseudo-header sum of TCP and UDP. */
#ifndef WIRE_TRANSPORT_H
#define WIRE_TRANSPORT_H

#include "base/address.h"
#include "base/checksum.h"
#include "wire/byte_order.h"

#define ETHERNET_HEADER_SIZE 14
#define IPV4_HEADER_SIZE 20
#define IPV6_HEADER_SIZE 40
#define TCP_HEADER_SIZE 20
#define TCP_HEADER_MAX 60
#define TCP_CHECKSUM_OFFSET 16
#define UDP_HEADER_SIZE 8
#define UDP_LENGTH_OFFSET 4
#define UDP_CHECKSUM_OFFSET 6

enum ip_protocol {
    PROTOCOL_ICMP = 1,
    PROTOCOL_TCP = 6,
    PROTOCOL_UDP = 17,
    PROTOCOL_ICMPV6 = 58,
};

static inline size_t ip_header_size(const struct ip_address *address)
{
    return ip_is_v4(address) ? IPV4_HEADER_SIZE : IPV6_HEADER_SIZE;
}

/* Folded and not inverted. It serves both families, since the ffff of a mapped address adds 0. */
static inline uint16_t pseudo_header_sum(const struct ip_address *source,
                                         const struct ip_address *destination, uint8_t protocol,
                                         size_t length)
{
    uint8_t tail[8] = {[7] = protocol};
    uint32_t words[10];
    uint64_t sum = 0;
    store32(tail, (uint32_t)length);
    memcpy(words, source->bytes, sizeof source->bytes);
    memcpy(words + 4, destination->bytes, sizeof destination->bytes);
    memcpy(words + 8, tail, sizeof tail);
#pragma GCC unroll 10
    for (size_t i = 0; i < sizeof words / sizeof words[0]; i++)
        sum += words[i];
    return checksum_fold(sum);
}

#endif
