/*
 * Keeps the settings that are copied from the host's network up to date: the outbound address and
 * interface, the host's own address, and IPv6 once the host has it.
 */
#include "gateway/autoconf/server.h"
#include "gateway/link_addresses.h"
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

void host_changes_apply(struct host_observer *observer)
{
    struct gateway *gateway = CONTAINER_OF(observer, struct gateway, host_changes);
    const struct mnl_socket *netlink = gateway->netlink;
    struct gateway_settings *settings = &gateway->settings;
    bool has_stale_flows = false;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        has_stale_flows |= follow_outbound(netlink, family, &settings->outbound[family]);
        has_stale_flows |= follow_alias(netlink, family, &settings->network.subnets[family]);
    }
    /* The guest's next datagram starts its flow again. */
    for (size_t i = 0; has_stale_flows && i < GUESTS_MAX; i++) {
        if (gateway->guests[i])
            nat_end_all(gateway->guests[i]->nat);
    }
    if (settings->network.awaits_ipv6)
        start_ipv6(gateway, netlink);
}
