/* Sends IP packets: adds the IP and link headers, fragments, and passes them to the next hop. */
#include "net/output.h"

#include "link/burst.h"
#include "link/offload.h"
#include "net/icmp.h"
#include "wire/mld.h"

#define MULTICAST_HOP_LIMIT 1

struct packet *packet_from_bytes(struct net *net, const uint8_t *bytes, size_t length)
{
    struct packet *packet = packet_new(net->pool);
    uint8_t *room = packet ? chain_prepend(net->pool, &packet->chain, length) : NULL;
    if (!room) {
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
        return NULL;
    }
    memcpy(room, bytes, length);
    return packet;
}

/* Writes all but the link destination. */
static ALWAYS_INLINE void emit_headers(const struct link_device *device,
                                       const struct ip_header *header, bool is_ipv6, uint8_t *bytes)
{
    if (!device->bare_ip) {
        ethernet_emit(bytes, &device->mac, is_ipv6 ? ETHERNET_IPV6 : ETHERNET_IPV4);
        bytes += ETHERNET_HEADER_SIZE;
    }
    if (is_ipv6)
        ipv6_emit(header, bytes);
    else
        ipv4_emit(header, bytes);
}

/* Adds them in one piece. Returns false without memory. */
static inline bool prepend_headers(const struct interface *interface, struct ip_header *header,
                                   struct packet *packet)
{
    const struct link_queue *link = interface->link;
    const bool is_ipv6 = !ip_is_v4(&header->destination);
    const size_t link_size = link->device->bare_ip ? 0 : ETHERNET_HEADER_SIZE;
    header->payload_length = packet->chain.length;
    uint8_t *bytes = packet_prepend(link->pool, packet,
                                    link_size + (is_ipv6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE));
    if (!bytes)
        return false;
    packet->is_ipv6 = is_ipv6;
    emit_headers(link->device, header, is_ipv6, bytes);
    return true;
}

/* Without a neighbour, either the link has no addresses or `destination` is a group. */
static inline void transmit(struct link_queue *link, struct neighbour *neighbour,
                            const struct ip_address *destination, struct packet *packet)
{
    if (neighbour) {
        if (neighbour->trusted_until <= link->pool->runtime->now) {
            neighbour_send(neighbour, packet);
            return;
        }
        ethernet_set_destination(packet->chain.head->data, &neighbour->mac);
    } else if (!link->device->bare_ip) {
        const struct mac_address group = mac_of_group(destination);
        ethernet_set_destination(packet->chain.head->data, &group);
    }
    link_send(link, packet);
}

static bool prepend_router_alert(struct pool *pool, struct ip_header *header, struct packet *packet)
{
    uint8_t *alert = chain_prepend(pool, &packet->chain, IPV6_EXTENSION_MIN);
    if (alert)
        mld_router_alert_emit(alert);
    header->protocol = IPV6_HOP_BY_HOP;
    return alert != NULL;
}

void output_on_link(struct interface *interface, const struct ip_address *source,
                    const struct ip_address *destination, const uint8_t *bytes, size_t length,
                    uint8_t hop_limit)
{
    struct net *net = interface->net;
    struct ip_header header = {.source = *source,
                               .destination = *destination,
                               .protocol = PROTOCOL_ICMPV6,
                               .hop_limit = hop_limit};
    struct neighbour *neighbour = NULL;
    struct packet *packet = packet_from_bytes(net, bytes, length);
    if (!packet)
        return;
    icmp_set_checksum(net, source, destination, packet);
    const bool is_unicast = !interface->link->device->bare_ip && !ip_is_multicast(destination);
    if ((hop_limit == MLD_HOP_LIMIT && !prepend_router_alert(net->pool, &header, packet)) ||
        !prepend_headers(interface, &header, packet) ||
        (is_unicast && !(neighbour = neighbour_find_or_add(interface, destination))))
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
    else
        transmit(interface->link, neighbour, destination, packet);
}

/* It writes in place, since copying a struct that was just written stalls the processor. */
static inline void fill_header(struct ip_header *header, const struct net_path *path,
                               uint8_t protocol, unsigned flags)
{
    header->source = path->local;
    header->destination = path->remote;
    header->protocol = protocol;
    header->hop_limit = ip_is_v4(&path->remote) ? NET_HOP_LIMIT : path->interface->hop_limit;
    if (path->non_unicast && ip_is_multicast(&path->remote))
        header->hop_limit = MULTICAST_HOP_LIMIT;
    if (flags >> NET_HOP_LIMIT_SHIFT)
        header->hop_limit = (uint8_t)(flags >> NET_HOP_LIMIT_SHIFT);
    /* The field is emitted as the whole traffic class. */
    header->ecn =
        (uint8_t)(flags >> NET_TRAFFIC_CLASS_SHIFT | (flags & NET_ECN_CAPABLE ? ECN_CAPABLE_0 : 0));
    header->dont_fragment = false;
    header->fragment = (struct ip_fragment){0};
}

