/*
 * Lets guests reach each other: the gateway does proxy ARP and NDP, and copies their packets. Only
 * whole packets cross, from the transport header on, and the other guest's stack gives them new IP
 * headers. So MTUs may differ, and no packet can pose as the gateway's or as link-local.
 */

#include <errno.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "gateway/autoconf/server.h"
#include "wire/icmp.h"
#include "wire/ip.h"
#include "wire/transport.h"

/* Linux keeps a stable address and up to a week of temporary ones. */
#define CLAIMS_MAX 16

struct claim {
    struct table_node entry;
    struct guest *guest; /* NULL while it is unused */
    struct sheaf_address address;
    uint64_t used;
};

struct guest_to_guest {
    struct guest *guest;
    struct proxy_handler proxy;
    struct net_path path; /* of the latest packet to this guest */
    struct claim claims[CLAIMS_MAX];
};

/* ---- Which guest has an address ---- */

static struct claim *find_claim(const struct gateway *gateway, const struct sheaf_address *address)
{
    TABLE_EACH_MATCH (entry, &gateway->claims, gateway_hash_ip(gateway, address_to_ip(address))) {
        struct claim *claim = CONTAINER_OF(entry, struct claim, entry);
        if (address_equal(&claim->address, address))
            return claim;
    }
    return NULL;
}

static void release_claim(struct claim *claim)
{
    if (claim->guest)
        table_remove(&claim->guest->gateway->claims, &claim->entry);
    *claim = (struct claim){0};
}

static struct claim *add_claim(struct guest_to_guest *port, const struct sheaf_address *address)
{
    struct gateway *gateway = port->guest->gateway;
    struct claim *claim = port->claims;
    for (size_t i = 1; i < CLAIMS_MAX; i++) {
        if (port->claims[i].used < claim->used)
            claim = &port->claims[i];
    }
    release_claim(claim);
    *claim = (struct claim){.guest = port->guest, .address = *address};
    table_insert(&gateway->claims, &claim->entry, gateway_hash_ip(gateway, address_to_ip(address)));
    return claim;
}

bool guest_to_guest_claim(struct guest_to_guest *port, const struct sheaf_address *address)
{
    if (!port)
        return false;
    const struct gateway *gateway = port->guest->gateway;
    const struct network *network = &gateway->settings.network;
    const struct subnet *subnet = &network->subnets[FAMILY_IPV6];
    const int number = network_find_guest(network, address);
    if (number >= 0)
        return number == port->guest->number;
    if (family_of(address) != FAMILY_IPV6 || !network_contains(network, address) ||
        address_equal(address, &subnet->gateway) || address_equal(address, &subnet->resolver))
        return false;
    struct claim *claim = find_claim(gateway, address);
    if (!claim)
        claim = add_claim(port, address);
    if (claim->guest != port->guest)
        return false;
    claim->used = loop_now(gateway->loop);
    return true;
}

/* The gateway has no state of connections between guests, so each guest must act by itself. */
static void notify_others(const struct guest_to_guest *port, enum peer_status_kind kind)
{
    const struct guest *guest = port->guest;
    struct ip_address addresses[FAMILY_COUNT + CLAIMS_MAX];
    size_t count = 0;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        if (network_serves(&guest->network, family))
            addresses[count++] = address_to_ip(&guest->network.subnets[family].guest);
    }
    for (size_t i = 0; i < CLAIMS_MAX; i++) {
        if (port->claims[i].guest)
            addresses[count++] = address_to_ip(&port->claims[i].address);
    }
    for (size_t number = 0; number < GUESTS_MAX; number++) {
        const struct guest *other = guest->gateway->guests[number];
        if (other && other != guest && other->guest_to_guest)
            stack_send_host_status(other->link, kind, addresses, count);
    }
}

static void paused(struct proxy_handler *proxy, bool is_paused)
{
    notify_others(CONTAINER_OF(proxy, struct guest_to_guest, proxy),
                  is_paused ? PEER_STATUS_PAUSED : PEER_STATUS_RESUMED);
}

void guest_to_guest_forget(struct guest_to_guest *port)
{
    if (!port)
        return;
    notify_others(port, PEER_STATUS_GONE);
    for (size_t i = 0; i < CLAIMS_MAX; i++)
        release_claim(&port->claims[i]);
}

/* The other guest that has this address, or NULL. */
static struct guest_to_guest *find_other_guest(const struct guest_to_guest *port,
                                               const struct ip_address *ip)
{
    const struct gateway *gateway = port->guest->gateway;
    const struct sheaf_address address = address_from_ip(*ip);
    if (!network_contains(&gateway->settings.network, &address))
        return NULL;
    const int number = network_find_guest(&gateway->settings.network, &address);
    const struct claim *claim = number < 0 ? find_claim(gateway, &address) : NULL;
    const struct guest *guest = number < 0 ? NULL : gateway->guests[number];
    if (claim)
        guest = claim->guest;
    return guest && guest != port->guest && !guest->is_down ? guest->guest_to_guest : NULL;
}

static bool answers_for(struct proxy_handler *proxy, const struct ip_address *address)
{
    const struct guest_to_guest *port = CONTAINER_OF(proxy, struct guest_to_guest, proxy);
    return find_other_guest(port, address) || link_addresses_is_proxied(port->guest, address);
}

/* ---- Packets ---- */

/* Whether it could be mistaken for a reply from the gateway, whatever its source. */
static bool is_for_dhcp_client(const struct ip_info *ip_info, const uint8_t *header)
{
    return ip_info->protocol == PROTOCOL_UDP && load16(header + 2) == DHCP_CLIENT_PORT;
}

/* The header is copied out of the guest's memory first, so that what is checked is what crosses. */
static bool takes(struct proxy_handler *proxy, const struct ip_info *ip_info, struct packet *packet)
{
    struct guest_to_guest *from = CONTAINER_OF(proxy, struct guest_to_guest, proxy);
    struct guest_to_guest *to = find_other_guest(from, &ip_info->destination);
    if (!to)
        return false;
    struct pool *pool = stack_pool(from->guest->stack);
    const struct sheaf_address source = address_from_ip(ip_info->source);
    const uint8_t *header = packet->chain.length < UDP_HEADER_SIZE
                                ? NULL
                                : chain_pull_up(pool, &packet->chain, UDP_HEADER_SIZE);
    if (header && ip_info->protocol == PROTOCOL_ICMPV6 && header[0] >= ICMP6_ROUTER_SOLICITATION &&
        header[0] <= ICMP6_REDIRECT)
        return false; /* the gateway answers these itself */
    if (!header || is_for_dhcp_client(ip_info, header) || !guest_to_guest_claim(from, &source)) {
        packet_drop(pool, packet, header ? DROP_MARTIAN : DROP_BAD_IP);
        return true;
    }
    stack_relay_packet(to->guest->link, &to->path, ip_info, packet);
    packet_free(pool, packet);
    return true;
}

int guest_to_guest_start(struct guest *guest)
{
    struct guest_to_guest *made = guest->guest_to_guest = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    made->proxy =
        (struct proxy_handler){.answers_for = answers_for, .takes = takes, .paused = paused};
    stack_set_proxy_handler(guest->link, &made->proxy);
    return 0;
}

void guest_to_guest_free(struct guest_to_guest *port)
{
    if (!port)
        return;
    guest_to_guest_forget(port);
    stack_set_proxy_handler(port->guest->link, NULL);
    free(port);
}
