/* This module parses and writes the errors of ICMP (RFC 792) and ICMPv6 (RFC 4443). */
#ifndef WIRE_ICMP_H
#define WIRE_ICMP_H

#include "wire/ip.h"

#define ICMP_HEADER_SIZE 8
#define ICMP_CHECKSUM_OFFSET 2
#define ICMP_ECHO_ID_OFFSET 4
#define ICMP_ECHO_SEQUENCE_OFFSET 6
#define ICMP_QUOTED_TRANSPORT 8

enum icmp4_type {
    ICMP4_ECHO_REPLY = 0,
    ICMP4_UNREACHABLE = 3,
    ICMP4_SOURCE_QUENCH = 4,
    ICMP4_REDIRECT = 5,
    ICMP4_ECHO = 8,
    ICMP4_TIME_EXCEEDED = 11,
    ICMP4_PARAMETER_PROBLEM = 12,
};

enum icmp6_type {
    ICMP6_UNREACHABLE = 1,
    ICMP6_TOO_BIG = 2,
    ICMP6_TIME_EXCEEDED = 3,
    ICMP6_PARAMETER_PROBLEM = 4,
    ICMP6_ECHO = 128,
    ICMP6_ECHO_REPLY = 129,
    ICMP6_MLD_QUERY = 130,
    ICMP6_MLD1_REPORT = 131,
    ICMP6_MLD1_DONE = 132,
    ICMP6_ROUTER_SOLICITATION = 133,
    ICMP6_ROUTER_ADVERTISEMENT = 134,
    ICMP6_NEIGHBOUR_SOLICITATION = 135,
    ICMP6_NEIGHBOUR_ADVERTISEMENT = 136,
    ICMP6_REDIRECT = 137,
    ICMP6_MLD2_REPORT = 143,
};

/* The errors that a host or a router sends. */
enum icmp_error_kind {
    ICMP_ERROR_PORT,
    ICMP_ERROR_REASSEMBLY_TIME,
    ICMP_ERROR_NO_ROUTE,
    ICMP_ERROR_NO_HOST,
    ICMP_ERROR_PROHIBITED,
    ICMP_ERROR_HOP_LIMIT,
    ICMP_ERROR_SOURCE_ROUTE, /* IPv4 */
    ICMP_ERROR_SCOPE,        /* IPv6 */
    ICMP_ERROR_TOO_BIG,      /* its pointer is the MTU */
    ICMP_ERROR_PROTOCOL,     /* from here on they point at a byte, if the family can */
    ICMP_ERROR_FIELD,
    ICMP_ERROR_OPTION,
    ICMP_ERROR_HEADERS_CUT,
    ICMP_ERROR_HEADERS_LONG, /* RFC 8883, as is the next */
    ICMP_ERROR_HEADERS_MANY,
};

/* Leaves the checksum 0. */
void icmp_error_emit(enum icmp_error_kind kind, bool is_ipv6, size_t pointer,
                     uint8_t bytes[ICMP_HEADER_SIZE]);

/* Whether no error may be sent about a message of this type. */
bool icmp_type_is_error(bool is_ipv6, uint8_t type);

/* The negated errno that a header means to a transport, or 0. Sets `mtu` with -EMSGSIZE. */
int icmp_error_parse(const uint8_t bytes[ICMP_HEADER_SIZE], bool is_ipv6, uint32_t *mtu);

/* Whether Linux takes such an error as final, and so tells a connected UDP socket (RFC 1122). */
bool icmp_error_is_hard(const uint8_t bytes[ICMP_HEADER_SIZE], bool is_ipv6);

struct icmp_quote {
    struct ip_header header; /* its protocol is the transport's */
    const uint8_t *transport;
};

/* False unless the bytes start an IP packet and reach ICMP_QUOTED_TRANSPORT into its transport. */
bool icmp_quote_parse(const uint8_t *bytes, size_t length, bool is_ipv6, struct icmp_quote *quote);

/* What the addresses add to the checksum of a message: nothing in IPv4. */
static inline uint16_t icmp_pseudo_sum(const struct ip_address *source,
                                       const struct ip_address *destination, size_t length)
{
    return ip_is_v4(source) ? 0 : pseudo_header_sum(source, destination, PROTOCOL_ICMPV6, length);
}

#endif
