/* Describes the network that guests see. They are numbered from 0, with consecutive addresses. */
#ifndef GATEWAY_NETWORK_H
#define GATEWAY_NETWORK_H

#include <net/if.h>

#include <sheaf/host.h>

#include "netlink/host_routes.h"

#define DNS_PORT 53
#define GUESTS_MAX 128
#define IPV6_SUBNET_BITS 64

/* All but `guest` and `gateway` may be left unset. A family without those two is not served. */
struct subnet {
    struct sheaf_address guest; /* of guest 0 */
    unsigned prefix_length;     /* in the family's own bits */
    struct sheaf_address gateway;
    struct sheaf_address resolver;
    struct sheaf_address loopback_alias; /* maps to the open ports of the host's loopback */
    struct sheaf_address host_alias;     /* maps to `host` */
    struct sheaf_address host;           /* at first, the guest's address as it is used outside */
    bool follows_host;                   /* `host` changes when the host loses that address */
    bool has_moved; /* from the default network, whose addresses still name guests */
};

struct network {
    struct subnet subnets[FAMILY_COUNT];
    bool is_mirror; /* it copies the host's network, so its other addresses are real hosts */
    bool lacks_dhcp;
    bool lacks_advertisements;
    bool awaits_ipv6;             /* a mirror that gains IPv6 once the host has it */
    const struct tap_names *taps; /* or NULL */
};

/*
 * Puts the gateway and the loopback alias at host number 2, the resolver at 3 and the guest at 100.
 * In a network that is too small for that, the guest is at 4.
 */
struct subnet subnet_at(const struct sheaf_address *prefix, unsigned prefix_length);

/* A link-local gateway address, for mirroring a route that has none, such as a tunnel's. */
struct sheaf_address subnet_made_up_gateway(enum family family);

/* 10.0.2.0/24 and fd00::/64. */
struct network network_default(void);

static inline bool network_serves(const struct network *network, enum family family)
{
    return address_is_set(&network->subnets[family].guest);
}

/* The network with this guest as its first. Both families end in the same digits: .110, ::110. */
struct network network_of_guest(const struct network *network, unsigned number);
const char *network_name_guest(const struct network *network, unsigned number,
                               char text[SHEAF_ADDRESS_TEXT_SIZE]);

/* How many guests have an address in it, up to GUESTS_MAX. */
unsigned network_capacity(const struct network *network);

/* The number of the guest that this address is meant for, or -1. */
int network_find_guest(const struct network *network, const struct sheaf_address *address);

/* The same for an address that the user gave, who may not know that the network has moved. */
int network_find_named_guest(const struct network *network, const struct sheaf_address *address);

/* The gateway's addresses on a link. They survive a restart, because guests cache them. */
struct mac_address network_gateway_mac(const struct network *network);
struct ip_address network_gateway_link_local(const struct network *network);

bool network_contains(const struct network *network, const struct sheaf_address *address);

/*
 * How a client of a published port appears to the guest, whose address is of `family`: as itself,
 * as its alias, or as the gateway if the guest could not answer its address.
 */
struct sheaf_address network_translate_client(const struct network *network, enum family family,
                                              const struct sheaf_address *client);

/* ---- subnet_choice.c ---- */

/* Parses a --cidr into the subnet of its family, which must still be zero. 0 or -EINVAL. */
int cidr_parse(const char *text, struct network *network, struct sheaf_error *error);

/*
 * Gives each family that has no subnet the default one, or another if the host's addresses, routes
 * or resolvers overlap that. `overlapped` says for each whether the first choice did overlap.
 */
void cidr_choose(struct network *network, bool overlapped[FAMILY_COUNT]);

#define CIDR_TEXT_SIZE (SHEAF_ADDRESS_TEXT_SIZE + sizeof "/128")

const char *cidr_format(const struct subnet *subnet, char text[CIDR_TEXT_SIZE]);

#endif
