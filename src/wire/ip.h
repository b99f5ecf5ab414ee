/* This module parses and writes the headers of IPv4 (RFC 791) and IPv6 (RFC 8200). */
#ifndef WIRE_IP_H
#define WIRE_IP_H

#include "wire/prefix.h"

#define IP_LENGTH_MAX 65535U
#define IP_FRAGMENT_UNIT 8U
#define IP_ECN_MASK 0x3

#define IPV4_LENGTH_OFFSET 2
#define IPV4_ID_OFFSET 4
#define IPV4_FRAGMENT_OFFSET_AT 6
#define IPV4_TTL_OFFSET 8
#define IPV4_CHECKSUM_OFFSET 10
#define IPV4_SOURCE_OFFSET 12
#define IPV4_DESTINATION_OFFSET 16
#define IPV4_HEADER_MAX 60
#define IPV4_DONT_FRAGMENT 0x4000U
#define IPV4_MORE_FRAGMENTS 0x2000U
#define IPV4_OFFSET_MASK 0x1fffU

#define IPV6_MTU_MIN 1280U
#define IPV6_LENGTH_OFFSET 4
#define IPV6_NEXT_HEADER_OFFSET 6
#define IPV6_HOP_LIMIT_OFFSET 7
#define IPV6_SOURCE_OFFSET 8
#define IPV6_DESTINATION_OFFSET 24
#define IPV6_EXTENSION_MIN 8U
#define IPV6_EXTENSIONS_MAX 8 /* that we follow in one packet */
#define IPV6_FRAGMENT_SIZE 8U
#define IPV6_FRAGMENT_OFFSET_AT 2
#define IPV6_ROUTING_TYPE_AT 2
#define IPV6_SEGMENTS_LEFT_AT 3

enum ipv6_extension {
    IPV6_HOP_BY_HOP = 0,
    IPV6_ROUTING = 43,
    IPV6_FRAGMENT = 44,
    IPV6_NO_NEXT_HEADER = 59,
    IPV6_DESTINATION_OPTIONS = 60,
};

struct ip_fragment {
    uint32_t id;
    uint16_t offset; /* in bytes */
    bool more;
};

struct ip_header {
    struct ip_address source;
    struct ip_address destination;
    size_t payload_length; /* what follows the IPv4 header and options, or the fixed IPv6 header */
    uint8_t protocol;
    uint8_t hop_limit;
    uint8_t ecn;
    bool dont_fragment;          /* IPv4 */
    struct ip_fragment fragment; /* IPv6 carries it in an extension header */
};

static inline bool ip_is_fragment(const struct ip_fragment *fragment)
{
    return fragment->more || fragment->offset != 0;
}

static inline unsigned ip_version(const uint8_t *bytes)
{
    return bytes[0] >> 4;
}

/* As in Linux's BIG TCP, a packet that is too long for the length field has 0 there. */
static inline uint16_t ip_length_field(size_t length)
{
    return length > IP_LENGTH_MAX ? 0 : (uint16_t)length;
}

/* The length of a packet whose field is 0, given the bytes that the field would count. */
static inline size_t big_tcp_length(uint8_t protocol, size_t available)
{
    return protocol == PROTOCOL_TCP && available > IP_LENGTH_MAX ? available : 0;
}

/* Decrements the hop limit in `bytes`, a copy of `old`, and updates IPv4's checksum (RFC 1624). */
static inline void ip_decrement_hop_limit(uint8_t *bytes, const uint8_t *old, bool is_ipv6)
{
    if (is_ipv6) {
        bytes[IPV6_HOP_LIMIT_OFFSET] = (uint8_t)(old[IPV6_HOP_LIMIT_OFFSET] - 1);
        return;
    }
    const uint32_t checksum = load16(old + IPV4_CHECKSUM_OFFSET) + 0x100U;
    bytes[IPV4_TTL_OFFSET] = (uint8_t)(old[IPV4_TTL_OFFSET] - 1);
    store16(bytes + IPV4_CHECKSUM_OFFSET, (uint16_t)(checksum + (checksum >= UINT16_MAX)));
}

/* ---- IPv4 ---- */

