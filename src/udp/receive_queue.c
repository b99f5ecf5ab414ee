/*
 * Keeps a UDP socket's received datagrams for the application. They stay in the link's memory for
 * as long as that may be borrowed, and are then copied out.
 */
#include "udp/udp.h"

#include <errno.h>

static size_t cost_of(size_t length)
{
    return MAX(length, CLUSTER_MIN);
}

static struct datagram *oldest(const struct udp_socket *own)
{
    return LIST_FIRST_OF(list_is_empty(&own->owned) ? &own->borrowed : &own->owned, struct datagram,
                         node);
}

static void release(struct udp_socket *own, struct datagram *datagram, size_t length)
{
    own->queued_cost -= cost_of(length);
    list_remove(&datagram->node);
    chain_clear(own->socket.cq->pool, &datagram->data);
    slab_put(&own->udp->datagrams, datagram);
    if (list_is_empty(&own->borrowed))
        list_remove(&own->copy_out.node);
}

/* Without memory a datagram is dropped, so that the link always gets its memory back. */
static void copy_out(struct delayed_work *work)
{
    struct udp_socket *own = CONTAINER_OF(work, struct udp_socket, copy_out);
    struct pool *pool = own->socket.cq->pool;
    LIST_EACH (node, &own->borrowed) {
        struct datagram *datagram = CONTAINER_OF(node, struct datagram, node);
        const size_t length = datagram->data.length;
        struct chain borrowed = datagram->data;
        datagram->data = (struct chain){0};
        chain_copy_out_to(pool, &datagram->data, &borrowed);
        if (borrowed.length) {
            chain_clear(pool, &borrowed);
            release(own, datagram, length);
            packet_drop(pool, NULL, DROP_NO_MEMORY);
        } else {
            list_remove(node);
            list_append(&own->owned, node);
        }
    }
    list_remove(&work->node);
}

bool udp_enqueue(struct udp_socket *own, struct chain *data, const struct datagram_info *info)
{
    struct datagram *datagram = slab_get(&own->udp->datagrams);
    if (!datagram)
        return false;
    *datagram = (struct datagram){.info = *info};
    chain_join(&datagram->data, data);
    own->queued_cost += cost_of(datagram->data.length);
    list_append(&own->borrowed, &datagram->node);
    own->copy_out.run = copy_out;
    if (chain_is_transient(&datagram->data))
        copy_out(&own->copy_out);
    else
        delayed_work_schedule(&own->socket.cq->copy_outs, &own->copy_out);
    return true;
}

void udp_clear_queue(struct udp_socket *own)
{
    for (struct datagram *datagram; (datagram = oldest(own));)
        release(own, datagram, datagram->data.length);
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
    release(udp_socket_of(socket), datagram, datagram->data.length);
    return 0;
}

ptrdiff_t stack_peek_datagram(const struct sheaf_socket *socket, struct datagram_info *info)
{
    const struct datagram *datagram = oldest(udp_socket_of(socket));
    if (!datagram)
        return -EAGAIN;
    *info = datagram->info;
    return (ptrdiff_t)datagram->data.length;
}

size_t udp_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length)
{
    const struct datagram *datagram = oldest(udp_socket_of(socket));
    return chain_read_at(socket->cq->pool, &datagram->data, offset, COPY_RECEIVE, to, length);
}

void stack_consume_datagram(struct sheaf_socket *socket)
{
    struct datagram *datagram = oldest(udp_socket_of(socket));
    socket->cq->pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += datagram->data.length;
    release(udp_socket_of(socket), datagram, datagram->data.length);
}

static const char *audit_list(const struct list *list, bool may_borrow, size_t *cost)
{
    LIST_EACH (node, list) {
        const struct chain *data = &CONTAINER_OF(node, struct datagram, node)->data;
        const char *fault = chain_audit(data);
        if (fault)
            return fault;
        if (!may_borrow && data->tail && store_is_borrowed(data->tail->store))
            return "an owned datagram is borrowed";
        *cost += cost_of(data->length);
    }
    return NULL;
}

const char *udp_audit(const struct udp *udp)
{
    LIST_EACH (node, &udp->sockets) {
        const struct udp_socket *own = CONTAINER_OF(node, struct udp_socket, node);
        size_t cost = 0;
        const char *fault = audit_list(&own->owned, false, &cost);
        if (fault || (fault = audit_list(&own->borrowed, true, &cost)))
            return fault;
        if (list_is_empty(&own->borrowed) == list_is_linked(&own->copy_out.node))
            return "the datagram queue's delayed work does not match its contents";
        if (cost != own->queued_cost)
            return "the datagram queue's cost is miscounted";
    }
    return NULL;
}