/*
 * Reserves ids for packets that may be fragmented (RFC 7739). Random ones would soon collide in
 * IPv4's 16 bits, so there they count up from a secret start that each pair of hosts has.
 */
static uint32_t take_fragment_ids(struct net *net, const struct net_path *path, uint8_t protocol,
                                  uint16_t count)
{
    if (!ip_is_v4(&path->remote))
        return (uint32_t)runtime_random(net->runtime);
    const uint64_t hash =
        net_hash_pair(net, NET_HASH_FRAGMENT_ID, &path->local, &path->remote, protocol);
    uint16_t *counter = &net->fragment_ids[(hash >> 32) % NET_ID_BUCKETS];
    const uint16_t id = (uint16_t)(hash + *counter);
    *counter = (uint16_t)(*counter + count);
    return id;
}

static size_t fragment_header_size(const uint8_t *ip)
{
    return ip_version(ip) == 6 ? IPV6_HEADER_SIZE + IPV6_FRAGMENT_SIZE : ipv4_header_size(ip);
}

/* Puts a copy of `header` before a piece of the payload that starts at `offset`. */
static bool prepend_fragment_header(struct pool *pool, struct packet *piece, const uint8_t *header,
                                    size_t offset, bool more)
{
    uint8_t *ip = chain_prepend(pool, &piece->chain, fragment_header_size(header));
    if (!ip)
        return false;
    memcpy(ip, header, fragment_header_size(header));
    piece->is_ipv6 = ip_version(header) == 6;
    if (piece->is_ipv6) {
        store16(ip + IPV6_LENGTH_OFFSET, (uint16_t)(piece->chain.length - IPV6_HEADER_SIZE));
        store16(ip + IPV6_HEADER_SIZE + IPV6_FRAGMENT_OFFSET_AT, (uint16_t)(offset | more));
        return true;
    }
    const size_t field = load16(header + IPV4_FRAGMENT_OFFSET_AT) + offset / IP_FRAGMENT_UNIT;
    store16(ip + IPV4_LENGTH_OFFSET, (uint16_t)piece->chain.length);
    store16(ip + IPV4_FRAGMENT_OFFSET_AT, (uint16_t)(field | (more ? IPV4_MORE_FRAGMENTS : 0)));
    ipv4_set_checksum(ip);
    return true;
}

struct packet_queue make_fragments(struct net *net, struct packet *packet, size_t start,
                                   const struct fragment_headers *headers, size_t mtu)
{
    struct pool *pool = net->pool;
    struct packet_queue pieces = {0};
    /* No link can finish a checksum that spans fragments. */
    if (packet->checksum == CHECKSUM_PARTIAL && !offload_finish_checksum(pool, packet))
        return pieces;
    const size_t length = packet->chain.length - start;
    const size_t room = mtu - fragment_header_size(headers->first);
    const size_t step = length <= room ? room : room / IP_FRAGMENT_UNIT * IP_FRAGMENT_UNIT;
    struct cursor cursor = chain_start(&packet->chain);
    cursor_advance(&cursor, start);
    for (size_t offset = 0; offset < length; offset += step) {
        struct packet *piece = packet_new(pool);
        if (!piece || !chain_share(pool, &piece->chain, &cursor, MIN(step, length - offset)) ||
            !prepend_fragment_header(pool, piece, offset ? headers->later : headers->first, offset,
                                     offset + step < length)) {
            if (piece)
                packet_free(pool, piece);
            while (pieces.count > 0)
                packet_free(pool, packet_queue_pop(&pieces));
            packet_drop(pool, packet, DROP_NO_MEMORY);
            return pieces;
        }
        packet_queue_push(&pieces, piece);
    }
    packet_free(pool, packet);
    if (pieces.count > 1)
        net->runtime->counters.events[EVENT_FRAGMENTS_SENT] += pieces.count;
    return pieces;
}

/* `options` may be NULL. */
static void send_fragments(struct net *net, const struct net_path *path, uint8_t protocol,
                           unsigned flags, const struct ipv4_option_bytes *options,
                           struct packet *packet)
{
    struct ip_header header = {0};
    struct fragment_headers headers = {0};
    fill_header(&header, path, protocol, flags);
    header.fragment.id = take_fragment_ids(net, path, protocol, 1);
    if (ip_is_v4(&path->remote)) {
        ipv4_emit(&header, headers.first);
    } else {
        header.protocol = IPV6_FRAGMENT;
        ipv6_emit(&header, headers.first);
        ipv6_fragment_emit(&header.fragment, protocol, headers.first + IPV6_HEADER_SIZE);
    }
    memcpy(headers.later, headers.first, sizeof headers.later);
    if (options) {
        headers.first[0] = (uint8_t)(headers.first[0] + options->length / sizeof(uint32_t));
        memcpy(headers.first + IPV4_HEADER_SIZE, options->bytes, options->length);
    }
    const struct link_device *device = path->link->device;
    struct packet_queue pieces = make_fragments(net, packet, 0, &headers, path->mtu);
    for (struct packet *piece; (piece = packet_queue_pop(&pieces));) {
        if (!device->bare_ip) {
            uint8_t *ethernet = chain_prepend(net->pool, &piece->chain, ETHERNET_HEADER_SIZE);
            if (!ethernet) {
                packet_drop(net->pool, piece, DROP_NO_MEMORY);
                continue;
            }
            ethernet_emit(ethernet, &device->mac, piece->is_ipv6 ? ETHERNET_IPV6 : ETHERNET_IPV4);
        }
        transmit(path->link, path->neighbour, &path->remote, piece);
    }
}

