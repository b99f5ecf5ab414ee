/*
 * Looks up the host's routes, and follows changes to its network: the outbound address and
 * interface, the host's own address, and IPv6 once the host has it. The kernel chooses each flow's
 * route and source, so little else depends on that network. All of it is read again after any
 * netlink notification, so notifications are never parsed.
 */
#include <errno.h>
#include <sys/socket.h>

#include "gateway/autoconf/server.h"
#include "gateway/dns/server.h"
#include "gateway/ports/port_table.h"
#include "gateway/udp/nat.h"

/*
 * While the interface is gone or has no address, the old binding stays. Traffic then fails, whereas
 * without a binding it would leak through another interface.
 */
static bool follow_outbound(const struct mnl_socket *netlink, enum family family,
                            struct outbound_binding *outbound)
{
    const struct outbound_binding old = *outbound;
    const unsigned device =
        outbound->interface[0] ? host_find_device(netlink, outbound->interface) : 0;
    unsigned length;
    if (device && outbound->device)
        outbound->device = device;
    else if (device)
        host_find_address(netlink, device, family, &outbound->source, &length);
    return outbound->device != old.device || !address_equal(&outbound->source, &old.source);
}

/* The source address of the host's default route. */
static bool find_main_address(const struct mnl_socket *netlink, enum family family,
                              struct sheaf_address *address)
{
    struct host_route route;
    unsigned length;
    if (host_routes_find_default(netlink, family, 0, &route) < 0 ||
        !host_find_address(netlink, route.device, family, &route.source, &length))
        return false;
    *address = route.source;
    return true;
}

static bool follow_alias(const struct mnl_socket *netlink, enum family family,
                         struct subnet *subnet)
{
    return subnet->follows_host && address_is_set(&subnet->host_alias) &&
           !host_has_address(netlink, &subnet->host) &&
           find_main_address(netlink, family, &subnet->host);
}

/* The guest configures an address in the host's prefix, from a router advertisement. */
static void start_ipv6(struct gateway *gateway, const struct mnl_socket *netlink)
{
    struct network *network = &gateway->settings.network;
    struct sheaf_address address;
    if (!find_main_address(netlink, FAMILY_IPV6, &address))
        return;
    network->awaits_ipv6 = false;
    network->subnets[FAMILY_IPV6] = (struct subnet){
        .guest = address,
        .prefix_length = IPV6_SUBNET_BITS,
        .gateway = subnet_made_up_gateway(FAMILY_IPV6),
    };
    for (unsigned number = 0; number < GUESTS_MAX; number++) {
        struct guest *guest = gateway->guests[number];
        if (!guest)
            continue;
        guest->network = network_of_guest(network, number);
        if (link_addresses_add_family(guest, FAMILY_IPV6) == 0)
            autoconf_server_start_ipv6(guest->autoconf);
    }
}

static void follow_settings(struct gateway *gateway)
{
    const struct mnl_socket *netlink = gateway->netlink;
    struct gateway_settings *settings = &gateway->settings;
    bool has_stale_flows = false;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        has_stale_flows |= follow_outbound(netlink, family, &settings->outbound[family]);
        has_stale_flows |= follow_alias(netlink, family, &settings->network.subnets[family]);
    }
    /* The guest's next datagram starts its flow again. */
    for (const struct guest *guest = NULL;
         has_stale_flows && (guest = guests_next(gateway, guest));)
        nat_end_all(guest->nat);
    if (settings->network.awaits_ipv6)
        start_ipv6(gateway, netlink);
}

#define NOTIFICATIONS_PER_ROUND 256

static void changed(int fd, unsigned events, void *context)
{
    struct gateway *gateway = context;
    (void)events;
    for (size_t i = 0; i < NOTIFICATIONS_PER_ROUND; i++) {
        if (recv(fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) < 0 && errno != ENOBUFS)
            break;
    }
    follow_settings(gateway);
    forwarder_check_sources(gateway->forwarder);
    if (gateway->ports)
        ports_follow_interfaces(gateway->ports);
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

/* ---- Route lookups ---- */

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
    loop_lock(gateway->loop);
    const bool overlaps = host_routes_match(gateway->netlink, address, &route) &&
                          host_route_is_specific(gateway->netlink, &route, network->taps);
    loop_unlock(gateway->loop);
    return overlaps;
}

struct host_route host_network_route_to(const struct gateway *gateway,
                                        const struct sheaf_address *address)
{
    if (!gateway->netlink)
        return (struct host_route){0};
    loop_lock(gateway->loop);
    const struct host_route route = host_routes_resolve(gateway->netlink, address);
    loop_unlock(gateway->loop);
    return route;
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
