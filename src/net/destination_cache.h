/*
 * The destination cache (RFC 4861 5.1): what ICMP has taught about single hosts, which is their
 * path MTUs (RFC 1191, RFC 8201) and the next hops that redirects named.
 */
#ifndef NET_DESTINATION_CACHE_H
#define NET_DESTINATION_CACHE_H

#include "base/hash_table.h"
#include "net/route.h"

#define DESTINATIONS_MAX 1024 /* path MTUs and redirects together */
#define DESTINATION_LIFETIME (600 * SECOND)

/* A narrower IPv4 path is crossed by letting its routers fragment. */
#define PATH_MTU_FLOOR_IPV4 552U

struct destination_cache {
    struct table table;
    struct list by_age;
    struct timer timer;
};

int destination_cache_init(struct net *net);

/* Copes with a zeroed cache. */
void destination_cache_destroy(struct net *net);

/* UINT32_MAX if nothing is known. */
uint32_t destination_mtu(const struct net *net, const struct ip_address *remote, uint16_t scope);

/* The gateway of `route`, which leads to `remote`, or the next hop that has taken its place. */
const struct ip_address *destination_next_hop(const struct route *route,
                                              const struct ip_address *remote);

/* Both push out the oldest entry if need be. Without memory they remember nothing. */
void destination_set_mtu(struct net *net, const struct ip_address *remote, uint16_t scope,
                         uint32_t mtu);
void destination_set_next_hop(const struct route *route, const struct ip_address *remote,
                              const struct ip_address *next_hop);

/* Those to `next_hop`, or with NULL all of the interface. */
void destination_forget_redirects(const struct interface *interface,
                                  const struct ip_address *next_hop);

#endif
