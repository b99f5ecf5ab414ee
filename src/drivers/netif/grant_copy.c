#include "drivers/netif/grant_copy.h"

#include "drivers/netif/tx_requests.h"
#include "link/flow_dissector.h"

#define BATCH_FRAMES 64U

static void copy_batch(struct connection *connection, struct grant_copy *copies, size_t count,
                       bool to_peer)
{
    if (count == 0)
        return;
    connection_events(connection)[EVENT_GRANT_COPY_BATCHES]++;
    connection->space->calls->copy(connection->space, copies, count, to_peer);
}

/* ---- From the frontend ---- */

struct incoming_frame {
    struct rx_packet received;
    struct packet *packet; /* NULL if it is dropped */
    enum drop_reason drop_reason;
    size_t copies_end;
};

struct receive_batch {
    struct incoming_frame frames[BATCH_FRAMES];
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

static void add_copies_from_peer(struct receive_batch *batch, const struct incoming_frame *frame,
                                 const struct requests *requests)
{
    uint8_t *to = frame->packet->chain.head->data;
    for (size_t i = 0; i < frame->received.slots.count; i++) {
        const size_t length = frame->received.pieces[i].length;
        if (length > 0)
            batch->copies[batch->copy_count++] = (struct grant_copy){
                to, requests->grants[i], requests->offsets[i], (uint16_t)length, false};
        to += length;
    }
}

/* Adds the ring's next packet to the batch, unless it violates the protocol. */
static void add_request(struct tx_consumer *consumer, struct receive_batch *batch)
{
    struct connection *connection = consumer->connection;
    struct incoming_frame *frame = &batch->frames[batch->count];
    const struct tx_request first =
        ring_read_tx(&consumer->ring, consumer->ring.consumed++).request;
    struct requests requests;
    if (!read_packet(consumer, first, &frame->received, &requests))
        return;
    const bool is_valid = measure_first(connection, &frame->received, &requests);
    frame->packet = is_valid ? packet_of_length(connection->link->pool, first.size) : NULL;
    frame->drop_reason = is_valid ? DROP_NO_MEMORY : DROP_BAD_SLOT;
    if (frame->packet)
        add_copies_from_peer(batch, frame, &requests);
    frame->copies_end = batch->copy_count;
    batch->count++;
}

/* Answers the slots of a frame whose copies begin at `start`, and drops it unless it is good. */
static void finish_request(struct tx_consumer *consumer, struct incoming_frame *frame,
                           const struct grant_copy *copies, size_t start)
{
    struct pool *pool = consumer->connection->link->pool;
    bool is_good = frame->packet != NULL;
    for (size_t i = start; i < frame->copies_end; i++) {
        if (copies[i].failed) {
            is_good = false;
            frame->drop_reason = DROP_BAD_SLOT;
        }
    }
    if (is_good) {
        pool->runtime->counters.copied[COPY_GRANT] += frame->packet->chain.length;
        is_good = rx_packet_describe(&frame->received, pool, frame->packet);
        frame->drop_reason = DROP_BAD_OFFLOAD;
    }
    enum slot_status status = STATUS_OKAY;
    if (!is_good) {
        status = slot_status_for(frame->drop_reason);
        packet_drop(pool, frame->packet, frame->drop_reason);
        frame->packet = NULL;
    }
    answer(consumer, &frame->received.slots, status);
}

unsigned grant_copy_receive(struct tx_consumer *consumer, unsigned budget)
{
    struct connection *connection = consumer->connection;
    struct ring *ring = &consumer->ring;
    if (!connection_refresh(connection, ring) || ring_unread(ring) == 0)
        return 0;

    struct receive_batch batch;
    batch.count = 0;
    batch.copy_count = 0;
    while (batch.count < MIN(budget, BATCH_FRAMES) && ring_unread(ring) > 0 && !connection->fault &&
           batch.copy_count + NETIF_SLOTS_ACCEPTED <= GRANT_COPIES_MAX)
        add_request(consumer, &batch);
    copy_batch(connection, batch.copies, batch.copy_count, false);
    for (size_t i = 0; i < batch.count; i++)
        finish_request(consumer, &batch.frames[i], batch.copies,
                       i ? batch.frames[i - 1].copies_end : 0);
    connection_publish(connection, ring);
    for (size_t i = 0; i < batch.count; i++)
        if (batch.frames[i].packet)
            link_deliver(connection->link, batch.frames[i].packet);
    return batch.count;
}

/* ---- To the frontend ---- */

struct send_batch {
    struct connection *connection;
    struct rx_frame frames[BATCH_FRAMES];
    struct grant_copy copies[GRANT_COPIES_MAX];
    struct rx_frame *owners[GRANT_COPIES_MAX];
    size_t count;
    size_t copy_count;
};

static void make_copies(struct send_batch *batch)
{
    copy_batch(batch->connection, batch->copies, batch->copy_count, true);
    for (size_t i = 0; i < batch->copy_count; i++)
        batch->owners[i]->failed |= batch->copies[i].failed;
    batch->copy_count = 0;
}

/* A frame may have more pieces than a batch has copies. */
static void add_copies_to_peer(struct send_batch *batch, struct rx_frame *frame)
{
    struct counters *counters = &batch->connection->link->pool->runtime->counters;
    size_t done = 0;
    for (const struct buf *buf = frame->packet->chain.head; buf; buf = buf->next) {
        for (size_t offset = 0; offset < buf->length;) {
            const size_t step = MIN(buf->length - offset, NETIF_PAGE - done % NETIF_PAGE);
            if (batch->copy_count == GRANT_COPIES_MAX)
                make_copies(batch);
            batch->owners[batch->copy_count] = frame;
            batch->copies[batch->copy_count++] =
                (struct grant_copy){buf->data + offset, frame->grants[done / NETIF_PAGE],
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
static bool take_frame(struct send_batch *batch, struct rx_backend *backends, size_t count,
                       struct packet_queue *queue)
{
    struct rx_backend *backend =
        &backends[count > 1 ? frame_select_queue(&queue->head->chain, count) : 0];
    if (!rx_backend_take(backend, queue, &batch->frames[batch->count]))
        return false;
    add_copies_to_peer(batch, &batch->frames[batch->count++]);
    return true;
}

void grant_copy_send(struct rx_backend *backends, size_t count, struct packet_queue *queue)
{
    struct send_batch batch;
    batch.connection = backends->connection;
    batch.copy_count = 0;
    do {
        batch.count = 0;
        while (batch.count < BATCH_FRAMES && connection_next_frame(batch.connection, queue) &&
               take_frame(&batch, backends, count, queue))
            continue;
        make_copies(&batch);
        for (size_t i = 0; i < batch.count; i++)
            rx_backend_finish(&batch.frames[i]);
        for (size_t i = 0; i < count; i++)
            connection_publish(batch.connection, &backends[i].ring);
    } while (batch.count == BATCH_FRAMES);
}
