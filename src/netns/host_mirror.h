/* pasta's network: the guest takes the host's own addresses and gateways, unless it is given some.
 */
#ifndef NETNS_HOST_MIRROR_H
#define NETNS_HOST_MIRROR_H

#include <net/if.h>

#include "gateway/network.h"
#include "process/log.h"

/* Zeroed, it leaves everything to the host. */
struct mirror {
    unsigned devices[FAMILY_COUNT]; /* the interfaces to copy from, by index */
    bool is_left_out[FAMILY_COUNT];
    bool keeps_gateway; /* as the real one, and so does not make it the loopback's alias */
};

/* Completes what the flags left unset in `network`, and gives the `name` of what it copied. */
bool mirror_complete(const struct mirror *mirror, struct network *network, char name[IF_NAMESIZE],
                     struct sheaf_error *error);

#endif
