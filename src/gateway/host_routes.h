/* The routes, addresses and interfaces that the host has just now, read through netlink_open(). */
#ifndef GATEWAY_HOST_ROUTES_H
#define GATEWAY_HOST_ROUTES_H

#include "gateway/network.h"

/* What it lacks is zero. Of several hops, it has the first. */
struct host_route {
    struct sheaf_address destination;
    unsigned prefix_length; /* in the family's own bits */
    uint8_t type;           /* RTN_UNICAST, RTN_LOCAL and so on */
    uint8_t table;
    uint32_t metric;
    unsigned device;
    struct sheaf_address gateway;
    struct sheaf_address source;
};

/* Those of every table. Returns 0 or -errno. */
int host_routes_each(int netlink, enum family family,
                     void (*visit)(const struct host_route *route, void *context), void *context);

/* The main table's best, if any, through `device` unless that is 0. Returns 0 or -errno. */
int host_routes_find_default(int netlink, enum family family, unsigned device,
                             struct host_route *best);

/* The one that the kernel would take to `address`; false if there is none. */
bool host_routes_match(int netlink, const struct sheaf_address *address, struct host_route *route);

/* The same with the source and the device that a datagram would get; zeroed if there is none. */
struct host_route host_routes_resolve(int netlink, const struct sheaf_address *address);

/* Whether the kernel takes packets for `address` as its own. */
bool host_has_address(int netlink, const struct sheaf_address *address);

/*
 * Whether it leads to a network that the host is in or knows. A default route does not, nor do the
 * wide routes with which a VPN overrides one, nor a route that leads to the guests themselves.
 * `taps` may be NULL.
 */
bool host_route_is_specific(int netlink, const struct host_route *route,
                            const struct tap_names *taps);

/*
 * Finds one of the device's, with its prefix length, that means something beyond its link. It is
 * the one that `address` holds, or else the first; one that is deprecated or tentative comes last.
 */
bool host_find_address(int netlink, unsigned device, enum family family,
                       struct sheaf_address *address, unsigned *prefix_length);

/* The interface's index, or 0. */
unsigned host_find_device(int netlink, const char name[IF_NAMESIZE]);

#endif
