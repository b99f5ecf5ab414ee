/*
 * The destination cache (RFC 4861 5.1) keeps what ICMP has said about single hosts: their path MTUs
 * (RFC 1191, RFC 8201), and the next hops that redirects named. Entries expire, so that changes of
 * the path are found.
 */
#ifndef NET_DESTINATION_CACHE_H
#define NET_DESTINATION_CACHE_H

#include "base/hash_table.h"
#include "net/route.h"

#define DESTINATIONS_MAX 1024 /* path MTUs and redirects together */
#define DESTINATION_LIFETIME (600 * SECOND)

/* On an IPv4 path with a smaller MTU, the routers are allowed to fragment. */
#define PATH_MTU_FLOOR_IPV4 552U

struct destination_cache {
    struct table table;
    struct list by_age;
};

void destination_cache_destroy(struct net *net);

/* Returns UINT32_MAX if nothing is known. */
uint32_t destination_mtu(const struct net *net, const struct ip_address *remote, uint16_t scope);

/* Returns the next hop that a redirect named for `remote`, or else the route's gateway. */
const struct ip_address *destination_next_hop(const struct route *route,
                                              const struct ip_address *remote);

/* Evicts the oldest entry if it must. Without memory it remembers nothing. */
void destination_set_mtu(struct net *net, const struct ip_address *remote, uint16_t scope,
                         uint32_t mtu);

/* Forgets the redirects to `next_hop`, or with NULL all those of the interface. */
void destination_forget_redirects(const struct interface *interface,
                                  const struct ip_address *next_hop);

#endif
