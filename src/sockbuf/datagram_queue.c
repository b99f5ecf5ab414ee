#include "sockbuf/datagram_queue.h"

#include <errno.h>

#include "buf/copy_out.h"

static size_t cost_of(size_t length)
{
    return MAX(length, CLUSTER_MIN);
}

static void release(struct datagram_queue *queue, struct datagram *datagram, size_t length)
{
    queue->cost -= cost_of(length);
    list_remove(&datagram->node);
    chain_clear(queue->cq->pool, &datagram->data);
    slab_put(queue->datagrams, datagram);
}

/* Without memory a datagram is dropped, so that the link always gets its memory back. */
static void copy_out(struct delayed_work *work)
{
    struct datagram_queue *queue = CONTAINER_OF(work, struct datagram_queue, work);
    struct pool *pool = queue->cq->pool;
    LIST_EACH (node, &queue->borrowed) {
        struct datagram *datagram = CONTAINER_OF(node, struct datagram, node);
        const size_t length = datagram->data.length;
        struct chain borrowed = datagram->data;
        datagram->data = (struct chain){0};
        chain_copy_out_to(pool, &datagram->data, &borrowed);
        if (borrowed.length) {
            chain_clear(pool, &borrowed);
            release(queue, datagram, length);
            packet_drop(pool, NULL, DROP_NO_MEMORY);
        } else {
            list_remove(node);
            list_append(&queue->owned, node);
        }
    }
    list_remove(&work->node);
}

void datagram_queue_init(struct datagram_queue *queue, struct completion_queue *cq,
                         struct slab *datagrams)
{
    *queue = (struct datagram_queue){.cq = cq, .datagrams = datagrams, .work.run = copy_out};
    list_init(&queue->owned);
    list_init(&queue->borrowed);
}

struct datagram *datagram_queue_oldest(const struct datagram_queue *queue)
{
    struct list_node *node =
        list_first(list_is_empty(&queue->owned) ? &queue->borrowed : &queue->owned);
    return node ? CONTAINER_OF(node, struct datagram, node) : NULL;
}

void datagram_queue_clear(struct datagram_queue *queue)
{
    struct datagram *datagram = NULL;
    while ((datagram = datagram_queue_oldest(queue)))
        release(queue, datagram, datagram->data.length);
    list_remove(&queue->work.node);
}

bool datagram_queue_push(struct datagram_queue *queue, struct chain *data,
                         const struct datagram_info *info)
{
    struct datagram *datagram = slab_get(queue->datagrams);
    if (!datagram)
        return false;
    *datagram = (struct datagram){.info = *info};
    chain_join(&datagram->data, data);
    queue->cost += cost_of(datagram->data.length);
    list_append(&queue->borrowed, &datagram->node);
    if (chain_is_transient(&datagram->data))
        copy_out(&queue->work);
    else
        delayed_work_schedule(&queue->cq->copy_outs, &queue->work);
    return true;
}

void datagram_queue_consume(struct datagram_queue *queue, size_t taken)
{
    struct datagram *datagram = datagram_queue_oldest(queue);
    queue->cq->pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += taken;
    release(queue, datagram, datagram->data.length);
    if (list_is_empty(&queue->borrowed))
        list_remove(&queue->work.node);
}

int datagram_queue_pop(struct datagram_queue *queue, struct sheaf_datagram *to)
{
    struct pool *pool = queue->cq->pool;
    struct datagram *datagram = datagram_queue_oldest(queue);
    if (!datagram)
        return -EAGAIN;
    const size_t length = datagram->data.length;
    const size_t taken = MIN(length, to->length);
    if (taken)
        chain_read(pool, &datagram->data, COPY_RECEIVE, to->data, taken);
    const struct datagram_info *info = &datagram->info;
    const struct ip_address destination = address_to_ip(&info->destination);
    *to = (struct sheaf_datagram){
        .data = to->data,
        .length = length,
        .peer = info->source,
        .local = endpoint_export(&destination, info->destination_port, info->link),
    };
    datagram_queue_consume(queue, taken);
    return 0;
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

const char *datagram_queue_audit(const struct datagram_queue *queue)
{
    size_t cost = 0;
    const char *fault = audit_list(&queue->owned, false, &cost);
    if (!fault)
        fault = audit_list(&queue->borrowed, true, &cost);
    if (!fault && list_is_empty(&queue->borrowed) == list_is_linked(&queue->work.node))
        fault = "the datagram queue's delayed work does not match its contents";
    if (!fault && cost != queue->cost)
        fault = "the datagram queue's cost is miscounted";
    return fault;
}
