/*
 * Checks an arriving datagram, and queues it for its socket. Datagrams stay in the
 * link's memory for as long as that may be borrowed, and are then copied out.
 */
#include "udp/udp.h"

#include <errno.h>

#include "net/transport_checksum.h"

#define RECEIVE_BUFFER_DEFAULT MIB

/* ---- The receive queue ---- */

static size_t cost_of(size_t length)
{
    return MAX(length, CLUSTER_MIN);
}

static struct datagram *oldest(const struct udp_socket *own)
{
    return LIST_FIRST_OF(&own->queue, struct datagram, node);
}

static void pass_first_borrowed(struct udp_socket *own)
{
    struct list_node *next = list_next(&own->queue, &own->first_borrowed->node);
    own->first_borrowed = list_container(next, offsetof(struct datagram, node));
    if (!next)
        list_remove(&own->copy_out.node);
}

static void release(struct udp_socket *own, struct datagram *datagram)
{
    if (datagram == own->first_borrowed)
        pass_first_borrowed(own);
    own->queued_cost -= cost_of(datagram->data.length);
    list_remove(&datagram->node);
    chain_clear(own->socket.cq->pool, &datagram->data);
    slab_put(&own->udp->datagrams, datagram);
}

/* Without memory a datagram is dropped, so that the link always gets its memory back. */
static void copy_out(struct delayed_work *work)
{
    struct udp_socket *own = CONTAINER_OF(work, struct udp_socket, copy_out);
    struct pool *pool = own->socket.cq->pool;
    for (struct datagram *datagram; (datagram = own->first_borrowed);) {
        struct chain borrowed = datagram->data;
        datagram->data = (struct chain){0};
        pass_first_borrowed(own);
        chain_copy_out_to(pool, &datagram->data, &borrowed);
        if (borrowed.length) {
            chain_join(&datagram->data, &borrowed);
            release(own, datagram);
            packet_drop(pool, NULL, DROP_NO_MEMORY);
        }
    }
}

void udp_clear_queue(struct udp_socket *own)
{
    for (struct datagram *datagram; (datagram = oldest(own));)
        release(own, datagram);
}

int udp_recv(struct sheaf_socket *socket, struct sheaf_datagram *to)
{
    struct pool *pool = socket->cq->pool;
    struct datagram *datagram = oldest(udp_socket_of(socket));
    if (!datagram)
        return -EAGAIN;
    const size_t taken = MIN(datagram->data.length, to->length);
    if (taken)
        chain_read(pool, &datagram->data, COPY_RECEIVE, to->data, taken);
    const struct datagram_info *info = &datagram->info;
    const struct ip_address destination = address_to_ip(&info->destination);
    *to = (struct sheaf_datagram){
        .data = to->data,
        .length = datagram->data.length,
        .peer = info->source,
        .local = endpoint_export(&destination, info->destination_port, info->link),
    };
    pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += taken;
    release(udp_socket_of(socket), datagram);
    return 0;
}

static const struct datagram *datagram_at(const struct udp_socket *own, size_t *offset)
{
    LIST_EACH (node, &own->queue) {
        const struct datagram *datagram = CONTAINER_OF(node, struct datagram, node);
        if (!*offset || *offset < datagram->data.length)
            return datagram;
        *offset -= datagram->data.length;
    }
    return NULL;
}

ptrdiff_t stack_peek_datagram_at(const struct sheaf_socket *socket, size_t *offset,
                                 struct datagram_info *info)
{
    const struct datagram *datagram = datagram_at(udp_socket_of(socket), offset);
    if (!datagram)
        return -EAGAIN;
    *info = datagram->info;
    return (ptrdiff_t)datagram->data.length;
}

ptrdiff_t stack_peek_datagram(const struct sheaf_socket *socket, struct datagram_info *info)
{
    return stack_peek_datagram_at(socket, &(size_t){0}, info);
}

size_t udp_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length)
{
    const struct datagram *datagram = datagram_at(udp_socket_of(socket), &offset);
    return datagram
               ? chain_read_at(socket->cq->pool, &datagram->data, offset, COPY_RECEIVE, to, length)
               : 0;
}

size_t stack_datagram_memory(const struct sheaf_socket *socket, uint32_t *drops)
{
    *drops = udp_socket_of(socket)->drops;
    return udp_socket_of(socket)->queued_cost;
}

void stack_consume_datagram(struct sheaf_socket *socket)
{
    struct datagram *datagram = oldest(udp_socket_of(socket));
    socket->cq->pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += datagram->data.length;
    release(udp_socket_of(socket), datagram);
}

const char *udp_audit(const struct udp *udp)
{
    LIST_EACH (node, &udp->sockets) {
        const struct udp_socket *own = CONTAINER_OF(node, struct udp_socket, node);
        size_t cost = 0;
        bool may_borrow = false;
        LIST_EACH (entry, &own->queue) {
            const struct datagram *datagram = CONTAINER_OF(entry, struct datagram, node);
            const char *fault = chain_audit(&datagram->data);
            if (fault)
                return fault;
            may_borrow = may_borrow || datagram == own->first_borrowed;
            if (!may_borrow && datagram->data.tail && store_is_borrowed(datagram->data.tail->store))
                return "an owned datagram is borrowed";
            cost += cost_of(datagram->data.length);
        }
        if (may_borrow != list_is_linked(&own->copy_out.node))
            return "the datagram queue's delayed work does not match its contents";
        if (cost != own->queued_cost)
            return "the datagram queue's cost is miscounted";
    }
    return NULL;
}

