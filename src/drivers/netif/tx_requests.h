/*
 * Reads and answers transmit requests by the rules of Linux's netback, for tx_consumer.c and
 * grant_copy.c.
 */
#ifndef DRIVERS_NETIF_TX_REQUESTS_H
#define DRIVERS_NETIF_TX_REQUESTS_H

#include "drivers/netif/tx_consumer.h"

/* The data slots of one packet. */
struct requests {
    uint32_t grants[NETIF_SLOTS_ANSWERED];
    uint16_t offsets[NETIF_SLOTS_ANSWERED];
    size_t later_bytes; /* in all but the first */
};

static inline void respond(struct ring *ring, uint16_t id, enum slot_status status)
{
    ring_produce_tx(ring)->response = (struct tx_response){id, (int16_t)status};
}

static inline void answer(void *owner, const struct slot_list *slots, enum slot_status status)
{
    struct tx_consumer *consumer = owner;
    struct ring ring = {.page = consumer->ring.page, .produced = consumer->ring.produced};
    respond(&ring, slots->ids[0], status);
    for (size_t i = 0; i < slots->extras; i++)
        respond(&ring, 0, STATUS_NULL);
    for (size_t i = 1; i < slots->count; i++)
        respond(&ring, slots->ids[i], status);
    consumer->ring.produced = ring.produced;
}

static inline size_t request_size(const struct connection *connection, struct tx_request request)
{
    return request.size |
           (connection->uses_big_tcp ? (size_t)(request.flags & TX_SIZE_HIGH) << 8 : 0);
}

static inline void record_request(const struct connection *connection, struct rx_packet *received,
                                  struct requests *requests, size_t index,
                                  struct tx_request request)
{
    received->slots.ids[index] = request.id;
    received->pieces[index].length = request_size(connection, request);
    requests->grants[index] = request.grant;
    requests->offsets[index] = request.offset;
}

static inline enum checksum_state checksum_of(const struct connection *connection, unsigned flags)
{
    return connection_checksum(connection, flags & TX_CHECKSUM_BLANK, flags & TX_DATA_VALIDATED);
}

static inline bool crosses_page(const struct connection *connection, size_t offset, size_t length)
{
    return !connection->uses_runs && offset + length > NETIF_PAGE;
}

/* Copies the rest of a packet's slots out of the ring. False after a protocol violation. */
static inline bool read_packet(struct tx_consumer *consumer, struct tx_request request,
                               struct rx_packet *received, struct requests *requests)
{
    struct connection *connection = consumer->connection;
    struct ring *ring = &consumer->ring;
    rx_packet_start(received, checksum_of(connection, request.flags));
    record_request(connection, received, requests, 0, request);
    if ((request.flags & SLOT_EXTRA_INFO) &&
        !rx_packet_read_extras(received, connection, ring, false))
        return false;

    uint32_t index = ring->consumed + received->slots.extras;
    size_t later_bytes = 0;
    uint16_t count = 1;
    for (; request.flags & SLOT_MORE_DATA; count++) {
        if (index == ring->seen)
            return connection_fail(connection, "the peer published only part of a packet");
        if (count == NETIF_SLOTS_ANSWERED)
            return connection_fail(connection, "the peer sent a packet of too many slots");
        request = ring_read_tx(ring, index++).request;
        if (crosses_page(connection, request.offset, request.size))
            return connection_fail(connection, "the peer sent a slot that crosses its page");
        record_request(connection, received, requests, count, request);
        later_bytes += received->pieces[count].length;
    }
    ring->consumed = index;
    received->slots.count = count;
    requests->later_bytes = later_bytes;
    return true;
}

/*
 * The first slot has the whole packet's size, and this works out its own. Returns false if the
 * packet is to be rejected, or after a protocol violation.
 */
static inline bool measure_first(struct connection *connection, struct rx_packet *received,
                                 const struct requests *requests)
{
    struct dma_segment *first = &received->pieces[0];
    if (received->slots.count > NETIF_SLOTS_ACCEPTED || requests->later_bytes > first->length ||
        first->length > (received->segment_size ? LINK_BIG_FRAME_MAX : LINK_FRAME_MAX))
        return false;
    first->length -= requests->later_bytes;
    if (crosses_page(connection, requests->offsets[0], first->length))
        return connection_fail(connection, "the peer sent a slot that crosses its page");
    return first->length >= NETIF_FRAME_MIN;
}

#endif
