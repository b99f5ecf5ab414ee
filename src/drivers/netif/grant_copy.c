/* Gathers the copies of many frames into one call, and then looks at each copy's outcome. */
#include "drivers/netif/grant_copy.h"

#include "drivers/netif/tx_requests.h"
#include "link/flow_dissector.h"

#define BATCH_FRAMES 64U

/* ---- From the frontend ---- */

struct fetch {
    struct received received;
    struct packet *packet; /* NULL if it is refused */
    enum drop_reason refusal;
    size_t copies_end;
};

struct fetches {
    struct fetch frames[BATCH_FRAMES];
    struct grant_copy copies[GRANT_COPIES_MAX];
    unsigned count;
    size_t copy_count;
};

/* A packet of one cluster, whose bytes are yet to come; or NULL. */
static struct packet *packet_of_length(struct pool *pool, size_t length)
{
    struct store *cluster = pool_cluster(pool, NULL, length);
    if (!cluster)
        return NULL;
    cluster->filled = length;
    struct packet *packet = packet_around(pool, cluster, cluster->base, length);
    if (!packet)
        store_put(cluster);
    return packet;
}

static void plan_copies(struct fetches *batch, const struct fetch *fetch,
                        const struct requests *requests)
{
    uint8_t *to = fetch->packet->chain.head->data;
    for (size_t i = 0; i < fetch->received.slots.count; i++) {
        const size_t length = fetch->received.pieces[i].length;
        if (length > 0)
            batch->copies[batch->copy_count++] = (struct grant_copy){
                to, requests->grants[i], requests->offsets[i], (uint16_t)length, false};
        to += length;
    }
}

/* Adds the ring's next packet to the batch, unless it is a fault. */
static void plan_fetch(struct tx_consumer *consumer, struct fetches *batch)
{
    struct connection *connection = consumer->connection;
    struct fetch *fetch = &batch->frames[batch->count];
    const struct tx_request first =
        ring_read_tx(&consumer->ring, consumer->ring.consumed++).request;
    struct requests requests;
    if (!read_packet(consumer, first, &fetch->received, &requests))
        return;
    const bool is_sound = measure_first(connection, &fetch->received, &requests);
    fetch->packet = is_sound ? packet_of_length(connection->link->pool, first.size) : NULL;
    fetch->refusal = is_sound ? DROP_NO_MEMORY : DROP_BAD_SLOT;
    if (fetch->packet)
        plan_copies(batch, fetch, &requests);
    fetch->copies_end = batch->copy_count;
    batch->count++;
}

/* Answers the slots of a frame whose copies, from `start` on, were tried. Keeps it if it is good.
 */
static void settle(struct tx_consumer *consumer, struct fetch *fetch,
                   const struct grant_copy *copies, size_t start)
{
    struct pool *pool = consumer->connection->link->pool;
    bool is_good = fetch->packet != NULL;
    for (size_t i = start; i < fetch->copies_end; i++) {
        if (copies[i].failed) {
            is_good = false;
            fetch->refusal = DROP_BAD_SLOT;
        }
    }
    if (is_good) {
        pool->runtime->counters.copied[COPY_GRANT] += fetch->packet->chain.length;
        is_good = rx_packet_describe(&fetch->received, pool, fetch->packet);
        fetch->refusal = DROP_BAD_OFFLOAD;
    }
    enum slot_status status = STATUS_OKAY;
    if (!is_good) {
        status = fetch->refusal == DROP_NO_MEMORY ? STATUS_DROPPED : STATUS_ERROR;
        packet_drop(pool, fetch->packet, fetch->refusal);
        fetch->packet = NULL;
    }
    answer(consumer, &fetch->received.slots, status);
}

unsigned grant_copy_receive(struct tx_consumer *consumer, unsigned budget)
{
    struct connection *connection = consumer->connection;
    struct ring *ring = &consumer->ring;
    if (!look_for_requests(consumer) || ring_unread(ring) == 0)
        return 0;

    struct fetches batch;
    batch.count = 0;
    batch.copy_count = 0;
    while (batch.count < MIN(budget, BATCH_FRAMES) && ring_unread(ring) > 0 && !connection->fault &&
           batch.copy_count + NETIF_SLOTS_ACCEPTED <= GRANT_COPIES_MAX)
        plan_fetch(consumer, &batch);
    connection_copy(connection, batch.copies, batch.copy_count, false);
    for (size_t i = 0; i < batch.count; i++)
        settle(consumer, &batch.frames[i], batch.copies, i ? batch.frames[i - 1].copies_end : 0);
    connection_publish(connection, ring);
    for (size_t i = 0; i < batch.count; i++)
        if (batch.frames[i].packet)
            link_deliver(connection->link, batch.frames[i].packet);
    return batch.count;
}

/* ---- To the frontend ---- */

struct fillings {
    struct connection *connection;
    struct rx_frame frames[BATCH_FRAMES];
    struct grant_copy copies[GRANT_COPIES_MAX];
    struct rx_frame *owners[GRANT_COPIES_MAX];
    size_t count;
    size_t copy_count;
};

static void make_copies(struct fillings *batch)
{
    connection_copy(batch->connection, batch->copies, batch->copy_count, true);
    for (size_t i = 0; i < batch->copy_count; i++)
        batch->owners[i]->failed |= batch->copies[i].failed;
    batch->copy_count = 0;
}

/* A frame may have more pieces than a batch has copies. */
static void plan_filling(struct fillings *batch, struct rx_frame *rx_frame)
{
    struct counters *counters = &batch->connection->link->pool->runtime->counters;
    size_t done = 0;
    for (const struct buf *buf = rx_frame->packet->chain.head; buf; buf = buf->next) {
        for (size_t offset = 0; offset < buf->length;) {
            const size_t step = MIN(buf->length - offset, NETIF_PAGE - done % NETIF_PAGE);
            if (batch->copy_count == GRANT_COPIES_MAX)
                make_copies(batch);
            batch->owners[batch->copy_count] = rx_frame;
            batch->copies[batch->copy_count++] =
                (struct grant_copy){buf->data + offset, rx_frame->grants[done / NETIF_PAGE],
                                    (uint16_t)(done % NETIF_PAGE), (uint16_t)step, false};
            offset += step;
            done += step;
        }
        if (buf->store->kind != STORE_INLINE)
            counters->copied[COPY_RECEIVE_RING] += buf->length;
        buf->store->copied = true;
    }
}

/* False if the first frame must wait. */
static bool take_frame(struct fillings *batch, struct rx_backend *rx_backends, size_t count,
                       struct packet_queue *queue)
{
    struct rx_backend *backend =
        &rx_backends[count > 1 ? frame_select_queue(&queue->head->chain, count) : 0];
    if (!rx_backend_take(backend, queue, &batch->frames[batch->count]))
        return false;
    plan_filling(batch, &batch->frames[batch->count++]);
    return true;
}

void grant_copy_send(struct rx_backend *rx_backends, size_t count, struct packet_queue *queue)
{
    struct fillings batch;
    batch.connection = rx_backends->connection;
    batch.copy_count = 0;
    do {
        batch.count = 0;
        while (batch.count < BATCH_FRAMES && connection_next_frame(batch.connection, queue) &&
               take_frame(&batch, rx_backends, count, queue))
            continue;
        make_copies(&batch);
        for (size_t i = 0; i < batch.count; i++)
            rx_backend_finish(&batch.frames[i]);
        for (size_t i = 0; i < count; i++)
            connection_publish(batch.connection, &rx_backends[i].ring);
    } while (batch.count == BATCH_FRAMES);
}
