/* Packs frames into posted pages, and answers each request in its own slot. */
#include "drivers/netif/rx_filler.h"

void rx_filler_start(struct rx_filler *filler, struct connection *connection, void *page)
{
    *filler = (struct rx_filler){.connection = connection};
    ring_attach(&filler->ring, page, false);
}

static bool has_requests(struct rx_filler *filler, uint32_t count)
{
    struct ring *ring = &filler->ring;
    if (ring_unread(ring) < count && !ring_look(ring))
        return connection_fail(filler->connection,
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

bool rx_filler_take(struct rx_filler *filler, struct packet_queue *queue, struct filling *filling)
{
    struct ring *ring = &filler->ring;
    const size_t count = netif_pages(queue->head->chain.length);
    const bool has_extra = queue->head->segment_size != 0;
    if (!has_requests(filler, (uint32_t)count + has_extra)) {
        filler->wanted = (uint32_t)count + has_extra;
        return false;
    }
    filler->wanted = 0;
    filling->filler = filler;
    filling->packet = packet_queue_pop(queue);
    filling->count = count;
    filling->failed = false;
    for (size_t i = 0; i < count; i++) {
        const struct rx_request request = ring_read_rx(ring, ring->consumed++).request;
        filling->ids[i] = request.id;
        filling->grants[i] = request.grant;
        if (i == 0 && has_extra)
            ring->consumed++;
    }
    return true;
}

/* A frame that failed keeps its shape, with an error for each length. */
void rx_filler_finish(const struct filling *filling)
{
    struct ring *ring = &filling->filler->ring;
    const struct connection *connection = filling->filler->connection;
    struct packet *packet = filling->packet;
    for (size_t i = 0; i < filling->count; i++) {
        const size_t length = MIN(packet->chain.length - i * NETIF_PAGE, NETIF_PAGE);
        struct rx_response response = {.id = filling->ids[i],
                                       .flags = i + 1 < filling->count ? SLOT_MORE_DATA : 0,
                                       .status =
                                           (int16_t)(filling->failed ? STATUS_ERROR : (int)length)};
        if (i == 0)
            response.flags |=
                netif_first_flags(connection->link, packet, RX_CHECKSUM_BLANK, RX_DATA_VALIDATED);
        ring_produce_rx(ring)->response = response;
        if (i == 0 && packet->segment_size)
            ring_produce_rx(ring)->extra = netif_gso_extra(packet);
    }
    connection_events(connection)[EVENT_MULTI_SLOT_SENT] += filling->count > 1;
    if (filling->failed)
        packet_drop(connection->link->pool, packet, DROP_BAD_SLOT);
    else
        packet_free(connection->link->pool, packet);
}

void rx_filler_send(struct rx_filler *filler, struct packet_queue *queue)
{
    struct connection *connection = filler->connection;
    struct grant_space *space = connection->space;
    struct ring *ring = &filler->ring;
    struct filling filling;
    while (connection_next_frame(connection, queue) && rx_filler_take(filler, queue, &filling)) {
        uint8_t *pages[FRAME_PAGES_MAX];
        filling.failed = !space->calls->map(space, filling.grants, filling.count, true, pages);
        if (!filling.failed)
            copy_frame(connection->link->pool, &filling.packet->chain, pages);
        rx_filler_finish(&filling);

        /* Copies take long enough for the frontend to start on the frames before. */
        if (ring->produced - ring->published >= FRAME_PAGES_MAX)
            connection_publish(connection, ring);
    }
    connection_publish(connection, ring);
}

unsigned rx_filler_poll(struct rx_filler *filler)
{
    if (!filler->wanted || !has_requests(filler, filler->wanted))
        return 0;
    filler->wanted = 0;
    return 1;
}

/* A frontend that has taken every frame has posted its pages again, or sleeps until the next. */
bool rx_filler_waits(const struct rx_filler *filler, uint64_t *progress)
{
    const struct ring *ring = &filler->ring;
    const uint32_t posted = atomic_load(&ring->in->produced);
    const uint32_t event = atomic_load(&ring->out->event);
    *progress += (uint64_t)posted + event;
    return filler->wanted ||
           (posted - ring->published < RING_SLOTS && event != ring->published + 1);
}
