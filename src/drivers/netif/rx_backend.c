#include "drivers/netif/rx_backend.h"

#include "link/flow_dissector.h"

#define FRAME_PAGES_MAX ((LINK_FRAME_MAX + NETIF_PAGE - 1) / NETIF_PAGE)

/* A frame, and the requests that it has taken. */
struct rx_frame {
    struct rx_backend *backend;
    struct packet *packet;
    size_t count;
    bool failed;
    uint16_t ids[FRAME_PAGES_MAX];
    uint32_t grants[FRAME_PAGES_MAX];
};

struct send_batch {
    struct connection *connection;
    struct rx_frame frames[GRANT_COPY_FRAMES];
    struct grant_copy copies[GRANT_COPIES_MAX];
    struct rx_frame *owners[GRANT_COPIES_MAX];
    size_t copy_count;
};

static bool has_requests(struct rx_backend *backend, uint32_t count)
{
    struct ring *ring = &backend->ring;
    return ring_unread(ring) >= count ||
           (connection_refresh(backend->connection, ring) && ring_unread(ring) >= count);
}

/* Returns false if one of the frame's pages is not granted. */
static bool copy_frame(const struct connection *connection, const struct rx_frame *frame)
{
    uint8_t *pages[FRAME_PAGES_MAX];
    struct dma_segment segments[FRAME_PAGES_MAX];
    if (!connection->space->calls->map(connection->space, frame->grants, frame->count, true, pages))
        return false;
    for (size_t i = 0; i < frame->count; i++)
        segments[i] = (struct dma_segment){pages[i], NETIF_PAGE};
    dma_copy_to_peer(connection->link->pool, &frame->packet->chain,
                     (struct dma_cursor){segments, 0});
    return true;
}

/* Takes the requests for the first frame of the queue. Returns false if it must wait. */
static bool take_requests(struct rx_backend *backend, struct packet_queue *queue,
                          struct rx_frame *frame)
{
    struct ring *ring = &backend->ring;
    const size_t count = netif_pages(queue->head->chain.length);
    const bool has_extra = queue->head->segment_size != 0;
    if (!has_requests(backend, (uint32_t)count + has_extra)) {
        backend->wanted = (uint32_t)count + has_extra;
        return false;
    }
    backend->wanted = 0;
    frame->backend = backend;
    frame->packet = packet_queue_pop(queue);
    frame->count = count;
    frame->failed = false;
    for (size_t i = 0; i < count; i++) {
        const struct rx_request request = ring_read_rx(ring, ring->consumed++).request;
        frame->ids[i] = request.id;
        frame->grants[i] = request.grant;
        if (i == 0 && has_extra)
            ring->consumed++;
    }
    return true;
}

/* A frame that failed still takes all its slots, each with an error in place of its length. */
static void respond(const struct rx_frame *frame)
{
    struct ring *ring = &frame->backend->ring;
    const struct connection *connection = frame->backend->connection;
    struct packet *packet = frame->packet;
    for (size_t i = 0; i < frame->count; i++) {
        const size_t length = MIN(packet->chain.length - i * NETIF_PAGE, NETIF_PAGE);
        struct rx_response response = {.id = frame->ids[i],
                                       .flags = i + 1 < frame->count ? SLOT_MORE_DATA : 0,
                                       .status =
                                           (int16_t)(frame->failed ? STATUS_ERROR : (int)length)};
        if (i == 0)
            response.flags |=
                netif_first_flags(connection->link, packet, RX_CHECKSUM_BLANK, RX_DATA_VALIDATED);
        ring_produce_rx(ring)->response = response;
        if (i == 0 && packet->segment_size)
            ring_produce_rx(ring)->extra = netif_gso_extra(packet);
    }
    connection_events(connection)[EVENT_MULTI_SLOT_SENT] += frame->count > 1;
    if (frame->failed)
        packet_drop(connection->link->pool, packet, DROP_BAD_SLOT);
    else
        packet_free(connection->link->pool, packet);
}

static void make_copies(struct send_batch *batch)
{
    connection_copy(batch->connection, batch->copies, batch->copy_count, true);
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

/* Sends one batch, whose grant copies share a call. Returns whether it was full. */
static bool send_batch(struct rx_backend *backends, size_t count, struct packet_queue *queue)
{
    struct connection *connection = backends->connection;
    const bool copies_grants = connection->space->calls->copy != NULL;
    struct send_batch batch;
    batch.connection = connection;
    batch.copy_count = 0;
    /* Our own copies take long enough for the frontend to start on the frames before. */
    size_t room = copies_grants ? GRANT_COPY_FRAMES : FRAME_PAGES_MAX;
    struct rx_frame *next = batch.frames;
    for (; room > 0 && connection_next_frame(connection, queue); next++) {
        const size_t ring = count > 1 ? frame_select_queue(&queue->head->chain, count) : 0;
        if (!take_requests(&backends[ring], queue, next))
            break;
        if (copies_grants)
            add_copies_to_peer(&batch, next);
        else
            next->failed = !copy_frame(connection, next);
        room -= copies_grants ? 1 : MIN(next->count, room);
    }
    make_copies(&batch);
    for (const struct rx_frame *frame = batch.frames; frame < next; frame++)
        respond(frame);
    for (size_t i = 0; i < count; i++)
        connection_publish(connection, &backends[i].ring);
    return room == 0;
}

void rx_backend_send(struct rx_backend *backends, size_t count, struct packet_queue *queue)
{
    while (send_batch(backends, count, queue))
        continue;
}

unsigned rx_backend_poll(struct rx_backend *backend)
{
    if (!backend->wanted || !has_requests(backend, backend->wanted))
        return 0;
    backend->wanted = 0;
    return 1;
}

/* A frontend that has taken every frame has posted its pages again, or sleeps until the next. */
bool rx_backend_waits(const struct rx_backend *backend, uint64_t *progress)
{
    const struct ring *ring = &backend->ring;
    const uint32_t posted = atomic_load(&ring->in->produced);
    const uint32_t event = atomic_load(&ring->out->event);
    *progress += (uint64_t)posted + event;
    return backend->wanted ||
           (posted - ring->published < RING_SLOTS && event != ring->published + 1);
}
