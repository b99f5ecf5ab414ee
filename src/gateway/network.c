#include "gateway/network.h"

#include "base/util.h"
#include "wire/byte_order.h"
#include "wire/prefix.h"

#define HOST_OFFSET 14 /* of the two bytes in which guests' addresses differ */
#define INTERFACE_ID_OFFSET 8
#define HOST_100_IPV4_BITS 25 /* the longest prefix that has a host 100 */

static struct sheaf_address add_to_host(struct sheaf_address address, unsigned steps)
{
    store16(address.bytes + HOST_OFFSET, (uint16_t)(load16(address.bytes + HOST_OFFSET) + steps));
    return address;
}

struct subnet subnet_at(const struct sheaf_address *prefix, unsigned prefix_length)
{
    const unsigned ipv4_guest = prefix_length <= HOST_100_IPV4_BITS ? 100 : 4;
    return (struct subnet){
        .guest = add_to_host(*prefix, family_of(prefix) == FAMILY_IPV4 ? ipv4_guest : 0x100),
        .prefix_length = prefix_length,
        .gateway = add_to_host(*prefix, 2),
        .resolver = add_to_host(*prefix, 3),
        .loopback_alias = add_to_host(*prefix, 2),
    };
}

struct sheaf_address subnet_made_up_gateway(enum family family)
{
    return family == FAMILY_IPV4 ? (struct sheaf_address){{[10] = 0xff, 0xff, 169, 254, 2, 2}}
                                 : (struct sheaf_address){{0xfe, 0x80, [15] = 1}};
}

struct network network_default(void)
{
    static const struct sheaf_address ipv4 = {{[10] = 0xff, 0xff, 10, 0, 2}};
    static const struct sheaf_address ipv6 = {{0xfd}};
    return (struct network){
        .subnets = {[FAMILY_IPV4] = subnet_at(&ipv4, 24), [FAMILY_IPV6] = subnet_at(&ipv6, 64)}};
}

static struct sheaf_address guest_address(const struct subnet *subnet, unsigned number)
{
    if (family_of(&subnet->guest) == FAMILY_IPV6)
        number = number / 100 * 0x100 + number / 10 % 10 * 0x10 + number % 10;
    return add_to_host(subnet->guest, number);
}

struct network network_of_guest(const struct network *network, unsigned number)
{
    struct network own = *network;
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        own.subnets[i].guest = guest_address(&network->subnets[i], number);
    return own;
}

const char *network_name_guest(const struct network *network, unsigned number,
                               char text[SHEAF_ADDRESS_TEXT_SIZE])
{
    const struct sheaf_address address = guest_address(&network->subnets[FAMILY_IPV4], number);
    return sheaf_address_format(&address, text);
}

unsigned network_capacity(const struct network *network)
{
    const struct subnet *subnet = &network->subnets[FAMILY_IPV4];
    const struct ip_address first = address_to_ip(&subnet->guest);
    if (network->is_mirror)
        return 1;
    /* Every address up to the broadcast address can be a guest's. */
    return MIN(~ipv4_number(&first) & UINT32_MAX >> subnet->prefix_length, GUESTS_MAX);
}

int network_find_guest(const struct network *network, const struct sheaf_address *address)
{
    const struct subnet *subnet = &network->subnets[family_of(address)];
    unsigned number = (uint16_t)(load16(address->bytes + HOST_OFFSET) -
                                 load16(subnet->guest.bytes + HOST_OFFSET));
    if (family_of(address) == FAMILY_IPV6)
        number = number / 0x100 * 100 + number / 0x10 % 0x10 * 10 + number % 0x10;
    const struct sheaf_address expected = guest_address(subnet, number);
    return number < network_capacity(network) && address_equal(address, &expected) ? (int)number
                                                                                   : -1;
}

int network_find_named_guest(const struct network *network, const struct sheaf_address *address)
{
    const struct network usual = network_default();
    const int number = network_find_guest(network, address);
    return number < 0 && network->subnets[family_of(address)].has_moved
               ? network_find_guest(&usual, address)
               : number;
}

struct mac_address network_gateway_mac(const struct network *network)
{
    const uint8_t *ip = network->subnets[FAMILY_IPV4].gateway.bytes + IPV4_MAPPED_OFFSET;
    return (struct mac_address){{0x02, 0x53, ip[0], ip[1], ip[2], ip[3]}};
}

struct ip_address network_gateway_link_local(const struct network *network)
{
    struct ip_address address = {.bytes = {0xfe, 0x80}};
    memcpy(address.bytes + INTERFACE_ID_OFFSET,
           network->subnets[FAMILY_IPV6].gateway.bytes + INTERFACE_ID_OFFSET,
           sizeof address.bytes - INTERFACE_ID_OFFSET);
    return address;
}

bool network_contains(const struct network *network, const struct sheaf_address *address)
{
    const struct subnet *subnet = &network->subnets[family_of(address)];
    const struct ip_address ip = address_to_ip(address);
    const struct ip_address guest = address_to_ip(&subnet->guest);
    return ip_common_bits(&ip, &guest) >= ip_family_bits(&ip) + subnet->prefix_length;
}

/* Whether the address means something else to the guest than to the host. */
static bool is_taken(const struct network *network, const struct sheaf_address *address)
{
    const struct subnet *subnet = &network->subnets[family_of(address)];
    if (!network->is_mirror)
        return network_contains(network, address);
    return address_equal(address, &subnet->guest) || address_equal(address, &subnet->host_alias) ||
           address_equal(address, &subnet->loopback_alias);
}

struct sheaf_address network_translate_client(const struct network *network, enum family family,
                                              const struct sheaf_address *client)
{
    const struct ip_address ip = address_to_ip(client);
    const struct subnet *subnet = &network->subnets[family];
    if (ip_is_loopback(&ip) && address_is_set(&subnet->loopback_alias))
        return subnet->loopback_alias;
    if (address_equal(client, &subnet->host) && address_is_set(&subnet->host_alias))
        return subnet->host_alias;
    const bool is_answerable = family_of(client) == family && ip_is_host(&ip) &&
                               !ip_is_link_local(&ip) && !is_taken(network, client);
    return is_answerable ? *client : subnet->gateway;
}
