/* What the router and the express lane share: which packets are plain, and the cached ways out. */
#ifndef FORWARD_ROUTER_RULES_H
#define FORWARD_ROUTER_RULES_H

#include "forward/fib.h"
#include "forward/transit.h"

#define WAY_CACHE_BITS 10

struct way_key {
    const struct route *route;
    uint64_t host[2]; /* the destination, unless the route has a gateway */
};

/* Spares most packets the tables of neighbours and stations. A collision costs only that. */
struct cached_way {
    struct way_key key;
    uint64_t generation;
    uint64_t expires;
    struct way_out way;
};

struct router {
    struct fib fib;
    struct cached_way ways[1U << WAY_CACHE_BITS];
};

enum verdict {
    VERDICT_PLAIN,
    VERDICT_UNUSUAL,
    VERDICT_MARTIAN,
    VERDICT_HOST,
};

/* RFC 1812 5.3.7, and RFC 3927 7 for 169.254/16. */
static inline bool ipv4_is_routable(uint32_t address)
{
    const uint32_t first = address >> 24;
    return first != 0 && first != 127 && first < 224 && address >> 16 != 0xa9fe;
}

static inline enum verdict judge_ipv4(const struct interface *entry, const uint8_t *ip)
{
    const uint32_t source = load32(ip + IPV4_SOURCE_OFFSET);
    const uint32_t destination = load32(ip + IPV4_DESTINATION_OFFSET);
    if (!ipv4_is_routable(destination))
        return destination >> 28 == 0xe || destination == UINT32_MAX ? VERDICT_HOST
                                                                     : VERDICT_MARTIAN;
    if (!ipv4_is_routable(source))
        return VERDICT_MARTIAN;
    LIST_EACH (node, &entry->locals[false]) {
        if (source == ipv4_number(&local_of(node)->address) || source == local_of(node)->broadcast)
            return VERDICT_MARTIAN;
    }
    return ipv4_header_size(ip) == IPV4_HEADER_SIZE && ip[IPV4_TTL_OFFSET] > 1 ? VERDICT_PLAIN
                                                                               : VERDICT_UNUSUAL;
}

/* ::/64 holds the unspecified address, loopback, and the forms that embed IPv4. */
static inline enum verdict judge_ipv6(const struct interface *entry, const uint8_t *ip)
{
    const struct ip_address source = ip_load(ip + IPV6_SOURCE_OFFSET);
    const struct ip_address destination = ip_load(ip + IPV6_DESTINATION_OFFSET);
    if (destination.bytes[0] == 0xff || ip_is_link_local(&destination))
        return VERDICT_HOST;
    if (destination.words[0] == 0 || source.words[0] == 0 || source.bytes[0] == 0xff)
        return VERDICT_MARTIAN;
    LIST_EACH (node, &entry->locals[true]) {
        if (ip_equal(&source, &local_of(node)->address))
            return VERDICT_MARTIAN;
    }
    return ip[IPV6_HOP_LIMIT_OFFSET] > 1 && ip[IPV6_NEXT_HEADER_OFFSET] != IPV6_HOP_BY_HOP &&
                   !ip_is_link_local(&source)
               ? VERDICT_PLAIN
               : VERDICT_UNUSUAL;
}

static inline struct fib_query router_ask(const struct router *router, const uint8_t *ip,
                                          bool is_ipv6)
{
    const size_t at = is_ipv6 ? IPV6_DESTINATION_OFFSET : IPV4_DESTINATION_OFFSET;
    return fib_lookup_start(&router->fib, ip + at, is_ipv6);
}

static inline struct way_key way_key_for(const struct route *route, const uint8_t *ip, bool is_ipv6)
{
    struct way_key key = {.route = route};
    if (route_has_gateway(route))
        return key;
    if (is_ipv6)
        memcpy(key.host, ip + IPV6_DESTINATION_OFFSET, sizeof key.host);
    else
        key.host[1] = load32(ip + IPV4_DESTINATION_OFFSET);
    return key;
}

/* The table's answers count up, so this hash keeps hundreds of gateways apart. */
static inline struct cached_way *way_cache_place(struct router *router, uint32_t answer,
                                                 struct way_key key)
{
    const uint64_t mixed = answer ^ key.host[0] ^ key.host[1] ^ key.host[1] >> 32;
    return &router->ways[mixed * UINT64_C(0x9e3779b97f4a7c15) >> (64 - WAY_CACHE_BITS)];
}

/* A way that is cached has a link. */
static inline bool way_is_cached(const struct net *net, const struct cached_way *cached,
                                 struct way_key key)
{
    return cached->key.route == key.route && cached->key.host[0] == key.host[0] &&
           cached->key.host[1] == key.host[1] && cached->generation == net->generation &&
           cached->expires > net->runtime->now;
}

/* Caches the way to a neighbour that is known, for the packet with this header. Else false. */
bool way_renew(struct cached_way *cached, struct way_key key, const uint8_t *ip, bool is_ipv6);

#endif
