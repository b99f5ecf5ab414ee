/* The gateway's addresses on a guest's link, and proxy ARP and NDP for other hosts. */
#include <errno.h>

#include "api/links.h"
#include "gateway/guest.h"
#include "wire/prefix.h"

bool link_addresses_is_proxied(const struct guest *guest, const struct ip_address *ip)
{
    const struct network *network = &guest->network;
    const struct sheaf_address address = address_from_ip(*ip);
    const enum family family = family_of(&address);
    if (!network_serves(network, family))
        return false;
    if (!network->is_mirror)
        return host_network_overlaps_at(guest->gateway, &address);
    return ip_is_host(ip) && !ip_is_link_local(ip) &&
           !address_equal(&address, &network->subnets[family].guest);
}

static bool answers_for(struct proxy_handler *proxy, const struct ip_address *ip)
{
    return link_addresses_is_proxied(CONTAINER_OF(proxy, struct guest, proxy), ip);
}

/* An address may have several roles. In a mirror it may lie outside the guest's prefix. */
static int add_address(const struct guest *guest, const struct subnet *subnet,
                       const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    if (!address_is_set(address) || ip_is_link_local(&ip))
        return 0;
    const unsigned length =
        guest->network.is_mirror ? IP_BITS - ip_family_bits(&ip) : subnet->prefix_length;
    const int result = sheaf_link_add_address(guest->link, address, length);
    return result == -EEXIST ? 0 : result;
}

int link_addresses_add_family(const struct guest *guest, enum family family)
{
    const struct subnet *subnet = &guest->network.subnets[family];
    int result = add_address(guest, subnet, &subnet->gateway);
    if (!result)
        result = add_address(guest, subnet, &subnet->resolver);
    if (!result)
        result = add_address(guest, subnet, &subnet->loopback_alias);
    if (!result && family == FAMILY_IPV6) {
        const struct ip_address link_local = network_gateway_link_local(&guest->network);
        result = stack_set_link_local(guest->link, &link_local);
    }
    if (!result && guest->network.is_mirror)
        result = sheaf_link_add_route(guest->link, &subnet->guest, 0, NULL);
    return result;
}

int link_addresses_add(struct guest *guest)
{
    int result = 0;
    for (enum family family = 0; family < FAMILY_COUNT && !result; family++) {
        if (network_serves(&guest->network, family))
            result = link_addresses_add_family(guest, family);
    }
    guest->proxy = (struct proxy_handler){.answers_for = answers_for};
    stack_set_proxy_handler(guest->link, &guest->proxy);
    return result;
}
