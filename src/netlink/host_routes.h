/* This module reads the host's current routes, addresses and interfaces over NETLINK_ROUTE. */
#ifndef NETLINK_HOST_ROUTES_H
#define NETLINK_HOST_ROUTES_H

#include <net/if.h>

#include "netlink/netlink.h"

#define TAPS_MAX 16

/* The host's devices that guests are served on. Its routes through them lead to the guests. */
struct tap_names {
    size_t count;
    char names[TAPS_MAX][IF_NAMESIZE];
};

/* Fields that a route lacks are zero. A multipath route is given with its first hop. */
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

/* Visits the routes of every table. Returns 0 or -errno. */
int host_routes_each(const struct mnl_socket *netlink, enum family family,
                     void (*visit)(const struct host_route *route, void *context), void *context);

/* Finds the main table's best default route, through `device` unless that is 0. `best` is zeroed if
 * there is none. Returns 0 or -errno. */
int host_routes_find_default(const struct mnl_socket *netlink, enum family family, unsigned device,
                             struct host_route *best);

/* Finds the route that the kernel would take to `address`. Returns false if there is none. */
bool host_routes_match(const struct mnl_socket *netlink, const struct sheaf_address *address,
                       struct host_route *route);

/* Gives the source and the device that a datagram to `address` would get, or a zeroed route. */
struct host_route host_routes_resolve(const struct mnl_socket *netlink,
                                      const struct sheaf_address *address);

/* Whether the kernel takes packets for `address` as its own. */
bool host_has_address(const struct mnl_socket *netlink, const struct sheaf_address *address);

/*
 * Whether the route leads to a network that the host is in or knows. A default route does not, nor
 * do the wide routes with which a VPN overrides one, nor a route that leads to the guests
 * themselves. `taps` may be NULL.
 */
bool host_route_is_specific(const struct mnl_socket *netlink, const struct host_route *route,
                            const struct tap_names *taps);

/*
 * Finds an address of the device that is not link-local, and its prefix length. It prefers the one
 * that `address` holds, and then the first. Deprecated and tentative ones come last.
 */
bool host_find_address(const struct mnl_socket *netlink, unsigned device, enum family family,
                       struct sheaf_address *address, unsigned *prefix_length);

/* The interface's index, or 0. */
unsigned host_find_device(const struct mnl_socket *netlink, const char name[IF_NAMESIZE]);

#endif
