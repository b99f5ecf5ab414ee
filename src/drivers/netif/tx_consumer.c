#include "drivers/netif/tx_consumer.h"

#include "drivers/netif/tx_map.h"
#include "drivers/netif/tx_requests.h"
#include "link/burst.h"

/* Two large frames of page slots. */
#define PREFETCH_SLOTS (2U * (NETIF_SLOTS_SENT + 1))

/* How many run slots ahead their bytes are fetched: enough to hide a miss behind small frames. */
#define PREFETCH_RUNS 12U

void tx_consumer_start(struct tx_consumer *consumer, struct connection *connection, void *page)
{
    if (!connection->space->calls->copy)
        consumer->tracker = slot_tracker_start(connection, answer, consumer);
    consumer->connection = connection;
    ring_attach(&consumer->ring, page, connection->uses_runs);
    consumer->prefetched = consumer->ring.consumed;
}

/* The bytes of a run slot, or NULL if they do not all lie in the peer's region. */
static inline uint8_t *find_run(struct dma_segment region, uint32_t page, size_t offset,
                                size_t length)
{
    const uint64_t start = (uint64_t)page * NETIF_PAGE + offset;
    return start + length <= region.length ? region.data + start : NULL;
}

/* Finds the bytes of each slot. Returns false if the packet is to be rejected. */
static bool locate(struct tx_consumer *consumer, struct rx_packet *received,
                   const struct requests *requests)
{
    struct grant_space *space = consumer->connection->space;
    const size_t count = received->slots.count;
    if (!measure_first(consumer->connection, received, requests))
        return false;
    if (consumer->connection->uses_runs) {
        for (size_t i = 0; i < count; i++) {
            struct dma_segment *piece = &received->pieces[i];
            piece->data = find_run(space->peer_region, requests->grants[i], requests->offsets[i],
                                   piece->length);
            if (!piece->data)
                return false;
        }
        consumer->likely_bytes = received->pieces[0].data + TX_HEADER_SIZE;
        return true;
    }
    uint8_t *pages[NETIF_SLOTS_ACCEPTED];
    if (!space->calls->map(space, requests->grants, count, false, pages))
        return false;
    for (size_t i = 0; i < count; i++)
        received->pieces[i].data = pages[i] + requests->offsets[i];
    consumer->likely_grant = requests->grants[count - 1] + 1;
    consumer->likely_offset = (requests->offsets[0] + TX_HEADER_SIZE) % NETIF_PAGE;
    return true;
}

/*
 * A page slot names a grant, which names a header, and all three are in the peer's cache.
 * Predicting the grant lets those misses overlap with each other and with the previous packet's
 * copy.
 */
static void prefetch_pages(const struct tx_consumer *consumer)
{
    struct grant_space *space = consumer->connection->space;
    const uint32_t count = MIN(ring_unread(&consumer->ring), PREFETCH_SLOTS);
    if (count == 0)
        return;
    ring_prefetch_tx(&consumer->ring, consumer->ring.consumed, count);
    space->calls->prefetch(space, consumer->likely_grant, consumer->likely_offset, count);
}

/* An extra slot that is mistaken for a request costs a useless prefetch at worst. */
static inline void prefetch_runs(struct tx_consumer *consumer)
{
    const struct ring *ring = &consumer->ring;
    const uint32_t end = ring->consumed + MIN(ring_unread(ring), PREFETCH_RUNS);
    uint32_t index = consumer->prefetched;
    if (end - index > PREFETCH_RUNS)
        index = ring->consumed;
    for (; index != end; index++) {
        const struct tx_request request = ring_read_tx(ring, index).request;
        const uint8_t *bytes = find_run(consumer->connection->space->peer_region, request.grant,
                                        request.offset, 2 * CACHE_LINE);
        if (bytes) {
            PREFETCH(bytes);
            PREFETCH(bytes + MIN(request.size - 1U, CACHE_LINE));
        }
    }
    consumer->prefetched = end;
}

static inline void prefetch_next(struct tx_consumer *consumer)
{
    if (consumer->connection->uses_runs)
        prefetch_runs(consumer);
    else
        prefetch_pages(consumer);
}

static void refresh(struct tx_consumer *consumer)
{
    struct connection *connection = consumer->connection;
    struct ring *ring = &consumer->ring;
    const uint32_t known = ring->seen;
    if (!connection_refresh(connection, ring) || ring_unread(ring) == 0)
        return;
    /* The new slots may name memory that the peer has just replaced. */
    struct grant_space *space = connection->space;
    if (space->follow && !connection_check(connection, space->follow(space))) {
        ring->seen = ring->consumed;
        return;
    }
    if (connection->uses_runs)
        ring_prefetch_tx(ring, known, MIN(ring->seen - known, RING_SLOTS));
    prefetch_next(consumer);
}

