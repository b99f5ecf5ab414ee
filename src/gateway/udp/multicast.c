/*
 * Forwards multicast and broadcast. The guest's datagram leaves on the host's LAN, as one of the
 * host's own would, and for a while any host that answers gets through. The gateway joins no group.
 */
#include "gateway/autoconf/server.h"
#include "gateway/udp/state.h"
#include "wire/prefix.h"

#define DHCPV6_CLIENT_PORT 546
#define DHCPV6_SERVER_PORT 547
#define IPV4_LINK_GROUPS 0xe00000U      /* 224.0.0.0/24, less its last byte */
#define GROUP_ANSWER_TIME (30 * SECOND) /* from the latest datagram to the group */
#define LOOPBACK_DEVICE 1
#define ABSENT_DEVICE INT32_MAX /* sending there fails */

bool multicast_has_address(const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    return ip_is_multicast(&ip) || ip_is_limited_broadcast(&ip);
}

bool multicast_is_forwarded(const struct nat *nat, const struct ip_info *ip_info, uint16_t port)
{
    const struct ip_address *group = &ip_info->destination;
    /* A lease from the host's LAN would be of no use to the guest, and might replace the host's. */
    if (port == DHCP_SERVER_PORT || port == DHCP_CLIENT_PORT || port == DHCPV6_CLIENT_PORT ||
        port == DHCPV6_SERVER_PORT || !ip_is_host(&ip_info->source))
        return false;
    if (!ip_is_v4(group))
        return ip_is_multicast(group) && ipv6_group_scope(group) >= IPV6_LINK_SCOPE;
    /* The broadcast address of the guest's network means the host's LAN only in a mirror of it. */
    return ip_is_multicast(group) || ip_is_limited_broadcast(group) ||
           nat->guest->network.is_mirror;
}

/* Discovery protocols send with a hop limit of 1, and mDNS must arrive with 255. Both stay. */
uint8_t multicast_hop_limit(const struct ip_address *group, uint8_t hop_limit)
{
    const bool is_of_link = ip_is_v4(group) ? ipv4_number(group) >> 8 == IPV4_LINK_GROUPS
                                            : ipv6_group_scope(group) == IPV6_LINK_SCOPE;
    return is_of_link || hop_limit <= 1 ? hop_limit : hop_limit - 1;
}

static unsigned find_default_device(const struct gateway *gateway, enum family family)
{
    static const struct sheaf_address afar[] = {
        [FAMILY_IPV4] = {{[10] = 0xff, 0xff, 1}}, [FAMILY_IPV6] = {{0x20}}};
    const unsigned device = host_network_route_to(gateway, &afar[family]).device;
    return device ? device : host_network_route_to(gateway, &afar[family_other(family)]).device;
}

/*
 * Linux has a route for IPv6's groups on every device, and would take the first. A host may keep
 * its own groups private by a route to the loopback, which a guest must not follow.
 */
unsigned multicast_device(const struct udp_flow *flow)
{
    const struct gateway *gateway = flow->nat->gateway;
    const struct sheaf_address *group = &flow->remote.address;
    const enum family family = family_of(group);
    const unsigned device = family == FAMILY_IPV6 ? find_default_device(gateway, family) : 0;
    if (device || host_network_route_to(gateway, group).device != LOOPBACK_DEVICE)
        return device;
    const unsigned instead = find_default_device(gateway, family);
    return instead ? instead : ABSENT_DEVICE;
}

struct udp_flow *multicast_accept_answer(const struct nat_binding *binding,
                                         const struct sheaf_endpoint *sender)
{
    struct udp_flow *flow = binding->latest_multicast;
    const struct ip_address ip = address_to_ip(&sender->address);
    /* A broadcast comes back to the host's own sockets, and guests are kept apart. */
    if (!flow || sheaf_now() > flow->expiry.used + GROUP_ANSWER_TIME || !ip_is_host(&ip) ||
        nat_is_of_any_guest(binding->nat->gateway, sender))
        return NULL;
    const struct sheaf_address apparent_peer =
        host_network_translate_client(binding->nat->gateway, binding->family, &sender->address);
    flow->path =
        (struct net_path){.local = address_to_ip(&apparent_peer), .remote = flow->path.remote};
    return flow;
}