/* A GSO frame takes an id for each segment. TCP's options count as payload, which errs high. */
static inline uint16_t count_ids(const struct packet *packet)
{
    const uint32_t payload = (uint32_t)packet->chain.length - TCP_HEADER_SIZE;
    const uint32_t size = packet->segment_size;
    return (uint16_t)(size ? (payload + size - 1) / size : 1);
}

static inline void choose_ipv4_id(struct net *net, struct net_path *path, uint16_t count,
                                  unsigned flags, struct ip_header *header)
{
    /* ICMP goes without DF, since nothing here would act on a too-big error about it. */
    header->dont_fragment = path->mtu > PATH_MTU_FLOOR_IPV4 && header->protocol != PROTOCOL_ICMP &&
                            !(flags & NET_NO_DF);
    if (!header->dont_fragment) {
        header->fragment.id = take_fragment_ids(net, path, header->protocol, count);
        return;
    }
    header->fragment.id = path->next_id;
    path->next_id = (uint16_t)(path->next_id + count);
}

/* Drops the packet if it returns false. */
static bool complete_path(struct net *net, struct net_path *path, struct packet *packet)
{
    if (net_path_resolve(net, path) < 0) {
        packet_drop(net->pool, packet, DROP_NO_ROUTE);
        return false;
    }
    if (path->link->device->bare_ip || path->non_unicast || path_find_neighbour(net, path))
        return true;
    packet_drop(net->pool, packet, DROP_NO_MEMORY);
    return false;
}

void output_with_options(struct net *net, struct net_path *path, uint8_t protocol,
                         const struct ipv4_option_bytes *options, struct packet *packet)
{
    if (complete_path(net, path, packet))
        send_fragments(net, path, protocol, 0, options, packet);
}

void net_output(struct net *net, struct net_path *path, uint8_t protocol, unsigned flags,
                struct packet *packet)
{
    if ((path->generation != net->generation || !path->neighbour) &&
        !complete_path(net, path, packet))
        return;
    const bool is_ipv4 = ip_is_v4(&path->remote);
    const size_t length = packet->chain.length;
    if (length > IP_LENGTH_MAX - (is_ipv4 ? IPV4_HEADER_SIZE : 0) &&
        !(protocol == PROTOCOL_TCP && packet->segment_size)) {
        packet_drop(net->pool, packet, DROP_TOO_BIG);
        return;
    }
    if ((flags & NET_MAY_FRAGMENT) && length + ip_header_size(&path->remote) > path->mtu) {
        send_fragments(net, path, protocol, flags, NULL, packet);
        return;
    }
    struct ip_header header;
    fill_header(&header, path, protocol, flags);
    if (is_ipv4)
        choose_ipv4_id(net, path, count_ids(packet), flags, &header);
    if (prepend_headers(path->interface, &header, packet))
        transmit(path->link, path->neighbour, &path->remote, packet);
    else
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
}

uint8_t *net_output_in_place(struct net *net, struct net_path *path, uint8_t protocol,
                             unsigned flags, size_t length)
{
    const bool is_ipv6 = !ip_is_v4(&path->remote);
    const size_t ip_size = is_ipv6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE;
    if (path->generation != net->generation || !path->link->device->driver->reserve_frame ||
        ip_size + length > path->mtu || path->non_unicast)
        return NULL;
    if (!path->neighbour && !path_find_neighbour(net, path))
        return NULL;
    const struct neighbour *neighbour = path->neighbour;
    if (neighbour->trusted_until <= net->runtime->now)
        return NULL;
    uint8_t *frame =
        link_reserve_frame(path->link, ETHERNET_HEADER_SIZE + ip_size + length, is_ipv6);
    if (!frame)
        return NULL;
    struct ip_header header;
    fill_header(&header, path, protocol, flags);
    header.payload_length = length;
    if (!is_ipv6)
        choose_ipv4_id(net, path, 1, flags, &header);
    ethernet_set_destination(frame, &neighbour->mac);
    emit_headers(path->interface->link->device, &header, is_ipv6, frame);
    return frame + ETHERNET_HEADER_SIZE + ip_size;
}