static void receive_slots(struct tx_consumer *consumer, struct tx_request first)
{
    struct rx_packet received;
    struct requests requests;
    if (!read_packet(consumer, first, &received, &requests))
        return;
    if (locate(consumer, &received, &requests)) {
        prefetch_next(consumer);
        slot_tracker_deliver(consumer->tracker, &received);
    } else {
        slot_tracker_reject(consumer->tracker, &received, DROP_BAD_SLOT);
    }
}

/* Returns the length that the packet claimed. A valid packet in one run takes the fast path. */
static inline size_t receive_one(struct tx_consumer *consumer)
{
    const struct connection *connection = consumer->connection;
    const struct tx_request first =
        ring_read_tx(&consumer->ring, consumer->ring.consumed++).request;
    const bool is_single = connection->uses_runs && first.size >= NETIF_FRAME_MIN &&
                           !(first.flags & (SLOT_MORE_DATA | SLOT_EXTRA_INFO | TX_SIZE_HIGH));
    const struct dma_segment run = {
        is_single ? find_run(connection->space->peer_region, first.grant, first.offset, first.size)
                  : NULL,
        first.size};
    if (run.data) {
        consumer->likely_bytes = run.data + TX_HEADER_SIZE;
        prefetch_runs(consumer);
        slot_tracker_deliver_one(consumer->tracker, first.id, run,
                                 checksum_of(connection, first.flags));
    } else {
        receive_slots(consumer, first);
    }
    return request_size(connection, first);
}

/* Delivers the leading simple frames as a burst, and answers those that were taken. */
static unsigned receive_burst(struct tx_consumer *consumer, unsigned budget)
{
    const struct dma_segment region = consumer->connection->space->peer_region;
    const struct ring before = consumer->ring;
    const uint32_t limit = MIN(MIN(budget, BURST_FRAMES), ring_unread(&before));
    struct dma_segment frames[BURST_FRAMES];
    uint16_t ids[BURST_FRAMES];
    uint32_t count = 0;
    for (; count < limit; count++) {
        const struct tx_request request = ring_read_tx(&before, before.consumed + count).request;
        uint8_t *data = find_run(region, request.grant, request.offset, request.size);
        if (!data || request.flags || request.size < NETIF_FRAME_MIN ||
            request.size > BURST_FRAME_MAX)
            break;
        PREFETCH(data);
        frames[count] = (struct dma_segment){data, request.size};
        ids[count] = request.id;
    }
    if (count == 0)
        return 0;
    /* The slots that are answered next, and those of the next burst. */
    ring_prefetch_tx(&before, before.consumed, MIN(2 * count, ring_unread(&before)));
    const size_t taken = link_deliver_burst(consumer->connection->link, frames, count);
    count = (uint32_t)MIN(taken, count);
    struct ring after = consumer->ring;
    for (uint32_t i = 0; i < count; i++)
        respond(&after, ids[i], STATUS_OKAY);
    after.consumed += count;
    consumer->ring = after;
    return count;
}

unsigned tx_consumer_receive(struct tx_consumer *consumer, unsigned budget)
{
    struct connection *connection = consumer->connection;
    struct ring *ring = &consumer->ring;
    unsigned count = 0;
    size_t bytes = 0;
    size_t returned = 0;
    if (ring_unread(ring) == 0)
        refresh(consumer);
    if (ring_unread(ring) > 0 && connection->uses_runs && link_takes_bursts(connection->link))
        count = receive_burst(consumer, budget);
    while (count < budget && ring_unread(ring) > 0 && !connection->link->stop_polling) {
        bytes += receive_one(consumer);
        if (connection->fault)
            break;
        count++;
        if (ring->produced - ring->published >= RETURN_BATCH || bytes - returned >= RETURN_BYTES) {
            connection_publish(connection, ring);
            returned = bytes;
        }
        /* A sender that sleeps can refill the ring while we empty its second half. */
        if (bytes >= connection_ring_bytes(connection) / 2 && ring_unread(ring) > 0)
            connection_wake_if_owed(connection);
    }
    connection_publish(connection, ring);
    if (count > 0 && ring_unread(ring) < PREFETCH_SLOTS && !connection->fault)
        refresh(consumer);
    return count;
}
