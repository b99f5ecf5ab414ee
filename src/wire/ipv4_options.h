/*
 * This module updates IPv4 options as a router or an echo reply must (RFC 791, RFC 1812 4.2.2). The
 * record options are Record Route and Timestamp. Updates take a whole header that
 * ipv4_check_options() has accepted, and leave its checksum alone.
 */
#ifndef WIRE_IPV4_OPTIONS_H
#define WIRE_IPV4_OPTIONS_H

#include "base/util.h"
#include "wire/ip.h"

enum ipv4_option {
    IPV4_OPTION_END = 0,
    IPV4_OPTION_NOP = 1,
    IPV4_OPTION_RECORD_ROUTE = 7,
    IPV4_OPTION_TIMESTAMP = 68,
    IPV4_OPTION_LOOSE_ROUTE = 131,
    IPV4_OPTION_STRICT_ROUTE = 137,
};

/* The router's addresses on the two links, as numbers, and its time. */
struct ipv4_hop {
    uint32_t entry;
    uint32_t exit;
    uint32_t time;
};

/* The core has no calendar, and RFC 791 marks any other time in a timestamp with the top bit. */
static inline uint32_t ipv4_timestamp(uint64_t now)
{
    return 0x80000000U | (uint32_t)(now / MILLISECOND);
}

/* Options as they are sent, padded to whole words. */
struct ipv4_option_bytes {
    size_t length;
    uint8_t bytes[IPV4_HEADER_MAX - IPV4_HEADER_SIZE];
};

/* `bytes` is a whole header with its options. */
struct ip_options ipv4_scan_options(const uint8_t *bytes);

/* Like ipv4_scan_options(), but it also checks inside the record options. */
struct ip_options ipv4_check_options(const uint8_t *header);

/* Records the hop in the record options, which must have passed that check. */
void ipv4_record_hop(uint8_t *header, const struct ipv4_hop *hop);

/* Returns an echo request's checked record options, with the way in and the way out recorded. */
struct ipv4_option_bytes ipv4_echo_options(const uint8_t *header, const struct ipv4_hop *hop);

/* Blanks the options that only a datagram's first fragment carries. */
void ipv4_blank_uncopied_options(uint8_t *header);

#endif
