#include "drivers/netif/rx_backend.h"

void rx_backend_start(struct rx_backend *backend, struct connection *connection, void *page)
{
    *backend = (struct rx_backend){.connection = connection};
    ring_attach(&backend->ring, page, false);
}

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

bool rx_backend_take(struct rx_backend *backend, struct packet_queue *queue, struct rx_frame *frame)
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
void rx_backend_finish(const struct rx_frame *frame)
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

void rx_backend_send(struct rx_backend *backend, struct packet_queue *queue)
{
    struct connection *connection = backend->connection;
    struct ring *ring = &backend->ring;
    struct rx_frame frame;
    while (connection_next_frame(connection, queue) && rx_backend_take(backend, queue, &frame)) {
        frame.failed = !copy_frame(connection, &frame);
        rx_backend_finish(&frame);

        /* Copies take long enough for the frontend to start on the frames before. */
        if (ring->produced - ring->published >= FRAME_PAGES_MAX)
            connection_publish(connection, ring);
    }
    connection_publish(connection, ring);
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