/* Takes the packet, which starts at its UDP header. */
static void enqueue(struct udp_socket *own, const struct ip_info *ip_info, const uint8_t *header,
                    struct packet *packet)
{
    struct pool *pool = own->socket.cq->pool;
    const size_t limit = own->receive_buffer ? own->receive_buffer : RECEIVE_BUFFER_DEFAULT;
    const bool is_full =
        own->queued_cost && (own->queued_cost >= limit || memory_is_tight(&pool->runtime->memory));
    struct datagram *datagram = is_full ? NULL : slab_get(&own->udp->datagrams);
    if (!datagram) {
        own->drops++;
        packet_drop(pool, packet, is_full ? DROP_UDP_FULL : DROP_NO_MEMORY);
        return;
    }
    const struct ip_params params = ip_info_params(ip_info);
    *datagram = (struct datagram){
        .info.source = endpoint_export(&ip_info->source, load16(header), ip_info->scope),
        .info.destination = address_from_ip(ip_info->destination),
        .info.destination_port = load16(header + 2),
        .info.link = interface_index(ip_info->interface),
        .info.hop_limit = params.hop_limit,
        .info.traffic_class = params.traffic_class,
        .info.drops = own->drops,
        .info.arrived_at = pool->runtime->now,
    };
    chain_trim_front(pool, &packet->chain, UDP_HEADER_SIZE);
    chain_join(&datagram->data, &packet->chain);
    own->queued_cost += cost_of(datagram->data.length);
    list_append(&own->queue, &datagram->node);
    if (!own->first_borrowed)
        own->first_borrowed = datagram;
    own->copy_out.run = copy_out;
    if (chain_is_transient(&datagram->data))
        copy_out(&own->copy_out);
    else
        delayed_work_schedule(&own->socket.cq->copy_outs, &own->copy_out);
    packet_free(pool, packet);
    socket_notify(&own->socket, SHEAF_READABLE);
}

/* ---- Input ---- */

/* Only IPv4 lets a sender leave the checksum out, unless the receiver allows it (RFC 6935). */
static bool has_right_checksum(const struct pool *pool, const struct ip_info *ip_info,
                               const struct packet *packet, const uint8_t *header,
                               const struct udp_socket *receiver)
{
    if (packet->checksum != CHECKSUM_COMPLETE)
        return true;
    if (!load16(header + UDP_CHECKSUM_OFFSET))
        return ip_is_v4(&ip_info->source) ||
               (receiver && receiver->socket.ip_options[1].accepts_no_checksum);
    return transport_checksum_is_valid(pool, ip_info, &packet->chain, header, UDP_HEADER_SIZE);
}

static void input_without_socket(struct udp *udp, const struct ip_info *ip_info,
                                 const uint8_t *header, struct packet *packet)
{
    struct pool *pool = udp->cq->pool;
    /* A link-local destination is allowed: such a datagram may answer a host that we pose as. */
    if (!udp->transparent || (!ip_info->non_unicast && ip_is_link_local(&ip_info->source)) ||
        !load16(header + 2)) {
        net_send_port_unreachable(udp->net, ip_info, packet);
        return;
    }
    chain_trim_front(pool, &packet->chain, UDP_HEADER_SIZE);
    pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += packet->chain.length;
    udp->transparent->udp(udp->transparent, ip_info, load16(header), load16(header + 2), packet);
}

/* Gives a broadcast to every socket that matches, except `first`. */
static void enqueue_for_others(struct udp_socket *first, const struct ip_info *ip_info,
                               const uint8_t *header, const struct packet *packet)
{
    struct pool *pool = first->socket.cq->pool;
    const struct endpoint local = {ip_info->destination, load16(header + 2), ip_info->scope};
    const struct endpoint remote = {ip_info->source, load16(header), 0};
    TABLE_EACH_MATCH (node, &first->udp->bind_table.table, local.port) {
        const struct sheaf_socket *socket = CONTAINER_OF(node, struct sheaf_socket, entry);
        if (socket == &first->socket || !bind_table_matches(socket, &local, &remote))
            continue;
        struct cursor start = chain_start(&packet->chain);
        struct packet *copy = packet_new(pool);
        if (copy && chain_share(pool, &copy->chain, &start, packet->chain.length))
            enqueue(udp_socket_of(socket), ip_info, header, copy);
        else
            packet_drop(pool, copy, DROP_NO_MEMORY);
    }
}

void udp_input(void *context, const struct ip_info *ip_info, struct packet *packet)
{
    struct udp *udp = context;
    struct pool *pool = udp->cq->pool;
    uint8_t header[UDP_HEADER_SIZE];
    const size_t length =
        chain_peek(&packet->chain, 0, header, sizeof header) ? load16(header + 4) : 0;
    if (length < UDP_HEADER_SIZE || length > packet->chain.length || packet->segment_size) {
        packet_drop(pool, packet, DROP_BAD_UDP);
        return;
    }
    chain_truncate(pool, &packet->chain, length);
    const struct endpoint local = {ip_info->destination, load16(header + 2), ip_info->scope};
    struct udp_socket *receiver =
        ip_info->nonlocal ? NULL : udp_find(udp, &local, &ip_info->source, load16(header));
    if (!has_right_checksum(pool, ip_info, packet, header, receiver)) {
        packet_drop(pool, packet, DROP_BAD_CHECKSUM);
        return;
    }
    if (receiver && ip_info->non_unicast)
        enqueue_for_others(receiver, ip_info, header, packet);
    if (!receiver && udp->interceptor && !ip_info->non_unicast && local.port)
        receiver = udp_socket_of(udp->interceptor);
    if (receiver)
        enqueue(receiver, ip_info, header, packet);
    else
        input_without_socket(udp, ip_info, header, packet);
}
