/* This module makes and configures a guest's TAP device, from inside the guest's namespace. */
#ifndef NETNS_INTERFACE_H
#define NETNS_INTERFACE_H

#include <net/if.h>

#include "gateway/network.h"
#include "process/control_channel.h"

#define INTERFACE_NAME "tap0"
#define INTERFACE_DEFAULT_MTU 65520

enum interface_setup {
    SETUP_NONE,
    SETUP_LINK, /* sets its MTU and MAC address, and brings up only the loopback */
    SETUP_ALL,  /* also brings it up, with the guest's addresses and routes usable at once */
};

struct interface_config {
    char name[IF_NAMESIZE];
    uint32_t mtu;
    struct mac_address mac; /* or zero, for a random one */
    struct mac_address gateway_mac;
    enum interface_setup setup;
    bool persists; /* as long as the namespace; otherwise a new device goes with its descriptor */
};

/*
 * Attaches to the TAP device, which it makes if need be, and sends it over `channel` to the
 * gateway. The message is CONTROL_READY, with the length of the device's queue as its number. After
 * the device come the descriptors of /proc/net/tcp and tcp6, as far as those exist.
 */
int interface_hand_over(const struct interface_config *config, const struct network *network,
                        int channel, struct sheaf_error *error);

/* Sets the namespace's TCP sysctls to suit a gateway on the same machine, as far as it can. */
void interface_tune_tcp(void);

/* Lets every user in the namespace ping, and bind ports below 1024. */
int interface_allow_ping_and_low_ports(struct sheaf_error *error);

#endif
