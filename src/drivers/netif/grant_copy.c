/*
 * The receiving end of a transmit ring for a backend that cannot afford to map the frontend's
 * pages, as on Xen. It makes the grant copies of many frames in one call, and then checks each.
 */
#include "drivers/netif/tx_requests.h"

struct incoming_frame {
    struct rx_packet received;
    struct packet *packet; /* NULL if it is dropped */
    enum drop_reason drop_reason;
    size_t copies_end;
};

struct receive_batch {
    struct incoming_frame frames[GRANT_COPY_FRAMES];
    struct grant_copy copies[GRANT_COPIES_MAX];
    unsigned count;
    size_t copy_count;
};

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
    struct pool *pool = connection->link->pool;
    const bool is_valid = measure_first(connection, &frame->received, &requests);
    frame->packet = is_valid ? packet_new(pool) : NULL;
    frame->drop_reason = is_valid ? DROP_NO_MEMORY : DROP_BAD_SLOT;
    uint8_t *to = frame->packet ? chain_append_cluster(pool, &frame->packet->chain, NULL,
                                                       first.size, first.size)
                                : NULL;
    for (size_t i = 0; to && i < frame->received.slots.count; i++) {
        const size_t length = frame->received.pieces[i].length;
        if (length > 0)
            batch->copies[batch->copy_count++] = (struct grant_copy){
                to, requests.grants[i], requests.offsets[i], (uint16_t)length, false};
        to += length;
    }
    frame->copies_end = batch->copy_count;
    batch->count++;
}

/* Answers the slots of a frame whose copies begin at `start`, and drops it unless it is good. */
static void finish_request(struct tx_consumer *consumer, struct incoming_frame *frame,
                           const struct grant_copy *copies, size_t start)
{
    struct pool *pool = consumer->connection->link->pool;
    bool is_good = frame->packet && frame->packet->chain.head;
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
    while (batch.count < MIN(budget, GRANT_COPY_FRAMES) && ring_unread(ring) > 0 &&
           !connection->fault && batch.copy_count + NETIF_SLOTS_ACCEPTED <= GRANT_COPIES_MAX)
        add_request(consumer, &batch);
    connection_copy(connection, batch.copies, batch.copy_count, false);
    for (size_t i = 0; i < batch.count; i++)
        finish_request(consumer, &batch.frames[i], batch.copies,
                       i ? batch.frames[i - 1].copies_end : 0);
    connection_publish(connection, ring);
    for (size_t i = 0; i < batch.count; i++)
        if (batch.frames[i].packet)
            link_deliver(connection->link, batch.frames[i].packet);
    return batch.count;
}
