/*
 * Only whole packets cross, from the transport header on, and get new IP headers from the other
 * guest's stack. So MTUs may differ, and nothing passes for the gateway's or for the link's own.
 */
#include "gateway/guest_to_guest.h"

#include <errno.h>
#include <stdlib.h>

#include "gateway/autoconf/dhcp.h"
#include "gateway/link_addresses.h"
#include "sockbuf/socket.h"
#include "stack/stand_in.h"
#include "stack/unpublished.h"
#include "wire/icmp.h"
#include "wire/ip.h"
#include "wire/tcp.h"
#include "wire/transport.h"

/* Linux keeps a stable address and up to a week of temporary ones. */
#define CLAIMS_MAX 16
#define QUEUE_BYTES MIB

struct claim {
    struct table_node entry;
    struct guest *guest; /* NULL while it is unused */
    struct sheaf_address address;
    uint64_t used;
};

struct guest_to_guest {
    struct guest *guest;
    struct net *net;
    struct proxy_steward steward;
    struct net_path path; /* of the latest packet to this guest */
    struct claim claims[CLAIMS_MAX];
};

/* ---- Whose an address is ---- */

static uint32_t hash_of(const struct gateway *gateway, const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    return (uint32_t)hash_words(&gateway->runtime.secret, ip.words, ARRAY_LENGTH(ip.words));
}

static struct claim *find_claim(const struct gateway *gateway, const struct sheaf_address *address)
{
    for (struct table_node *entry = table_find(&gateway->claims, hash_of(gateway, address)); entry;
         entry = table_find_next(entry)) {
        struct claim *claim = CONTAINER_OF(entry, struct claim, entry);
        if (address_equal(&claim->address, address))
            return claim;
    }
    return NULL;
}

static void give_up(struct claim *claim)
{
    if (claim->guest)
        table_remove(&claim->guest->gateway->claims, &claim->entry);
    *claim = (struct claim){0};
}

static struct claim *add_claim(struct guest_to_guest *guest_to_guest,
                               const struct sheaf_address *address)
{
    struct gateway *gateway = guest_to_guest->guest->gateway;
    struct claim *claim = guest_to_guest->claims;
    for (size_t i = 1; i < CLAIMS_MAX; i++) {
        if (guest_to_guest->claims[i].used < claim->used)
            claim = &guest_to_guest->claims[i];
    }
    give_up(claim);
    *claim = (struct claim){.guest = guest_to_guest->guest, .address = *address};
    table_insert(&gateway->claims, &claim->entry, hash_of(gateway, address));
    return claim;
}

bool guest_to_guest_claim(struct guest_to_guest *guest_to_guest,
                          const struct sheaf_address *address)
{
    if (!guest_to_guest)
        return false;
    const struct gateway *gateway = guest_to_guest->guest->gateway;
    const struct network *network = &gateway->settings.network;
    const struct subnet *subnet = &network->subnets[FAMILY_IPV6];
    const int number = network_find_guest(network, address);
    if (number >= 0)
        return number == guest_to_guest->guest->number;
    if (family_of(address) != FAMILY_IPV6 || !network_contains(network, address) ||
        address_equal(address, &subnet->gateway) || address_equal(address, &subnet->resolver))
        return false;
    struct claim *claim = find_claim(gateway, address);
    if (!claim)
        claim = add_claim(guest_to_guest, address);
    if (claim->guest != guest_to_guest->guest)
        return false;
    claim->used = gateway->runtime.now;
    return true;
}

/* The gateway has no state of connections between guests, so each guest must act by itself. */
static void tell_others(const struct guest_to_guest *guest_to_guest, enum peer_status_kind kind)
{
    const struct guest *guest = guest_to_guest->guest;
    struct ip_address addresses[FAMILY_COUNT + CLAIMS_MAX];
    size_t count = 0;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        if (network_serves(&guest->network, family))
            addresses[count++] = address_to_ip(&guest->network.subnets[family].guest);
    }
    for (size_t i = 0; i < CLAIMS_MAX; i++) {
        if (guest_to_guest->claims[i].guest)
            addresses[count++] = address_to_ip(&guest_to_guest->claims[i].address);
    }
    for (size_t number = 0; number < GUESTS_MAX; number++) {
        const struct guest *other = guest->gateway->guests[number];
        if (other && other != guest && other->guest_to_guest) {
            peer_status_send(stand_in_interface(other->link), kind, addresses, count);
            stand_in_flush(other->stack);
        }
    }
}

static void paused(struct proxy_steward *steward, bool is_paused)
{
    tell_others(CONTAINER_OF(steward, struct guest_to_guest, steward),
                is_paused ? PEER_STATUS_PAUSED : PEER_STATUS_RESUMED);
}

void guest_to_guest_forget(struct guest_to_guest *guest_to_guest)
{
    if (!guest_to_guest)
        return;
    tell_others(guest_to_guest, PEER_STATUS_GONE);
    for (size_t i = 0; i < CLAIMS_MAX; i++)
        give_up(&guest_to_guest->claims[i]);
}

/* The other guest that has this address, or NULL. */
static struct guest_to_guest *find_other_guest(const struct guest_to_guest *guest_to_guest,
                                               const struct ip_address *ip)
{
    const struct gateway *gateway = guest_to_guest->guest->gateway;
    const struct sheaf_address address = address_from_ip(*ip);
    if (!network_contains(&gateway->settings.network, &address))
        return NULL;
    const int number = network_find_guest(&gateway->settings.network, &address);
    const struct claim *claim = number < 0 ? find_claim(gateway, &address) : NULL;
    const struct guest *guest = number < 0 ? NULL : gateway->guests[number];
    if (claim)
        guest = claim->guest;
    return guest && guest != guest_to_guest->guest && !guest->is_down ? guest->guest_to_guest
                                                                      : NULL;
}