static inline size_t ipv4_header_size(const uint8_t *bytes)
{
    return (size_t)(bytes[0] & 0x0f) * 4;
}

/* Like ipv4_parse(), but also takes a BIG TCP packet of `available` bytes. */
static inline bool ipv4_parse_big(const uint8_t bytes[IPV4_HEADER_SIZE], size_t available,
                                  struct ip_header *header)
{
    const size_t size = ipv4_header_size(bytes);
    const unsigned fragment = load16(bytes + IPV4_FRAGMENT_OFFSET_AT);
    size_t total = load16(bytes + IPV4_LENGTH_OFFSET);
    if (total == 0 && !(fragment & (IPV4_MORE_FRAGMENTS | IPV4_OFFSET_MASK)))
        total = big_tcp_length(bytes[9], available);
    if (ip_version(bytes) != 4 || size < IPV4_HEADER_SIZE || total < size)
        return false;
    header->ecn = bytes[1] & IP_ECN_MASK;
    header->payload_length = total - size;
    header->fragment.id = load16(bytes + IPV4_ID_OFFSET);
    header->fragment.offset = (uint16_t)((fragment & IPV4_OFFSET_MASK) * IP_FRAGMENT_UNIT);
    header->fragment.more = (fragment & IPV4_MORE_FRAGMENTS) != 0;
    header->dont_fragment = (fragment & IPV4_DONT_FRAGMENT) != 0;
    header->hop_limit = bytes[8];
    header->protocol = bytes[9];
    header->source = ip_from_v4(bytes + 12);
    header->destination = ip_from_v4(bytes + 16);
    return true;
}

/* Reads the fixed part. False if the version or the lengths are wrong. */
static inline bool ipv4_parse(const uint8_t bytes[IPV4_HEADER_SIZE], struct ip_header *header)
{
    return ipv4_parse_big(bytes, 0, header);
}

static inline uint32_t ipv4_word(const uint8_t *bytes, size_t index)
{
    uint32_t word;
    memcpy(&word, bytes + index * sizeof word, sizeof word);
    return word;
}

static inline uint64_t ipv4_unfolded_sum(const uint8_t *bytes, size_t size)
{
    uint64_t sum = (uint64_t)ipv4_word(bytes, 0) + ipv4_word(bytes, 1) + ipv4_word(bytes, 2) +
                   ipv4_word(bytes, 3) + ipv4_word(bytes, 4);
    for (size_t at = IPV4_HEADER_SIZE; at < size; at += sizeof(uint32_t))
        sum += ipv4_word(bytes + at, 0);
    return sum;
}

/* 0xffff if the header of `size` bytes is intact. */
static inline uint16_t ipv4_header_sum(const uint8_t *bytes, size_t size)
{
    return checksum_fold(ipv4_unfolded_sum(bytes, size));
}

/* The checksum comes from the values, since reading back narrow stores stalls the processor. */
static inline void ipv4_emit(const struct ip_header *header, uint8_t bytes[IPV4_HEADER_SIZE])
{
    const uint32_t first = 0x45000000U | (uint32_t)header->ecn << 16 |
                           ip_length_field(IPV4_HEADER_SIZE + header->payload_length);
    const uint32_t second = header->fragment.id << 16 |
                            (header->dont_fragment ? IPV4_DONT_FRAGMENT : 0) |
                            (header->fragment.more ? IPV4_MORE_FRAGMENTS : 0) |
                            header->fragment.offset / IP_FRAGMENT_UNIT;
    const uint32_t third = (uint32_t)header->hop_limit << 24 | (uint32_t)header->protocol << 16;
    const uint32_t source = ipv4_number(&header->source);
    const uint32_t destination = ipv4_number(&header->destination);
    const uint16_t sum = checksum_fold((uint64_t)first + second + third + source + destination);
    store32(bytes, first);
    store32(bytes + 4, second);
    store32(bytes + 8, third | (uint16_t)~sum);
    memcpy(bytes + 12, header->source.bytes + IPV4_MAPPED_OFFSET, IPV4_ADDRESS_SIZE);
    memcpy(bytes + 16, header->destination.bytes + IPV4_MAPPED_OFFSET, IPV4_ADDRESS_SIZE);
}

