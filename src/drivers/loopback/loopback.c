/*
 * Frames wait for the next poll and are then delivered by reference. A posted write must complete
 * even if nobody reads, so a frame in a caller's memory is delivered as a loan, which the stack
 * copies out if it has to wait.
 */
#include "drivers/loopback/loopback.h"

#include <errno.h>

#include "buf/copy_out.h"

#define LOANS_HELD_MAX 256 /* frames, past which the stack copies the oldest out at once */

struct loopback {
    struct link_device device;
    struct link_queue link;
    struct packet_queue queue;
    struct slab loans;
    size_t references; /* the link's, and one for each loan */
};

struct loan {
    struct store store;
    struct loopback *loopback;
    struct chain sent; /* keeps the sender's storage */
};

static struct loopback *loopback_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct loopback, link);
}

static void loopback_put(struct loopback *loopback)
{
    if (--loopback->references > 0)
        return;
    slab_destroy(&loopback->loans);
    memory_release(&loopback->link.pool->runtime->memory, loopback, sizeof *loopback);
}

static void release_loan(struct store *store)
{
    struct loan *loan = CONTAINER_OF(store, struct loan, store);
    struct loopback *loopback = loan->loopback;
    chain_clear(loopback->link.pool, &loan->sent);
    slab_put(&loopback->loans, loan);
    rx_budget_release(&loopback->link.rx_budget, 1);
    loopback_put(loopback);
}

/* Replaces the chain by views of the same bytes that are borrowed. False without memory. */
static bool lend(struct loopback *loopback, struct chain *chain)
{
    struct loan *loan = slab_get(&loopback->loans);
    if (!loan)
        return false;
    store_init(&loan->store, STORE_PEER, chain->head->data, 0, release_loan);
    loan->loopback = loopback;
    loan->sent = *chain;
    *chain = (struct chain){0};
    loopback->references++;
    rx_budget_charge(&loopback->link.rx_budget, 1);

    bool attached = true;
    for (const struct buf *buf = loan->sent.head; buf && attached; buf = buf->next) {
        store_span(&loan->store, buf->data, buf->length);
        attached = chain_attach(loopback->link.pool, chain, &loan->store, buf->data, buf->length);
    }
    store_put(&loan->store);
    return attached;
}

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct packet_queue *round = &loopback_of(link)->queue;
    while (queue->head && round->bytes < LOOPBACK_QUEUE_BYTES &&
           round->count < LOOPBACK_QUEUE_FRAMES) {
        struct packet *packet = packet_queue_pop(queue);
        struct chain *chain = &packet->chain;
        const bool must_gather = link->device->caps.dma.segments == 1 && chain->head != chain->tail;
        if (must_gather ? chain_defragment(link->pool, chain, NULL, COPY_DEFRAGMENT)
                        : !chain_has_kind(chain, STORE_PEER) || chain_copy_out(link->pool, chain))
            packet_queue_push(round, packet);
        else
            packet_drop(link->pool, packet, DROP_NO_MEMORY);
    }
    link->has_more = round->head != NULL;
}

static unsigned poll_round(struct link_queue *link, unsigned budget)
{
    struct loopback *loopback = loopback_of(link);
    unsigned count = 0;
    for (; count < budget && loopback->queue.head && !link->stop_polling; count++) {
        struct packet *packet = packet_queue_pop(&loopback->queue);
        if (!chain_has_kind(&packet->chain, STORE_CALLER) || lend(loopback, &packet->chain))
            link_deliver(link, packet);
        else
            packet_drop(link->pool, packet, DROP_NO_MEMORY);
    }
    link->has_more = loopback->queue.head != NULL;
    return count;
}

static void destroy(struct link_queue *link)
{
    struct loopback *loopback = loopback_of(link);
    packet_queue_drop(link->pool, &loopback->queue, DROP_LINK_DOWN);
    loopback_put(loopback);
}

int loopback_link_open(struct pool *pool, const struct link_settings *settings,
                       struct link_queue **link)
{
    static const struct link_driver driver = {
        .transmit = transmit, .poll = poll_round, .destroy = destroy};
    struct loopback *loopback = memory_allocate(&pool->runtime->memory, sizeof *loopback);
    if (!loopback)
        return -ENOMEM;
    link_init(&loopback->link, &loopback->device, &driver, pool, settings);
    loopback->device.bare_ip = true;
    loopback->device.is_loopback = true;
    rx_budget_set_ring_size(&loopback->link.rx_budget, 2 * LOANS_HELD_MAX);
    loopback->references = 1;
    slab_init(&loopback->loans, &pool->runtime->memory, sizeof(struct loan), LOANS_HELD_MAX);

    const struct link_capabilities caps = {
        .mtu = settings->mtu ? settings->mtu : LINK_MTU_MAX,
        .offloads = link_offloads_for(settings),
        .dma = {.segments = settings->scatter_gather ? LINK_FRAME_MAX : 1,
                .segment_size = LINK_FRAME_MAX,
                .total = LINK_FRAME_MAX},
    };
    link_set_up(&loopback->device, &caps);
    *link = &loopback->link;
    return 0;
}
