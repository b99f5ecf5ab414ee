/*
 * The router's fast path. A batch goes through it in three passes: copy and check the headers, look
 * the destinations up together, and send. Anything unusual leaves for transit.c or for the host.
 */
#include "forward/router.h"

#include <errno.h>

#include "forward/bridge.h"
#include "forward/egress.h"
#include "forward/router_rules.h"
#include "net/input.h"

#define WAY_LIFETIME MILLISECOND

_Static_assert(SWITCH_BATCH <= FIB_QUERIES_MAX, "a batch is looked up at once");

int router_start(struct net *net)
{
    net->router = memory_allocate(&net->runtime->memory, sizeof *net->router);
    return net->router ? 0 : -ENOMEM;
}

void router_stop(struct net *net)
{
    if (net->router)
        fib_clear(&net->router->fib, &net->runtime->memory);
    memory_release(&net->runtime->memory, net->router, sizeof *net->router);
}

int router_prepare(struct net *net)
{
    return fib_compile(&net->router->fib, net);
}

/* ---- The first pass. False leaves a frame to the host, which also counts what is malformed. ----
 */

static inline bool fit_length(struct transit *transit, size_t ip_length)
{
    struct chain *chain = &transit->packet->chain;
    const size_t length = transit->link_size + ip_length;
    if (length < chain->length)
        chain_truncate(transit->entry->net->pool, chain, length);
    return length == chain->length;
}

static inline bool read_ipv4(struct transit *transit)
{
    const struct chain *chain = &transit->packet->chain;
    uint8_t *ip = transit_ip(transit);
    if (!chain_peek(chain, transit->link_size, ip, IPV4_HEADER_SIZE))
        return false;
    const size_t size = ipv4_header_size(ip);
    const size_t length = load16(ip + IPV4_LENGTH_OFFSET);
    transit->ip_size = (uint8_t)size;
    if (ip_version(ip) != 4 || size < IPV4_HEADER_SIZE || length < size)
        return false;
    if (size == IPV4_HEADER_SIZE)
        return ipv4_header_sum(ip, IPV4_HEADER_SIZE) == UINT16_MAX && fit_length(transit, length);
    return chain_peek(chain, transit->link_size + IPV4_HEADER_SIZE, ip + IPV4_HEADER_SIZE,
                      size - IPV4_HEADER_SIZE) &&
           ipv4_header_sum(ip, size) == UINT16_MAX && fit_length(transit, length);
}

static inline bool read_ipv6(struct transit *transit)
{
    uint8_t *ip = transit_ip(transit);
    transit->ip_size = IPV6_HEADER_SIZE;
    return chain_peek(&transit->packet->chain, transit->link_size, ip, IPV6_HEADER_SIZE) &&
           ip_version(ip) == 6 && interface_has_ipv6(transit->entry) &&
           fit_length(transit, IPV6_HEADER_SIZE + load16(ip + IPV6_LENGTH_OFFSET));
}

/* What came to a broadcast or multicast link address is never forwarded (RFC 1812 5.3.4). */
static inline bool read_headers(struct transit *transit)
{
    const struct link_queue *link = transit->entry->link;
    const struct chain *chain = &transit->packet->chain;
    uint8_t *bytes = transit->header;
    if (link->device->bare_ip) {
        transit->link_size = 0;
        if (!chain_peek(chain, 0, bytes, 1))
            return false;
        transit->is_ipv6 = ip_version(bytes) == 6;
    } else {
        transit->link_size = ETHERNET_HEADER_SIZE;
        if (!chain_peek(chain, 0, bytes, ETHERNET_HEADER_SIZE) ||
            memcmp(bytes, link->device->mac.bytes, MAC_SIZE) != 0)
            return false;
        const uint16_t type = load16(bytes + ETHERNET_TYPE_OFFSET);
        transit->is_ipv6 = type == ETHERNET_IPV6;
        if (!transit->is_ipv6 && type != ETHERNET_IPV4)
            return false;
    }
    return transit->is_ipv6 ? read_ipv6(transit) : read_ipv4(transit);
}

/* ---- The third pass ---- */

static inline struct ip_address destination_in(const uint8_t *ip, bool is_ipv6)
{
    return is_ipv6 ? ip_load(ip + IPV6_DESTINATION_OFFSET)
                   : ip_from_v4(ip + IPV4_DESTINATION_OFFSET);
}