static bool answers_for(struct proxy_steward *steward, const struct ip_address *address)
{
    const struct guest_to_guest *guest_to_guest =
        CONTAINER_OF(steward, struct guest_to_guest, steward);
    return find_other_guest(guest_to_guest, address) ||
           link_addresses_is_proxied(guest_to_guest->guest, address);
}

/* ---- Packets ---- */

/* A guest's own flows go first, so that a flood from another does not keep them waiting. */
static bool has_room(const struct guest_to_guest *to)
{
    const struct link *link = stack_link(to->guest->link);
    if (!link_has_room(link))
        stand_in_flush(to->guest->stack);
    return link_has_room(link) ||
           (list_is_empty(&link->waiters) && link->backlog.bytes < QUEUE_BYTES &&
            link->backlog.count < LINK_QUEUE_FRAMES / 4);
}

/* What the other link's peer can read is never the memory that the packet came in. */
static struct packet *copy_for(const struct guest_to_guest *to, const struct packet *packet)
{
    const struct link *link = stack_link(to->guest->link);
    struct region *region = link->abilities.copies_all ? NULL : link->region;
    struct packet *copy = packet_new(link->pool);
    for (const struct buf *buf = packet->chain.head; copy && buf; buf = buf->next) {
        if (chain_write(link->pool, &copy->chain, region, COPY_FORWARD, buf->data, buf->length) <
            buf->length) {
            packet_free(link->pool, copy);
            return NULL;
        }
    }
    return copy;
}

/* A checksum that the sender's link spared is left to the receiver's, as is the cutting. */
static bool pass_offloads(struct pool *pool, const struct net_path *path, uint8_t protocol,
                          const struct packet *packet, struct packet *copy)
{
    const bool is_tcp = protocol == PROTOCOL_TCP;
    if ((!is_tcp && protocol != PROTOCOL_UDP) ||
        (packet->checksum == CHECKSUM_COMPLETE && !packet->segment_size))
        return true;
    const size_t size = is_tcp ? TCP_HEADER_SIZE : UDP_HEADER_SIZE;
    uint8_t *header = copy->chain.length < size ? NULL : chain_pull_up(pool, &copy->chain, size);
    if (!header)
        return false;
    copy->checksum = CHECKSUM_PARTIAL;
    copy->checksum_offset = is_tcp ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET;
    const uint16_t sum =
        pseudo_header_sum(&path->local, &path->remote, protocol, copy->chain.length);
    memcpy(header + copy->checksum_offset, &sum, sizeof sum);
    if (is_tcp && packet->segment_size) {
        const size_t room = path->mtu - ip_header_size(&path->local) - tcp_claimed_size(header);
        copy->segment_size = (uint16_t)MIN(packet->segment_size, room);
    }
    return true;
}

static void deliver(struct guest_to_guest *to, const struct ip_info *ip_info,
                    const struct packet *packet)
{
    struct pool *pool = stack_pool(to->guest->stack);
    struct net_path *path = &to->path;
    if (!has_room(to)) {
        packet_drop(pool, NULL, DROP_LINK_FULL);
        return;
    }
    if (!ip_equal(&path->local, &ip_info->source) ||
        !ip_equal(&path->remote, &ip_info->destination))
        *path = (struct net_path){.local = ip_info->source, .remote = ip_info->destination};
    if (net_path_resolve(to->net, path) < 0) {
        packet_drop(pool, NULL, DROP_NO_ROUTE);
        return;
    }
    struct packet *copy = copy_for(to, packet);
    if (!copy || !pass_offloads(pool, path, ip_info->protocol, packet, copy))
        packet_drop(pool, copy, copy ? DROP_BAD_OFFLOAD : DROP_NO_MEMORY);
    else
        net_output(to->net, path, ip_info->protocol, copy->segment_size ? 0 : NET_MAY_FRAGMENT,
                   copy);
}

/* Whether it could pass for an answer of the gateway's, whatever its source. */
static bool is_for_dhcp_client(const struct ip_info *ip_info, const uint8_t *header)
{
    return ip_info->protocol == PROTOCOL_UDP && load16(header + 2) == DHCP_CLIENT_PORT;
}

/* Its headers are made ours first, so that what is checked is what crosses. */
static bool takes(struct proxy_steward *steward, const struct ip_info *ip_info,
                  struct packet *packet)
{
    struct guest_to_guest *from = CONTAINER_OF(steward, struct guest_to_guest, steward);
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
    deliver(to, ip_info, packet);
    packet_free(pool, packet);
    return true;
}

int guest_to_guest_new(struct guest *guest, struct guest_to_guest **guest_to_guest)
{
    struct guest_to_guest *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    made->net = stand_in_net(guest->stack);
    made->steward =
        (struct proxy_steward){.answers_for = answers_for, .takes = takes, .paused = paused};
    steward_set_proxy(stand_in_interface(guest->link), &made->steward);
    *guest_to_guest = made;
    return 0;
}

void guest_to_guest_free(struct guest_to_guest *guest_to_guest)
{
    if (!guest_to_guest)
        return;
    guest_to_guest_forget(guest_to_guest);
    steward_set_proxy(stand_in_interface(guest_to_guest->guest->link), NULL);
    free(guest_to_guest);
}
