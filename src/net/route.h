/*
 * The routing table holds the routes of both families in one hash table. A longest-prefix match
 * tries each prefix length in use: at most 33 or 129 probes. Paths cache the result, and a router
 * compiles the table into a trie (forward/fib.h).
 */
#ifndef NET_ROUTE_H
#define NET_ROUTE_H

#include "api/switch.h"
#include "base/hash_table.h"
#include "net/net.h"
#include "wire/prefix.h"

struct route_key {
    struct ip_address prefix;
    struct ip_address gateway; /* zeros if the prefix is on the link */
    uint8_t length;            /* in all 128 bits */
    bool is_advertised;
};

struct route {
    struct table_node entry;
    struct route_key key;
    int8_t preference;
    struct interface *interface;
    struct list_node node;
    uint64_t expires;   /* if advertised */
    uint64_t failed_at; /* when its advertised gateway last did not answer, or 0 */
};

struct route_lengths {
    uint32_t routes[IP_BITS + 1];
    uint8_t in_use[IP_BITS + 1]; /* longest first */
    uint8_t in_use_count;
};

struct route_table {
    struct table table;
    struct route_lengths lengths[2]; /* IPv4, IPv6 */
    size_t gateway_routes;
    uint64_t version; /* rises when a route or a global address comes or goes */
};

static inline struct route *route_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct route, node);
}

static inline bool route_has_gateway(const struct route *route)
{
    return (route->key.gateway.words[0] | route->key.gateway.words[1]) != 0;
}

/*
 * `prefix_length` counts in the prefix's own family. A NULL `gateway` puts the prefix on the link.
 * Fails as interface_set_gateway() does, or with -EEXIST, or -ENOSPC past the limit.
 */
int interface_add_route(struct interface *interface, const struct ip_address *prefix,
                        unsigned prefix_length, const struct ip_address *gateway);

/* The same, but fails with -EADDRINUSE if the prefix has another route. It has no host bits. */
int interface_add_exclusive_route(struct interface *interface, const struct ip_address *prefix,
                                  unsigned prefix_length, const struct ip_address *gateway);

/* The key's prefix has no host bits. Fails with -ENOSPC or -ENOMEM. */
int route_add(struct interface *interface, const struct route_key *key, struct route **added);
struct route *route_find(const struct interface *interface, const struct route_key *key);
void route_remove(struct route *route);

/*
 * Returns the longest match, or NULL. A shorter match wins over one whose advertised router has
 * failed (RFC 4191 3.2). Among equals it favours `preferred`, which may be NULL.
 */
const struct route *route_lookup(const struct net *net, const struct ip_address *destination,
                                 const struct interface *preferred);

/* Returns the interface on which `address` is on-link, or NULL. `wanted` is NULL for any. */
struct interface *route_find_link(const struct net *net, const struct ip_address *address,
                                  const struct interface *wanted);

/* Fails as interface_set_gateway() does for an address that cannot be a gateway on this link. */
int route_check_gateway(const struct interface *interface, const struct ip_address *gateway);

/* Marks the advertised routes through this gateway, so that other routers are tried. */
void route_gateway_failed(struct interface *interface, const struct ip_address *gateway);

#endif
