/* The network of a guest's namespace, set up from inside it. */
#ifndef NETNS_INTERFACE_H
#define NETNS_INTERFACE_H

#include <net/if.h>

#include "gateway/network.h"
#include "os/error.h"

#define INTERFACE_NAME "tap0"
#define INTERFACE_DEFAULT_MTU 65520
#define INTERFACE_QUEUE_LENGTH 16384

struct interface_plan {
    char name[IF_NAMESIZE];
    uint32_t mtu;
    struct mac_address mac;         /* or zero */
    struct mac_address gateway_mac; /* or zero, to leave it to ARP */
};

/*
 * Returns a descriptor of the TAP device, or -errno. One that has to be made goes with the last
 * descriptor, unless it `persists` for as long as the namespace.
 */
int interface_attach(const char *name, bool persists, struct sheaf_error *error);

/* Gives it the plan's MTU and link address, and brings up only the loopback. */
int interface_prepare(const struct interface_plan *plan, struct sheaf_error *error);

/* Also brings it up, with the guest's addresses and routes usable on return. */
int interface_configure(const struct interface_plan *plan, const struct network *network,
                        struct sheaf_error *error);

/* Lets everyone in the namespace bind low ports and ping. */
int interface_allow_ping_and_low_ports(struct sheaf_error *error);

#endif
