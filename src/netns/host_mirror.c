#include "netns/host_mirror.h"

#include <errno.h>
#include <stdio.h>

#include "netlink/host_routes.h"
#include "netns/interface.h"
#include "wire/prefix.h"

/* For a host that has no IPv4 address yet. */
static const struct sheaf_address link_local_guest = {{[10] = 0xff, 0xff, 169, 254, 2, 1}};

/* What the host has in one family. Whatever it lacks is zero. */
struct host_config {
    struct host_route route;
    struct sheaf_address address;
    unsigned prefix_length;
};

static bool read_host(unsigned device, enum family family, struct host_config *host,
                      struct sheaf_error *error)
{
    struct mnl_socket *netlink = netlink_open(NETLINK_ROUTE);
    const int result =
        netlink ? host_routes_find_default(netlink, family, device, &host->route) : -errno;
    if (device)
        host->route.device = device;
    struct sheaf_address address = host->route.source;
    if (!result &&
        host_find_address(netlink, host->route.device, family, &address, &host->prefix_length))
        host->address = address;
    netlink_close(netlink);
    return !result || fail_with(error, "cannot read the host's routes: %s; check 'ip route'",
                                strerror(-result));
}

static unsigned choose_length(const struct sheaf_address *guest, const struct host_config *host)
{
    if (family_of(guest) == FAMILY_IPV6)
        return IPV6_SUBNET_BITS;
    if (address_equal(guest, &host->address))
        return host->prefix_length;
    const uint8_t first = guest->bytes[IPV4_MAPPED_OFFSET];
    if (first < 128) /* by the address's class */
        return 8;
    return first < 192 ? 16 : 24;
}

static bool complete(const struct host_mirror *mirror, const struct host_config *host,
                     struct subnet *subnet, struct sheaf_error *error)
{
    if (!subnet->prefix_length)
        subnet->prefix_length = choose_length(&subnet->guest, host);
    if (!address_is_set(&subnet->gateway))
        subnet->gateway = host->route.gateway;
    if (!mirror->keeps_gateway && !address_is_set(&subnet->loopback_alias))
        subnet->loopback_alias = subnet->gateway;
    /* The alias may hide the router that resolv.conf names, as at most homes. */
    const struct ip_address alias = address_to_ip(&subnet->loopback_alias);
    if (!address_is_set(&subnet->resolver) && !ip_is_link_local(&alias))
        subnet->resolver = subnet->loopback_alias;
    if (!address_is_set(&subnet->gateway))
        subnet->gateway = subnet_made_up_gateway(family_of(&subnet->guest));
    subnet->host = subnet->guest;
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    const struct sheaf_address *guest = &subnet->guest;
    if (address_equal(guest, &subnet->gateway) || address_equal(guest, &subnet->resolver) ||
        address_equal(guest, &subnet->loopback_alias) || address_equal(guest, &subnet->host_alias))
        return fail_with(error, "%s is the guest's address and has another use too; change one",
                         sheaf_address_format(guest, text));
    return true;
}

static bool choose_guests(const struct host_mirror *mirror, struct host_config hosts[FAMILY_COUNT],
                          struct network *network, struct sheaf_error *error)
{
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        if (mirror->is_left_out[family])
            continue;
        if (!read_host(mirror->devices[family], family, &hosts[family], error))
            return false;
        struct subnet *subnet = &network->subnets[family];
        if (!network_serves(network, family))
            subnet->guest = hosts[family].address;
        subnet->follows_host = address_equal(&subnet->guest, &hosts[family].address);
    }
    /* Once it runs, a guest can still be given IPv6, by an advertisement, but not IPv4. */
    if (!mirror->is_left_out[FAMILY_IPV4] && !network_serves(network, FAMILY_IPV4))
        network->subnets[FAMILY_IPV4].guest = link_local_guest;
    network->awaits_ipv6 = !mirror->is_left_out[FAMILY_IPV6] &&
                           !network_serves(network, FAMILY_IPV6) && !network->lacks_advertisements;
    return network_serves(network, FAMILY_IPV4) || network_serves(network, FAMILY_IPV6) ||
           fail_with(error, "there is no IPv6 address to copy; give one with -a, or leave -6 out");
}

bool host_mirror_complete(const struct host_mirror *mirror, struct network *network,
                          char name[IF_NAMESIZE], struct sheaf_error *error)
{
    struct host_config hosts[FAMILY_COUNT] = {0};
    if (!choose_guests(mirror, hosts, network, error))
        return false;
    network->is_mirror = true;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        struct subnet *subnet = &network->subnets[family];
        const bool is_described = network_serves(network, family) ||
                                  address_is_set(&subnet->gateway) || subnet->prefix_length;
        if (!is_described) {
            *subnet = (struct subnet){0}; /* Podman gives its aliases whatever the host has */
            continue;
        }
        if (mirror->is_left_out[family] || !network_serves(network, family))
            return fail_with(error, "-a, -n or -g is for %s, which is %s", family_name(family),
                             mirror->is_left_out[family]
                                 ? "turned off by -4, -6 or an MTU below 1280; leave one out"
                                 : "not on the host; give an address with -a");
        if (!complete(mirror, &hosts[family], subnet, error))
            return false;
    }
    const bool has_ipv4 = address_is_set(&hosts[FAMILY_IPV4].address);
    const struct host_config *copied = &hosts[has_ipv4 ? FAMILY_IPV4 : FAMILY_IPV6];
    if (!address_is_set(&copied->address) || !if_indextoname(copied->route.device, name))
        snprintf(name, IF_NAMESIZE, "%s", INTERFACE_NAME);
    return true;
}
