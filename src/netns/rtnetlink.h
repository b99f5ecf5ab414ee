/*
 * This module configures a network device, its addresses, neighbours and routes, as ip(8) would.
 * Each call returns 0 or -errno.
 */
#ifndef NETNS_RTNETLINK_H
#define NETNS_RTNETLINK_H

#include "netlink/netlink.h"
#include "wire/ethernet.h"

/* A device, and the NETLINK_ROUTE socket through which it is configured. */
struct rtnetlink_device {
    struct mnl_socket *netlink;
    unsigned index;
};

/* Do this while the device is down, or its queue is stopped for resizing. A zero `mac` is not set.
 */
int rtnetlink_set_link(struct rtnetlink_device device, uint32_t mtu, uint32_t queue_length,
                       const struct mac_address *mac);

int rtnetlink_set_up(struct rtnetlink_device device);

/* Sets the qdisc "noqueue", so that frames go straight to the device. */
int rtnetlink_set_noqueue(struct rtnetlink_device device);

/* Skips duplicate address detection. */
int rtnetlink_add_address(struct rtnetlink_device device, const struct sheaf_address *address,
                          unsigned prefix_length);

int rtnetlink_add_permanent_neighbour(struct rtnetlink_device device,
                                      const struct sheaf_address *address,
                                      const struct mac_address *mac);

/* With `onlink`, the gateway may lie outside all prefixes of the device. */
int rtnetlink_add_default_route(struct rtnetlink_device device, const struct sheaf_address *gateway,
                                bool onlink);

#endif
