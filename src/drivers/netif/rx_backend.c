/* Packs frames into posted pages, and answers each request in its own slot. */
#include "drivers/netif/rx_backend.h"

void rx_backend_start(struct rx_backend *backend, struct connection *connection, void *page)
{
    *backend = (struct rx_backend){.connection = connection};
    ring_attach(&backend->ring, page, false);
}

static bool has_requests(struct rx_backend *backend, uint32_t count)
{
    struct ring *ring = &backend->ring;
    if (ring_unread(ring) < count && !ring_refresh(ring))
        return connection_fail(backend->connection,
                               "the peer has more requests than the ring holds");
    return ring_unread(ring) >= count;
}

static void copy_frame(struct pool *pool, const struct chain *chain, uint8_t *const *pages)
{
    size_t done = 0;
    for (const struct buf *buf = chain->head; buf; buf = buf->next) {
        for (size_t offset = 0; offset < buf->length;) {
            uint8_t *to = pages[done / NETIF_PAGE] + done % NETIF_PAGE;
            const size_t step = MIN(buf->length - offset, NETIF_PAGE - done % NETIF_PAGE);
            if (buf->store->kind == STORE_INLINE)
                memcpy(to, buf->data + offset, step);
            else
                copy_payload(pool, COPY_RECEIVE_RING, to, buf->data + offset, step);
            offset += step;
            done += step;
        }
        buf->store->copied = true;
    }
}

bool rx_backend_take(struct rx_backend *backend, struct packet_queue *queue,
                     struct rx_frame *rx_frame)
{
    struct ring *ring = &backend->ring;
    const size_t count = netif_pages(queue->head->chain.length);
    const bool has_extra = queue->head->segment_size != 0;
    if (!has_requests(backend, (uint32_t)count + has_extra)) {
        backend->wanted = (uint32_t)count + has_extra;
        return false;
    }
    backend->wanted = 0;
    rx_frame->backend = backend;
    rx_frame->packet = packet_queue_pop(queue);
    rx_frame->count = count;
    rx_frame->failed = false;
    for (size_t i = 0; i < count; i++) {
        const struct rx_request request = ring_read_rx(ring, ring->consumed++).request;
        rx_frame->ids[i] = request.id;
        rx_frame->grants[i] = request.grant;
        if (i == 0 && has_extra)
            ring->consumed++;
    }
    return true;
}

/* A frame that failed keeps its shape, with an error for each length. */
void rx_backend_finish(const struct rx_frame *rx_frame)
{
    struct ring *ring = &rx_frame->backend->ring;
    const struct connection *connection = rx_frame->backend->connection;
    struct packet *packet = rx_frame->packet;
    for (size_t i = 0; i < rx_frame->count; i++) {
        const size_t length = MIN(packet->chain.length - i * NETIF_PAGE, NETIF_PAGE);
        struct rx_response response = {
            .id = rx_frame->ids[i],
            .flags = i + 1 < rx_frame->count ? SLOT_MORE_DATA : 0,
            .status = (int16_t)(rx_frame->failed ? STATUS_ERROR : (int)length)};
        if (i == 0)
            response.flags |=
                netif_first_flags(connection->link, packet, RX_CHECKSUM_BLANK, RX_DATA_VALIDATED);
        ring_produce_rx(ring)->response = response;
        if (i == 0 && packet->segment_size)
            ring_produce_rx(ring)->extra = netif_gso_extra(packet);
    }
    connection_events(connection)[EVENT_MULTI_SLOT_SENT] += rx_frame->count > 1;
    if (rx_frame->failed)
        packet_drop(connection->link->pool, packet, DROP_BAD_SLOT);
    else
        packet_free(connection->link->pool, packet);
}

void rx_backend_send(struct rx_backend *backend, struct packet_queue *queue)
{
    struct connection *connection = backend->connection;
    struct grant_space *space = connection->space;
    struct ring *ring = &backend->ring;
    struct rx_frame rx_frame;
    while (connection_next_frame(connection, queue) && rx_backend_take(backend, queue, &rx_frame)) {
        uint8_t *pages[FRAME_PAGES_MAX];
        rx_frame.failed = !space->calls->map(space, rx_frame.grants, rx_frame.count, true, pages);
        if (!rx_frame.failed)
            copy_frame(connection->link->pool, &rx_frame.packet->chain, pages);
        rx_backend_finish(&rx_frame);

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
