/*
 * Lets guests reach each other: the gateway does proxy ARP and NDP, and copies their packets. Only
 * whole packets cross, from the transport header on, and the other guest's stack gives them new IP
 * headers. So MTUs may differ, and no packet can pose as the gateway's or as link-local.
 *
 * What is for a guest on another thread waits for the gateway's own loop. Guests that exchange many
 * packets are soon put on one thread.
 */

#include <errno.h>
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "buf/copy_out.h"
#include "gateway/autoconf/server.h"
#include "wire/icmp.h"
#include "wire/ip.h"
#include "wire/transport.h"

/* Linux keeps a stable address and up to a week of temporary ones. */
#define CLAIMS_MAX 16

/* Of one guest's packets that wait for the gateway's own loop. */
#define WAITING_PACKETS_MAX 1024
#define WAITING_BYTES_MAX (2 * MIB)

struct claim {
    struct table_node entry;
    struct guest *guest; /* NULL while it is unused */
    struct sheaf_address address;
    uint64_t used;
};

struct waiting_packet {
    struct list_node node;
    struct ip_info ip_info; /* only the addresses and the protocol */
    struct packet *packet;
};

struct status_notice {
    enum peer_status_kind kind;
    size_t count; /* 0 if there is none to send */
    struct ip_address addresses[FAMILY_COUNT + CLAIMS_MAX];
};

struct guest_to_guest {
    struct guest *guest;
    struct proxy_handler proxy;
    struct net_path path;            /* of the latest packet to this guest */
    struct claim claims[CLAIMS_MAX]; /* under the lock of the gateway's loop */
    struct list waiting;
    struct link_traffic waiting_size;
    struct status_notice notice;
    struct deferred_work deliver;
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

static bool may_be_claimed(const struct network *network, const struct sheaf_address *address)
{
    const struct subnet *subnet = &network->subnets[FAMILY_IPV6];
    return family_of(address) == FAMILY_IPV6 && network_contains(network, address) &&
           !address_equal(address, &subnet->gateway) && !address_equal(address, &subnet->resolver);
}

bool guest_to_guest_claim(struct guest_to_guest *port, const struct sheaf_address *address)
{
    if (!port)
        return false;
    const struct gateway *gateway = port->guest->gateway;
    const struct network *network = &gateway->settings.network;
    const int number = network_find_guest(network, address);
    if (number >= 0)
        return number == port->guest->number;
    if (!may_be_claimed(network, address))
        return false;
    loop_lock(gateway->loop);
    struct claim *claim = find_claim(gateway, address);
    if (!claim)
        claim = add_claim(port, address);
    const bool is_own = claim->guest == port->guest;
    if (is_own)
        claim->used = loop_now(port->guest->loop);
    loop_unlock(gateway->loop);
    return is_own;
}

/* The gateway has no state of connections between guests, so each guest must act by itself. */
static void notify_others(struct guest_to_guest *port, enum peer_status_kind kind)
{
    const struct guest *guest = port->guest;
    struct ip_address *addresses = port->notice.addresses;
    size_t count = 0;
    if (port->notice.count && port->notice.kind == PEER_STATUS_GONE)
        return;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        if (network_serves(&guest->network, family))
            addresses[count++] = address_to_ip(&guest->network.subnets[family].guest);
    }
    for (size_t i = 0; i < CLAIMS_MAX; i++) {
        if (port->claims[i].guest)
            addresses[count++] = address_to_ip(&port->claims[i].address);
    }
    port->notice.kind = kind;
    port->notice.count = count;
    if (workers_may_use(guest->gateway->loop))
        port->deliver.run(&port->deliver);
    else
        gateway_defer(guest->gateway, &port->deliver);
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
    loop_lock(port->guest->gateway->loop);
    for (size_t i = 0; i < CLAIMS_MAX; i++)
        release_claim(&port->claims[i]);
    loop_unlock(port->guest->gateway->loop);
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
    const struct guest *guest = number < 0 ? NULL : gateway->guests[number];
    if (number < 0 && may_be_claimed(&gateway->settings.network, &address)) {
        loop_lock(gateway->loop);
        const struct claim *claim = find_claim(gateway, &address);
        guest = claim ? claim->guest : NULL;
        loop_unlock(gateway->loop);
    }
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

static void postpone(struct guest_to_guest *from, const struct ip_info *ip_info,
                     struct packet *packet)
{
    struct pool *pool = stack_pool(from->guest->stack);
    struct link_traffic *size = &from->waiting_size;
    if (size->frames >= WAITING_PACKETS_MAX || size->bytes >= WAITING_BYTES_MAX) {
        packet_drop(pool, packet, DROP_LINK_FULL);
        return;
    }
    struct waiting_packet *waiting =
        chain_copy_out(pool, &packet->chain) ? malloc(sizeof *waiting) : NULL;
    if (!waiting) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return;
    }
    *waiting = (struct waiting_packet){.ip_info = {.source = ip_info->source,
                                                   .destination = ip_info->destination,
                                                   .protocol = ip_info->protocol},
                                       .packet = packet};
    list_append(&from->waiting, &waiting->node);
    size->bytes += packet->chain.length;
    if (size->frames++ == 0)
        gateway_defer(from->guest->gateway, &from->deliver);
}

/* Sends the packets that wait, and then the notice. */
static void deliver(struct deferred_work *work)
{
    struct guest_to_guest *from = CONTAINER_OF(work, struct guest_to_guest, deliver);
    const struct guest *guest = from->guest;
    const struct status_notice *notice = &from->notice;
    for (struct list_node *node; (node = list_pop(&from->waiting));) {
        struct waiting_packet *waiting = CONTAINER_OF(node, struct waiting_packet, node);
        struct guest_to_guest *to = find_other_guest(from, &waiting->ip_info.destination);
        if (to)
            stack_relay_packet(to->guest->link, &to->path, &waiting->ip_info, waiting->packet);
        packet_free(stack_pool(guest->stack), waiting->packet);
        free(waiting);
    }
    from->waiting_size = (struct link_traffic){0};
    for (size_t number = 0; notice->count && number < GUESTS_MAX; number++) {
        const struct guest *other = guest->gateway->guests[number];
        if (other && other != guest && other->guest_to_guest)
            stack_send_host_status(other->link, notice->kind, notice->addresses, notice->count);
    }
    from->notice.count = 0;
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
    work_unit_sent_to(&from->guest->unit, &to->guest->unit);
    if (from->waiting_size.frames || !workers_may_use(to->guest->loop)) {
        postpone(from, ip_info, packet);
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
    made->deliver.run = deliver;
    list_init(&made->waiting);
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
    deliver(&port->deliver);
    deferred_work_cancel(&port->deliver);
    stack_set_proxy_handler(port->guest->link, NULL);
    free(port);
}