static struct ip_address next_hop_for(const struct route *route, const uint8_t *ip, bool is_ipv6)
{
    return route_has_gateway(route) ? route->key.gateway : destination_in(ip, is_ipv6);
}

/* False if it is the host's, which takes its own and drops a directed broadcast (RFC 2644). */
static bool ask_the_tables(struct transit *transit, const struct route **route)
{
    const struct net *net = transit->entry->net;
    const struct ip_address destination = destination_in(transit_ip(transit), transit->is_ipv6);
    *route = route_lookup(net, &destination, NULL);
    return !net_has_address(net, &destination) &&
           !interface_find_address(transit->entry, &destination) &&
           !(*route && interface_is_broadcast((*route)->interface, &destination));
}

static void address_way(struct way_out *way)
{
    const struct interface *interface = way->interface;
    memcpy(way->addresses, way->neighbour->mac.bytes, MAC_SIZE);
    memcpy(way->addresses + MAC_SIZE, interface->link->device->mac.bytes, MAC_SIZE);
    if (!neighbour_use(way->neighbour)) {
        way->link = NULL;
    } else if (interface->bridge) {
        way->link = bridge_link_for(interface->bridge, &way->neighbour->mac);
        if (way->link)
            way->mtu = MIN(way->mtu, way->link->device->abilities.mtu);
    }
}

/* `neighbour` is NULL on a link without addresses. */
static void cache_way(struct cached_way *cached, struct way_key key, struct neighbour *neighbour)
{
    struct interface *interface = key.route->interface;
    cached->key = key;
    cached->way = (struct way_out){.interface = interface,
                                   .link = interface->link,
                                   .neighbour = neighbour,
                                   .mtu = interface->link->device->abilities.mtu};
    if (neighbour)
        address_way(&cached->way);
    cached->generation = interface->net->generation;
    cached->expires = cached->way.link ? interface->net->runtime->now + WAY_LIFETIME : 0;
}

bool way_renew(struct cached_way *cached, struct way_key key, const uint8_t *ip, bool is_ipv6)
{
    struct interface *interface = key.route->interface;
    const struct ip_address next_hop = next_hop_for(key.route, ip, is_ipv6);
    struct neighbour *neighbour = neighbour_find(interface, &next_hop);
    if (!neighbour || !interface->link->device->up || (is_ipv6 && !interface_has_ipv6(interface)))
        return false;
    cache_way(cached, key, neighbour);
    return cached->way.link != NULL;
}

/* If it returns false it has dropped the packet. */
static bool find_way_out(struct transit *transit, struct way_key key, struct cached_way *cached)
{
    struct interface *interface = key.route->interface;
    if (transit->is_ipv6 && !interface_has_ipv6(interface)) {
        transit_refuse(transit, ICMP_ERROR_NO_ROUTE, 0, DROP_NO_ROUTE);
        return false;
    }
    if (!interface->link->device->up) {
        transit_refuse(transit, ICMP_ERROR_NO_HOST, 0, DROP_LINK_DOWN);
        return false;
    }
    struct neighbour *neighbour = NULL;
    if (!interface->link->device->bare_ip) {
        const struct ip_address next_hop =
            next_hop_for(key.route, transit_ip(transit), transit->is_ipv6);
        neighbour = neighbour_find_or_add(interface, &next_hop);
        if (!neighbour) {
            packet_drop(interface->net->pool, transit->packet, DROP_NO_MEMORY);
            return false;
        }
    }
    cache_way(cached, key, neighbour);
    return true;
}

/* If it returns NULL it has dropped the packet. */
static inline const struct way_out *recall_way_out(const struct net *net, struct transit *transit,
                                                   const struct route *route, uint32_t answer)
{
    const struct way_key key = way_key_for(route, transit_ip(transit), transit->is_ipv6);
    struct cached_way *cached = way_cache_place(net->router, answer, key);
    const bool is_found = way_is_cached(net, cached, key) || find_way_out(transit, key, cached);
    return is_found ? &cached->way : NULL;
}

/* Returns where the IP header goes, behind the link's; or NULL, and has dropped the packet. */
static inline uint8_t *start_frame(const struct net *net, const struct transit *transit,
                                   size_t replaced, const struct way_out *way)
{
    const size_t size = (way->neighbour ? ETHERNET_HEADER_SIZE : 0U) + transit->ip_size;
    uint8_t *room = way->link ? relay_stage(net, way->link, transit->packet, replaced, size)
                              : relay_make_room(net, transit->packet, replaced, size);
    if (!room || !way->neighbour)
        return room;
    memcpy(room, way->addresses, sizeof way->addresses);
    store16(room + ETHERNET_TYPE_OFFSET, transit->is_ipv6 ? ETHERNET_IPV6 : ETHERNET_IPV4);
    return room + ETHERNET_HEADER_SIZE;
}

