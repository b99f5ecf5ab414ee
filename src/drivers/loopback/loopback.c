/*
 * Frames wait for the next poll and are then delivered by reference. A posted write must complete
 * even if nobody reads, so a frame in the application's memory is delivered as borrowed memory,
 * which the stack copies out if it has to wait.
 */
#include "drivers/loopback/loopback.h"

#include <errno.h>

#include "buf/copy_out.h"
#include "link/link.h"

#define RING_FRAMES 512 /* there is no ring, but the receive budget is that of one this large */

struct loopback {
    struct link_device device;
    struct link_queue link;
    struct packet_queue queue;
    struct slab frames;
    size_t references; /* the link's, and one for each borrowed frame */
};

struct borrowed_frame {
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
    slab_destroy(&loopback->frames);
    memory_release(&loopback->link.pool->runtime->memory, loopback, sizeof *loopback);
}

static void release_frame(struct store *store)
{
    struct borrowed_frame *frame = CONTAINER_OF(store, struct borrowed_frame, store);
    struct loopback *loopback = frame->loopback;
    chain_clear(loopback->link.pool, &frame->sent);
    slab_put(&loopback->frames, frame);
    rx_budget_release(&loopback->link.rx_budget, 1);
    loopback_put(loopback);
}

/* Replaces the chain by views of the same bytes that are borrowed. False without memory. */
static bool mark_borrowed(struct loopback *loopback, struct chain *chain)
{
    struct borrowed_frame *frame = slab_get(&loopback->frames);
    if (!frame)
        return false;
    store_init(&frame->store, STORE_PEER, NULL, 0, release_frame);
    frame->loopback = loopback;
    frame->sent = *chain;
    *chain = (struct chain){0};
    loopback->references++;
    rx_budget_charge(&loopback->link.rx_budget, 1);

    bool attached = true;
    for (const struct buf *buf = frame->sent.head; buf && attached; buf = buf->next) {
        store_span(&frame->store, buf->data, buf->length);
        attached = chain_attach(loopback->link.pool, chain, &frame->store, buf->data, buf->length);
    }
    store_put(&frame->store);
    return attached;
}

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct packet_queue *in_transit = &loopback_of(link)->queue;
    while (queue->head && in_transit->bytes < LOOPBACK_QUEUE_BYTES &&
           in_transit->count < LOOPBACK_QUEUE_FRAMES) {
        struct packet *packet = packet_queue_pop(queue);
        struct chain *chain = &packet->chain;
        const bool must_gather = link->device->caps.dma.segments == 1 && chain->head != chain->tail;
        if (must_gather ? chain_defragment(link->pool, chain, NULL, COPY_DEFRAGMENT)
                        : !chain_has_kind(chain, STORE_PEER) || chain_copy_out(link->pool, chain))
            packet_queue_push(in_transit, packet);
        else
            packet_drop(link->pool, packet, DROP_NO_MEMORY);
    }
    link->has_more = in_transit->head != NULL;
}

static unsigned receive(struct link_queue *link, unsigned budget)
{
    struct loopback *loopback = loopback_of(link);
    unsigned count = 0;
    for (; count < budget && loopback->queue.head && !link->stop_polling; count++) {
        struct packet *packet = packet_queue_pop(&loopback->queue);
        if (!chain_has_kind(&packet->chain, STORE_CALLER) ||
            mark_borrowed(loopback, &packet->chain))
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
        .transmit = transmit, .poll = receive, .destroy = destroy};
    struct loopback *loopback = memory_allocate(&pool->runtime->memory, sizeof *loopback);
    if (!loopback)
        return -ENOMEM;
    link_init(&loopback->link, &loopback->device, &driver, pool, settings);
    loopback->device.bare_ip = true;
    loopback->device.is_loopback = true;
    rx_budget_set_ring_size(&loopback->link.rx_budget, RING_FRAMES);
    loopback->references = 1;
    slab_init(&loopback->frames, &pool->runtime->memory, sizeof(struct borrowed_frame),
              RING_FRAMES / 2);

    const struct link_capabilities caps = {
        .mtu = settings->mtu ? settings->mtu : LINK_MTU_MAX,
        .offloads = link_offloads_for(settings),
        .dma = link_dma_limits(settings->scatter_gather ? LINK_FRAME_MAX : 1),
    };
    link_set_up(&loopback->device, &caps);
    *link = &loopback->link;
    return 0;
}
