/*
 * Sends a copy of a packet that another stack has received. Only the transport header and the
 * payload cross, and they get new IP headers, so the two links may have different MTUs.
 */
#include "api/transparent.h"
#include "stack/internal.h"
#include "wire/tcp.h"
#include "wire/transport.h"

#define QUEUE_BYTES MIB

/* The stack's own flows go first, so that a flood of relayed packets does not keep them waiting. */
static bool has_room(struct sheaf_link *to)
{
    const struct link_queue *link = to->link;
    if (!link_has_room(link))
        stack_flush(to->stack);
    return link_has_room(link) ||
           (list_is_empty(&link->waiters) && link->backlog.bytes < QUEUE_BYTES &&
            link->backlog.count < LINK_QUEUE_FRAMES / 4);
}

/* The link's peer must never be able to read the memory that the packet arrived in. */
static struct packet *copy_for(const struct link_queue *link, const struct packet *packet)
{
    struct region *region = link->device->caps.always_copies ? NULL : link->region;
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

/* Checksum and segmentation that the sender left to its link are left to the next link too. */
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

void stack_relay_packet(struct sheaf_link *link, struct net_path *path,
                        const struct ip_info *ip_info, const struct packet *packet)
{
    struct net *net = link->stack->net;
    struct pool *pool = &link->stack->pool;
    if (!has_room(link)) {
        packet_drop(pool, NULL, DROP_LINK_FULL);
        return;
    }
    if (!ip_equal(&path->local, &ip_info->source) ||
        !ip_equal(&path->remote, &ip_info->destination))
        *path = (struct net_path){.local = ip_info->source, .remote = ip_info->destination};
    if (net_path_resolve(net, path) < 0) {
        packet_drop(pool, NULL, DROP_NO_ROUTE);
        return;
    }
    struct packet *copy = copy_for(link->link, packet);
    if (!copy || !pass_offloads(pool, path, ip_info->protocol, packet, copy))
        packet_drop(pool, copy, copy ? DROP_BAD_OFFLOAD : DROP_NO_MEMORY);
    else
        net_output(net, path, ip_info->protocol, copy->segment_size ? 0 : NET_MAY_FRAGMENT, copy);
}
