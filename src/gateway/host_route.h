/* Asks the host's kernel how it would reach an address. Routes change, so ask each time. */
#ifndef GATEWAY_HOST_ROUTE_H
#define GATEWAY_HOST_ROUTE_H

#include "gateway/network.h"

/* Zeroed if there is no route, or no answer. */
struct host_route {
    struct sheaf_address source;
    unsigned device;   /* its index */
    bool is_local;     /* the address is the host's own */
    bool is_broadcast; /* of one of the host's networks */
};

/* A descriptor for the next call, or -1. A confined gateway can no longer make one. */
int host_routes_open(void);

struct host_route host_route_to(int routes, const struct sheaf_address *target);

#endif
