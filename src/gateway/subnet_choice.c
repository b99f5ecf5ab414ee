/*
 * Chooses the guests' subnets: those of --cidr, or ones that the host does not use. The choice
 * depends on the host's network alone, so it is the same from one start to the next.
 */
#include "gateway/network.h"

#include <errno.h>
#include <stdio.h>

#include "config/address_text.h"
#include "gateway/dns/resolv_conf.h"
#include "gateway/rules/rules.h"
#include "wire/prefix.h"

#define IPV4_LENGTH_MIN 8
#define IPV4_LENGTH_MAX 29 /* the gateway, the resolver and three guests */

#define RANGES 4
#define RANGE_SIZE 15
#define CANDIDATES (1 + RANGES * RANGE_SIZE)

static struct ip_address prefix_of(const struct subnet *subnet)
{
    const struct ip_address gateway = address_to_ip(&subnet->gateway);
    return ip_prefix(&gateway, ip_family_bits(&gateway) + subnet->prefix_length);
}

const char *cidr_format(const struct subnet *subnet, char text[CIDR_TEXT_SIZE])
{
    const struct sheaf_address prefix = address_from_ip(prefix_of(subnet));
    char address[SHEAF_ADDRESS_TEXT_SIZE];
    (void)snprintf(text, CIDR_TEXT_SIZE, "%s/%u", sheaf_address_format(&prefix, address),
                   subnet->prefix_length);
    return text;
}

/* ---- Parsing --cidr ---- */

/* Returns what is wrong, or NULL. */
static const char *read_network(const char *text, struct sheaf_address *address, unsigned *length)
{
    if (prefix_parse(text, address, length) != PREFIX_VALID)
        return "it is not a network; give one with its prefix length, like 10.9.0.0/24 or "
               "fd00:9::/64";
    const unsigned bits = *length;
    const struct ip_address ip = address_to_ip(address);
    if (!ip_is_v4(&ip) && bits != IPV6_SUBNET_BITS)
        return "guests configure their IPv6 addresses with SLAAC, which needs a /64; give that "
               "length";
    if (ip_is_v4(&ip) && (bits < IPV4_LENGTH_MIN || bits > IPV4_LENGTH_MAX))
        return "an IPv4 network must hold a gateway, a resolver and a guest; give /8 to /29";
    if (scope_of(&ip) != SCOPE_PUBLIC && scope_of(&ip) != SCOPE_PRIVATE)
        return "guests cannot have loopback, multicast or link-local addresses; give a private "
               "network, like 10.9.0.0/24 or fd00:9::/64";
    return NULL;
}

int cidr_parse(const char *text, struct network *network, struct sheaf_error *error)
{
    struct sheaf_address address;
    unsigned length;
    const char *fault = read_network(text, &address, &length);
    if (fault)
        return error_set(error, -EINVAL, "--cidr cannot be '%.64s': %s", text, fault);
    const struct ip_address ip = address_to_ip(&address);
    const struct sheaf_address prefix =
        address_from_ip(ip_prefix(&ip, ip_family_bits(&ip) + length));
    const struct subnet subnet = subnet_at(&prefix, length);
    char meant[CIDR_TEXT_SIZE];
    if (!address_equal(&prefix, &address))
        return error_set(error, -EINVAL, "--cidr %.64s has host bits set; write %s", text,
                         cidr_format(&subnet, meant));
    if (network_serves(network, family_of(&address)))
        return error_set(error, -EINVAL,
                         "--cidr names two %s networks; give at most one for each family",
                         family_name(family_of(&address)));
    network->subnets[family_of(&address)] = subnet;
    return 0;
}

/* ---- Avoiding the host's networks ---- */

struct search {
    const struct mnl_socket *netlink;
    const struct tap_names *taps;
    size_t count;
    struct subnet candidates[CANDIDATES];
    bool is_taken[CANDIDATES];
};

/*
 * The alternatives are far from the default, since a LAN's neighbouring subnets are often reached
 * by the default route, where no overlap shows. Each range lies in another private block, since a
 * VPN may take a whole one.
 */
static void add_alternatives(struct search *search, enum family family)
{
    static const uint8_t ipv4[RANGES][2] = {{10, 207}, {172, 29}, {192, 168}, {198, 19}};
    for (size_t range = 0; range < RANGES; range++) {
        for (uint8_t i = 0; i < RANGE_SIZE; i++) {
            const struct sheaf_address prefixes[] = {
                [FAMILY_IPV4] =
                    {{[10] = 0xff, 0xff, ipv4[range][0], ipv4[range][1], (uint8_t)(207 + i)}},
                [FAMILY_IPV6] = {{0xfd, (uint8_t)(0x5e + 0x20 * range), 0xaf, 0x07, [7] = i}},
            };
            search->candidates[search->count++] =
                subnet_at(&prefixes[family], search->candidates[0].prefix_length);
        }
    }
}

/* Addresses of different families differ within the first 96 bits. */
static bool overlaps(const struct subnet *subnet, const struct sheaf_address *address,
                     unsigned length)
{
    const struct ip_address prefix = prefix_of(subnet);
    const struct ip_address ip = address_to_ip(address);
    return ip_common_bits(&prefix, &ip) >=
           ip_family_bits(&prefix) + MIN(length, subnet->prefix_length);
}

static void avoid_host(struct search *search, const struct sheaf_address *address)
{
    for (size_t i = 0; i < search->count; i++)
        search->is_taken[i] |= overlaps(&search->candidates[i], address, IP_BITS);
}

/* The host's own addresses are routes too, in the local table. */
static void avoid_route(const struct host_route *route, void *context)
{
    struct search *search = context;
    avoid_host(search, &route->gateway);
    for (size_t i = 0; i < search->count; i++) {
        if (!search->is_taken[i] &&
            overlaps(&search->candidates[i], &route->destination, route->prefix_length))
            search->is_taken[i] = host_route_is_specific(search->netlink, route, search->taps);
    }
}

/* If all are taken the first stays, and the gateway answers for the host's neighbours in it. */
static size_t first_free(const struct search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        if (!search->is_taken[i])
            return i;
    }
    return 0;
}

void cidr_choose(struct network *network, bool overlapped[FAMILY_COUNT])
{
    struct resolv_conf resolvers = {0};
    resolv_conf_read_host(&resolvers);
    /* A dump is walked while a device is looked up, so each has its own socket. */
    struct mnl_socket *dump = netlink_open(NETLINK_ROUTE);
    struct mnl_socket *lookup = network->taps->count ? netlink_open(NETLINK_ROUTE) : NULL;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        struct search search = {
            .netlink = lookup, .taps = lookup ? network->taps : NULL, .count = 1};
        const bool is_given = network_serves(network, family);
        search.candidates[0] =
            is_given ? network->subnets[family] : network_default().subnets[family];
        if (!is_given)
            add_alternatives(&search, family);
        for (size_t i = 0; i < resolvers.count; i++)
            avoid_host(&search, &resolvers.list[i].address);
        if (dump)
            host_routes_each(dump, family, avoid_route, &search);
        network->subnets[family] = search.candidates[first_free(&search)];
        network->subnets[family].has_moved = first_free(&search) > 0;
        overlapped[family] = search.is_taken[0];
    }
    netlink_close(dump);
    netlink_close(lookup);
}
