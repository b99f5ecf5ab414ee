/* This module gives a guest the host's own addresses and gateways, as pasta does. */
#ifndef NETNS_HOST_MIRROR_H
#define NETNS_HOST_MIRROR_H

#include <net/if.h>

#include "gateway/network.h"
#include "os/error.h"

/* If it is zeroed, both families are copied from the interfaces of the default routes. */
struct host_mirror {
    unsigned devices[FAMILY_COUNT]; /* the interfaces to copy from, by index */
    bool is_left_out[FAMILY_COUNT];
    bool keeps_gateway; /* its address is not mapped to the host's loopback */
};

/* Fills in what is unset in `network`, and gives the `name` of the interface that it copied. */
bool host_mirror_complete(const struct host_mirror *mirror, struct network *network,
                          char name[IF_NAMESIZE], struct sheaf_error *error);

#endif
