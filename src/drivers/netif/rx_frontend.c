#include "drivers/netif/rx_frontend.h"

/* The ring's own page, and the requests for a frame of the most slots with its extra. */
#define RESERVE (1 + NETIF_SLOTS_ACCEPTED + 1)
_Static_assert(RESERVE + 1 + NETIF_SLOTS_SENT <= GRANT_HEADROOM, "a new interface must fit");

static void mark_idle(struct rx_frontend *frontend, uint16_t id)
{
    frontend->idle[id] = true;
    frontend->idle_count++;
}

/* This ring has no way to tell the backend that a packet was dropped. */
static void give_back(void *owner, const struct slot_list *slots, enum slot_status status)
{
    (void)status;
    for (size_t i = 0; i < slots->count; i++)
        mark_idle(owner, slots->ids[i]);
}

bool rx_frontend_start(struct rx_frontend *frontend, struct connection *connection)
{
    struct grant_space *space = connection->space;
    frontend->connection = connection;
    if (!grant_account_join(&frontend->account, space->budget, RESERVE, 1 + RING_SLOTS) ||
        !connection_create_ring(connection, &frontend->account, &frontend->ring, false,
                                &frontend->ring_grant))
        return false;
    frontend->pages = space->calls->allocate(space, RING_SLOTS);
    frontend->tracker = slot_tracker_start(connection, give_back, frontend);
    if (!frontend->pages)
        return false;
    for (uint16_t id = 0; id < RING_SLOTS; id++)
        mark_idle(frontend, id);
    rx_frontend_refill(frontend);
    return true;
}

/* Ends the oldest request, and returns the id of its page. */
static uint16_t end_request(struct rx_frontend *frontend)
{
    const uint32_t slot = frontend->ring.consumed++ % RING_SLOTS;
    connection_revoke(frontend->connection, &frontend->account, &frontend->grants[slot], 1);
    return frontend->ids[slot];
}

void rx_frontend_stop(struct rx_frontend *frontend)
{
    if (!frontend->connection)
        return;
    while (ring_unanswered(&frontend->ring) > 0)
        end_request(frontend);
    connection_destroy_ring(frontend->connection, &frontend->account, &frontend->ring,
                            frontend->ring_grant);
    memset(frontend, 0, sizeof *frontend);
}

/* Pages go out in the order of their addresses, so that a frame's slots merge into few buffers. */
void rx_frontend_refill(struct rx_frontend *frontend)
{
    while (frontend->idle_count > 0) {
        while (!frontend->idle[frontend->next_page])
            frontend->next_page = (frontend->next_page + 1) % RING_SLOTS;
        const uint16_t id = (uint16_t)frontend->next_page;
        const uint32_t slot = frontend->ring.produced % RING_SLOTS;
        const struct dma_segment page = {frontend->pages + id * NETIF_PAGE, NETIF_PAGE};
        if (!connection_grant(frontend->connection, &frontend->account, &page, 1, true,
                              &frontend->grants[slot]))
            break;
        frontend->idle[id] = false;
        frontend->idle_count--;
        frontend->ids[slot] = id;
        ring_produce_rx(&frontend->ring)->request =
            (struct rx_request){.id = id, .grant = frontend->grants[slot]};
    }
    connection_publish(frontend->connection, &frontend->ring);
}

/* Takes the oldest request's page into the packet. False after a protocol violation. */
static bool add_response(struct rx_frontend *frontend, struct rx_packet *received,
                         struct rx_response response)
{
    struct connection *connection = frontend->connection;
    if (received->slots.count == NETIF_SLOTS_ACCEPTED)
        return connection_fail(connection, "the peer sent a packet of too many slots");
    const uint16_t id = end_request(frontend);
    if (response.id != id)
        return connection_fail(connection, "the peer answered a slot with another's id");

    struct dma_segment piece = {0};
    if (response.status >= 0) {
        piece.length = (size_t)response.status;
        if (response.offset + piece.length > NETIF_PAGE)
            return connection_fail(connection, "the peer sent a slot that crosses its page");
        piece.data = frontend->pages + id * NETIF_PAGE + response.offset;
    }
    received->pieces[received->slots.count] = piece;
    received->slots.ids[received->slots.count++] = id;
    return true;
}

static bool read_packet(struct rx_frontend *frontend, struct rx_packet *received)
{
    struct connection *connection = frontend->connection;
    struct ring *ring = &frontend->ring;
    struct rx_response response = ring_read_rx(ring, ring->consumed).response;
    rx_packet_start(received, connection_checksum(connection, response.flags & RX_CHECKSUM_BLANK,
                                                  response.flags & RX_DATA_VALIDATED));
    if (!add_response(frontend, received, response) ||
        ((response.flags & SLOT_EXTRA_INFO) &&
         !rx_packet_read_extras(received, connection, ring, true)))
        return false;
    /* An extra uses up a request but not its page. */
    for (size_t i = 0; i < received->slots.extras; i++)
        mark_idle(frontend, end_request(frontend));
    while (response.flags & SLOT_MORE_DATA) {
        if (ring_unread(ring) == 0)
            return connection_fail(connection, "the peer published only part of a packet");
        response = ring_read_rx(ring, ring->consumed).response;
        if (!add_response(frontend, received, response))
            return false;
    }
    return true;
}

/* Whether every slot holds data, and together they make a frame. */
static bool is_whole(const struct rx_packet *received)
{
    size_t length = 0;
    for (size_t i = 0; i < received->slots.count; i++) {
        if (!received->pieces[i].data)
            return false;
        length += received->pieces[i].length;
    }
    return length >= NETIF_FRAME_MIN && length <= LINK_FRAME_MAX;
}

unsigned rx_frontend_receive(struct rx_frontend *frontend, unsigned budget)
{
    struct ring *ring = &frontend->ring;
    unsigned count = 0;
    uint32_t refilled_at = ring->consumed;
    if (!connection_refresh(frontend->connection, ring))
        return 0;
    for (; count < budget && ring_unread(ring) > 0 && !frontend->connection->link->stop_polling;
         count++) {
        struct rx_packet received;
        if (!read_packet(frontend, &received))
            return count;
        if (is_whole(&received))
            slot_tracker_deliver(frontend->tracker, &received);
        else
            slot_tracker_reject(frontend->tracker, &received, DROP_BAD_SLOT);
        if (ring->consumed - refilled_at >= RETURN_BATCH) {
            rx_frontend_refill(frontend);
            refilled_at = ring->consumed;
        }
    }
    rx_frontend_refill(frontend);
    if (count > 0)
        connection_refresh(frontend->connection, ring);
    return count;
}
