/* Gives a device addresses and routes, through the kernel's routing socket. */
#ifndef NETNS_NETLINK_H
#define NETNS_NETLINK_H

#include "gateway/netlink.h"

/* Each returns a negated errno on failure. */

/* Best before it is up, or its queue is stopped to be resized. A zero `mac` stays as it is. */
int netlink_shape(int netlink, unsigned device, uint32_t mtu, uint32_t queue_length,
                  const struct mac_address *mac);

int netlink_raise(int netlink, unsigned device);

/* Frames then go straight to the device. */
int netlink_drop_qdisc(int netlink, unsigned device);

/* Without duplicate address detection. */
int netlink_add_address(int netlink, unsigned device, const struct sheaf_address *address,
                        unsigned prefix_length);

/* A permanent one. */
int netlink_add_neighbour(int netlink, unsigned device, const struct sheaf_address *address,
                          const struct mac_address *mac);

/* A gateway that `is_afar` is on the link, although no prefix there has it. */
int netlink_add_default_route(int netlink, unsigned device, const struct sheaf_address *gateway,
                              bool is_afar);

#endif
