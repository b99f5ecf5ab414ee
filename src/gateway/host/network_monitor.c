/*
 * The kernel chooses each flow's route and source, so little depends on the host's network. All of
 * that is read again after any notification, so notifications are never parsed.
 */
#include "gateway/host/network_monitor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#define NOTIFICATIONS_PER_ROUND 256

struct host_network {
    struct gateway *gateway;
    struct mnl_socket *netlink;
    struct mnl_socket *notifications;
    struct sheaf_watch *watch;
    host_change_handler *apply;
    struct list observers;
};

static void changed(int fd, unsigned events, void *context)
{
    const struct host_network *host = context;
    (void)events;
    for (size_t i = 0; i < NOTIFICATIONS_PER_ROUND; i++) {
        if (recv(fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) < 0 && errno != ENOBUFS)
            break;
    }
    host->apply(host->gateway, host->netlink);
    LIST_EACH (node, &host->observers) {
        struct host_observer *observer = CONTAINER_OF(node, struct host_observer, node);
        observer->changed(observer);
    }
}

/* An interface that comes, goes or is renamed matters only once it has addresses or routes. */
static int subscribe(struct host_network *host)
{
    const unsigned groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV4_RULE |
                            RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE | 1U << (RTNLGRP_IPV6_RULE - 1);
    host->notifications = netlink_open(NETLINK_ROUTE);
    if (!host->notifications || mnl_socket_bind(host->notifications, groups, MNL_SOCKET_AUTOPID))
        return -errno;
    return sheaf_watch_new(host->gateway->loop, mnl_socket_get_fd(host->notifications),
                           SHEAF_READABLE, changed, host, &host->watch);
}

int host_network_new(struct gateway *gateway, host_change_handler *apply,
                     struct host_network **host)
{
    struct host_network *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct host_network){
        .gateway = gateway, .apply = apply, .netlink = netlink_open(NETLINK_ROUTE)};
    list_init(&made->observers);
    const int result = made->netlink ? subscribe(made) : -errno;
    if (result < 0) {
        host_network_free(made);
        return result == -EAFNOSUPPORT || result == -EPERM || result == -EACCES ? 0 : result;
    }
    *host = made;
    return 0;
}

void host_network_free(struct host_network *host)
{
    if (!host)
        return;
    sheaf_watch_free(host->watch);
    netlink_close(host->notifications);
    netlink_close(host->netlink);
    free(host);
}

void host_network_observe(const struct gateway *gateway, struct host_observer *observer)
{
    if (gateway->host)
        list_append(&gateway->host->observers, &observer->node);
}

unsigned host_network_find_device(const struct gateway *gateway, const char name[IF_NAMESIZE])
{
    return host_find_device(gateway->host->netlink, name);
}

bool host_network_overlaps_at(const struct gateway *gateway, const struct sheaf_address *address)
{
    const struct gateway_settings *settings = &gateway->settings;
    const struct network *network = &settings->network;
    const struct subnet *subnet = &network->subnets[family_of(address)];
    const int guest = network_find_guest(network, address);
    struct host_route route;
    if (!gateway->host || !network_contains(network, address) ||
        address_equal(address, &subnet->gateway) || address_equal(address, &subnet->resolver) ||
        (guest >= 0 && (unsigned)guest < settings->guest_limit))
        return false;
    return host_routes_match(gateway->host->netlink, address, &route) &&
           host_route_is_specific(gateway->host->netlink, &route, network->taps);
}

struct host_route host_network_route_to(const struct gateway *gateway,
                                        const struct sheaf_address *address)
{
    return gateway->host ? host_routes_resolve(gateway->host->netlink, address)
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
