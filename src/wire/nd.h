/* This module parses and writes neighbour discovery messages (RFC 4861). */
#ifndef WIRE_ND_H
#define WIRE_ND_H

#include "wire/ethernet.h"
#include "wire/icmp.h"

#define ND_HOP_LIMIT 255
#define ND_EMIT_MAX 40
#define ND_ADVERTISEMENT_MAX 88
#define ND_NONCE_SIZE 6
#define ND_FOREVER UINT32_MAX

enum nd_flag {
    ND_ROUTER = 0x80,
    ND_SOLICITED = 0x40,
    ND_OVERRIDE = 0x20,
};

struct nd_message {
    uint8_t type;
    bool has_mac; /* the target's in a neighbour advertisement or redirect, else the sender's */
    struct mac_address mac;

    /* About a neighbour. */
    uint8_t flags; /* enum nd_flag */
    bool has_nonce;
    uint8_t nonce[ND_NONCE_SIZE];
    struct ip_address target;
    struct ip_address destination; /* of a redirect */

    /* From a router. Zeros say nothing, except in the lifetime. */
    uint8_t hop_limit;
    int8_t preference; /* -1, 0 or 1 (RFC 4191) */
    uint16_t router_seconds;
    uint32_t reachable_milliseconds;
    uint32_t retransmit_milliseconds;
    uint32_t mtu;

    const uint8_t *options; /* inside the bytes that were parsed */
    size_t options_length;
};

struct nd_prefix {
    struct ip_address prefix;
    uint8_t length;
    bool on_link;
    bool autonomous;
    uint32_t valid_seconds;
    uint32_t preferred_seconds;
};

/* A route information option (RFC 4191 2.3). */
struct nd_route {
    struct ip_address prefix;
    uint8_t length;
    int8_t preference;
    uint32_t seconds;
};

/* Reads a router message, a neighbour message or a redirect. False if it is malformed. */
bool nd_parse(const uint8_t *bytes, size_t length, struct nd_message *message);

/* Reads the prefix options of a parsed message in turn. `*position` starts at 0. */
bool nd_next_prefix(const struct nd_message *message, size_t *position, struct nd_prefix *prefix);

/* Likewise for its route information options. */
bool nd_next_route(const struct nd_message *message, size_t *position, struct nd_route *route);

/* Writes a router solicitation or either neighbour message, with checksum 0. Returns its size. */
size_t nd_emit(const struct nd_message *message, uint8_t bytes[ND_EMIT_MAX]);

/* The same for a router advertisement. The resolver (RFC 8106) is valid as long as the prefix. */
size_t nd_emit_advertisement(const struct nd_message *message, const struct nd_prefix *prefix,
                             const struct ip_address *resolver,
                             uint8_t bytes[ND_ADVERTISEMENT_MAX]);

#endif
