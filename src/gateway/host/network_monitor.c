/*
 * The kernel chooses each flow's route and source, so little depends on the host's network. All of
 * that is read again after any notification, so notifications are never parsed.
 */
#include "gateway/host/network_monitor.h"

#include <errno.h>
#include <sys/socket.h>

#define NOTIFICATIONS_PER_ROUND 256

static void changed(int fd, unsigned events, void *context)
{
    const struct gateway *gateway = context;
    (void)events;
    for (size_t i = 0; i < NOTIFICATIONS_PER_ROUND; i++) {
        if (recv(fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) < 0 && errno != ENOBUFS)
            break;
    }
    LIST_EACH (node, &gateway->host_observers) {
        struct host_observer *observer = CONTAINER_OF(node, struct host_observer, node);
        observer->changed(observer);
    }
}

/* An interface that comes, goes or is renamed matters only once it has addresses or routes. */
int host_network_start(struct gateway *gateway)
{
    const unsigned groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV4_RULE |
                            RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE | 1U << (RTNLGRP_IPV6_RULE - 1);
    if ((gateway->netlink = netlink_open(NETLINK_ROUTE)) &&
        (gateway->notifications = netlink_open(NETLINK_ROUTE)) &&
        mnl_socket_bind(gateway->notifications, groups, MNL_SOCKET_AUTOPID) == 0)
        return sheaf_watch_new(gateway->loop, mnl_socket_get_fd(gateway->notifications),
                               SHEAF_READABLE, changed, gateway, &gateway->notifications_watch);
    const int result = -errno;
    host_network_stop(gateway);
    return result == -EAFNOSUPPORT || result == -EPERM || result == -EACCES ? 0 : result;
}

void host_network_stop(struct gateway *gateway)
{
    sheaf_watch_free(gateway->notifications_watch);
    netlink_close(gateway->notifications);
    netlink_close(gateway->netlink);
    gateway->netlink = gateway->notifications = NULL;
}

bool host_network_overlaps_at(const struct gateway *gateway, const struct sheaf_address *address)
{
    const struct gateway_settings *settings = &gateway->settings;
    const struct network *network = &settings->network;
    const struct subnet *subnet = &network->subnets[family_of(address)];
    const int guest = network_find_guest(network, address);
    struct host_route route;
    if (!gateway->netlink || !network_contains(network, address) ||
        address_equal(address, &subnet->gateway) || address_equal(address, &subnet->resolver) ||
        (guest >= 0 && (unsigned)guest < settings->guest_limit))
        return false;
    return host_routes_match(gateway->netlink, address, &route) &&
           host_route_is_specific(gateway->netlink, &route, network->taps);
}

struct host_route host_network_route_to(const struct gateway *gateway,
                                        const struct sheaf_address *address)
{
    return gateway->netlink ? host_routes_resolve(gateway->netlink, address)
                            : (struct host_route){0};
}

struct sheaf_address host_network_translate_client(const struct gateway *gateway,
                                                   enum family family,
                                                   const struct sheaf_address *client)
{
    const struct network *network = &gateway->settings.network;
    if (!network->is_mirror && family_of(client) == family &&
        host_network_overlaps_at(gateway, client))
        return *client;
    return network_translate_client(network, family, client);
}