/* Sets the checksum of a header that was changed. */
static inline void ipv4_set_checksum(uint8_t *bytes)
{
    store16(bytes + IPV4_CHECKSUM_OFFSET, 0);
    const uint16_t checksum = (uint16_t)~ipv4_header_sum(bytes, ipv4_header_size(bytes));
    memcpy(bytes + IPV4_CHECKSUM_OFFSET, &checksum, sizeof checksum);
}

/* Turns the header of a first fragment into that of the whole datagram. */
void ipv4_set_reassembled(uint8_t *bytes, size_t payload_length);

enum ip_options_verdict {
    IP_OPTIONS_ACCEPT,
    IP_OPTIONS_MALFORMED,
    IP_OPTIONS_SOURCE_ROUTE, /* IPv4 */
    IP_OPTIONS_DISCARD,      /* IPv6, this and the next two: what an unknown option asks for */
    IP_OPTIONS_REPORT,       /* even if the packet went to a group */
    IP_OPTIONS_REPORT_UNICAST,
};

struct ip_options {
    enum ip_options_verdict verdict;
    size_t fault; /* where the option that is not accepted lies, from the header's start */
    bool router_alert;
};

/* ---- IPv6 ---- */

/* False also for a mapped address, which would pass for IPv4 in the layers above. */
static inline bool ipv6_parse(const uint8_t bytes[IPV6_HEADER_SIZE], struct ip_header *header)
{
    header->ecn = (bytes[1] >> 4) & IP_ECN_MASK;
    header->payload_length = load16(bytes + IPV6_LENGTH_OFFSET);
    header->protocol = bytes[IPV6_NEXT_HEADER_OFFSET];
    header->hop_limit = bytes[7];
    header->source = ip_load(bytes + 8);
    header->destination = ip_load(bytes + 24);
    header->dont_fragment = false;
    header->fragment = (struct ip_fragment){0};
    return ip_version(bytes) == 6 && !ip_is_v4(&header->source) && !ip_is_v4(&header->destination);
}

static inline void ipv6_emit(const struct ip_header *header, uint8_t bytes[IPV6_HEADER_SIZE])
{
    store32(bytes, 0x60000000U | (uint32_t)header->ecn << 20);
    store16(bytes + IPV6_LENGTH_OFFSET, ip_length_field(header->payload_length));
    bytes[IPV6_NEXT_HEADER_OFFSET] = header->protocol;
    bytes[7] = header->hop_limit;
    memcpy(bytes + 8, header->source.bytes, sizeof header->source.bytes);
    memcpy(bytes + 24, header->destination.bytes, sizeof header->destination.bytes);
}

static inline bool ipv6_is_extension(uint8_t protocol)
{
    return protocol == IPV6_HOP_BY_HOP || protocol == IPV6_ROUTING || protocol == IPV6_FRAGMENT ||
           protocol == IPV6_DESTINATION_OPTIONS;
}

/* From the first two bytes of an extension header of this kind. */
static inline size_t ipv6_extension_size(uint8_t kind, const uint8_t *bytes)
{
    return kind == IPV6_FRAGMENT ? IPV6_FRAGMENT_SIZE : ((size_t)bytes[1] + 1) * IPV6_EXTENSION_MIN;
}

struct ip_fragment ipv6_fragment_parse(const uint8_t bytes[IPV6_FRAGMENT_SIZE]);
void ipv6_fragment_emit(const struct ip_fragment *fragment, uint8_t protocol,
                        uint8_t bytes[IPV6_FRAGMENT_SIZE]);

/* Turns the `size` bytes of headers of a first fragment into those of an atomic one. */
void ipv6_set_reassembled(uint8_t *bytes, size_t size, size_t payload_length);

/* `bytes` is a whole hop-by-hop or destination options header. */
struct ip_options ipv6_scan_options(const uint8_t *bytes);

/*
 * Passes over the extension headers at `bytes`, the first of kind `*protocol`, which it updates.
 * False if they run past `length`, or belong to a fragment other than the first.
 */
bool ipv6_skip_extensions(const uint8_t *bytes, size_t length, uint8_t *protocol, size_t *skipped);

#endif