static inline void finish_frame(const struct net *net, struct packet *packet,
                                const struct way_out *way)
{
    net_count(net, EVENT_PACKETS_ROUTED);
    if (way->link)
        link_send(way->link, packet);
    else
        neighbour_send(way->neighbour, packet);
}

void transit_send(struct transit *transit, size_t replaced, const struct way_out *way)
{
    const struct net *net = transit->entry->net;
    uint8_t *ip = start_frame(net, transit, replaced, way);
    if (!ip)
        return;
    memcpy(ip, transit_ip(transit), transit->ip_size);
    finish_frame(net, transit->packet, way);
}

/* The new header is only written: reading back what was just stored would stall the processor. */
static inline void send_plain(const struct net *net, struct transit *transit,
                              const struct way_out *way)
{
    uint8_t *ip = start_frame(net, transit, transit_headers_size(transit), way);
    if (!ip)
        return;
    if (transit->is_ipv6)
        memcpy(ip, transit_ip(transit), IPV6_HEADER_SIZE);
    else
        memcpy(ip, transit_ip(transit), IPV4_HEADER_SIZE);
    ip_decrement_hop_limit(ip, transit_ip(transit), transit->is_ipv6);
    finish_frame(net, transit->packet, way);
}

/* The offsets came from an earlier reading of headers that a peer may have changed since. */
static inline bool offloads_agree(const struct transit *transit)
{
    const struct packet *packet = transit->packet;
    return packet->checksum != CHECKSUM_PARTIAL ||
           (packet->is_ipv6 == transit->is_ipv6 &&
            packet->checksum_start >= transit_headers_size(transit) &&
            packet->checksum_start < packet->chain.length);
}

/* Takes the packet, unless it returns false: then it is the host's. */
static inline bool forward(const struct net *net, struct transit *transit, uint32_t answer)
{
    struct packet *packet = transit->packet;
    const struct route *route = answer >= FIB_FIRST_HOP ? net->router->fib.hops[answer] : NULL;
    const uint8_t *ip = transit_ip(transit);
    const enum verdict verdict =
        transit->is_ipv6 ? judge_ipv6(transit->entry, ip) : judge_ipv4(transit->entry, ip);
    if (verdict == VERDICT_HOST || (answer == FIB_SLOW_PATH && !ask_the_tables(transit, &route)))
        return false;
    if (verdict == VERDICT_MARTIAN || !offloads_agree(transit)) {
        packet_drop(net->pool, packet,
                    verdict == VERDICT_MARTIAN ? DROP_MARTIAN : DROP_BAD_OFFLOAD);
        return true;
    }
    if (!route) {
        transit_refuse(transit, ICMP_ERROR_NO_ROUTE, 0, DROP_NO_ROUTE);
        return true;
    }
    const struct way_out *way = recall_way_out(net, transit, route, answer);
    if (!way)
        return true;
    if (verdict == VERDICT_UNUSUAL || packet->chain.length - transit->link_size > way->mtu)
        transit_forward_slowly(transit, way);
    else
        send_plain(net, transit, way);
    return true;
}

void router_input(struct interface *interface, struct packet **frames, size_t count)
{
    struct net *net = interface->net;
    struct fib *fib = &net->router->fib;
    struct transit transits[SWITCH_BATCH];
    struct fib_query queries[SWITCH_BATCH];
    bool is_ip[SWITCH_BATCH];
    if (fib->version != net->routes.version)
        fib_compile(fib, net);
    for (size_t i = 0; i < count; i++) {
        struct transit *transit = &transits[i];
        transit->packet = frames[i];
        transit->entry = interface;
        queries[i] = (struct fib_query){0};
        is_ip[i] = read_headers(transit);
        if (is_ip[i])
            queries[i] = router_ask(net->router, transit_ip(transit), transit->is_ipv6);
    }
    fib_lookup_finish(fib, queries, count);
    for (size_t i = 0; i < count; i++) {
        if (!is_ip[i] || !forward(net, &transits[i], queries[i].answer))
            host_input(interface, frames[i]);
    }
}
