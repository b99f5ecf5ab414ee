#include "drivers/netif/tx_producer.h"

#include "drivers/netif/tx_map.h"

/* A slot's id is the number of its entry, followed by its index in the packet. */
#define INDEX_BITS 5U
#define INDEX_MASK ((1U << INDEX_BITS) - 1)

/*
 * Each entry has a header buffer. After all of those it has one more cache line, for a frame of a
 * burst that fits. These lines follow each other, so the caches of both ends fetch them ahead.
 */
#define TX_LINES_AT (RING_SLOTS * TX_HEADER_SIZE)
#define TX_HEADERS_SIZE (TX_LINES_AT + RING_SLOTS * CACHE_LINE)
#define NO_PAGE UINT32_MAX

bool tx_producer_start(struct tx_producer *producer, struct connection *connection)
{
    struct grant_space *space = connection->space;
    const uint32_t reserve = connection->uses_runs ? 1 : 1 + NETIF_SLOTS_SENT;
    producer->connection = connection;
    producer->headers = region_allocate(space->region, TX_HEADERS_SIZE);
    return producer->headers && grant_account_join(&producer->account, space->budget, reserve, 0) &&
           connection_create_ring(connection, &producer->account, &producer->ring,
                                  connection->uses_runs, &producer->ring_grant);
}

static inline uint8_t *header_of(const struct tx_producer *producer, uint32_t number)
{
    return producer->headers + number * TX_HEADER_SIZE;
}

/* Every entry in use holds a slot, so one is free if the ring has room. */
static inline uint32_t find_free_entry(const struct tx_producer *producer, uint32_t number)
{
    while (producer->entries[number].unanswered)
        number = (number + 1) % RING_SLOTS;
    return number;
}

static inline void postpone_reaping(struct tx_producer *producer)
{
    producer->reap_by = producer->connection->link->pool->runtime->now + UNREAD_RESPONSES_TIME;
}

static inline void complete(struct tx_producer *producer, uint32_t number)
{
    struct connection *connection = producer->connection;
    struct tx_entry *entry = &producer->entries[number];
    entry->unanswered = 0;
    if (entry->refused)
        packet_drop(connection->link->pool, NULL, DROP_LINK_ERROR);
    if (!entry->packet) {
        /* The peer is done with the buffer, so fetch its cache line long before it is written. */
        PREFETCH_TO_WRITE(header_of(producer, number));
        return;
    }
    if (!connection->uses_runs)
        connection_revoke(connection, &producer->account, producer->grants[number], entry->count);
    producer->urgent_entries -= entry->is_urgent;
    producer->bytes_in_flight -= entry->packet->chain.length;
    packet_free(connection->link->pool, entry->packet);
}

/*
 * Completes an entry that the peer has not answered. A run slot has no grant to revoke, and its
 * memory may be reused, so the slot is made invalid. That is harmless if the peer has read it.
 */
static void withdraw(struct tx_producer *producer, uint32_t number)
{
    struct ring *ring = &producer->ring;
    const uint32_t slot = producer->entries[number].first_slot;
    if (!producer->connection->space->grants_frozen && ring->produced - slot <= RING_SLOTS)
        ring->page->tx[slot % RING_SLOTS].request.grant = NO_PAGE;
    complete(producer, number);
}

void tx_producer_recall(struct tx_producer *producer)
{
    for (uint32_t number = 0; number < RING_SLOTS; number++) {
        const struct tx_entry *entry = &producer->entries[number];
        if (entry->unanswered && entry->packet &&
            chain_has_kind(&entry->packet->chain, STORE_CALLER))
            withdraw(producer, number);
    }
}

void tx_producer_stop(struct tx_producer *producer)
{
    struct connection *connection = producer->connection;
    if (!connection)
        return;
    for (uint32_t number = 0; number < RING_SLOTS; number++) {
        if (producer->entries[number].unanswered)
            withdraw(producer, number);
    }
    connection_destroy_ring(connection, &producer->account, &producer->ring, producer->ring_grant);
    if (producer->headers)
        region_release(connection->space->region, producer->headers, TX_HEADERS_SIZE);
    memset(producer, 0, sizeof *producer);
}

bool tx_producer_is_private(const struct tx_producer *producer)
{
    for (size_t number = 0; producer->bytes_in_flight > 0 && number < RING_SLOTS; number++) {
        const struct tx_entry *entry = &producer->entries[number];
        if (entry->unanswered && entry->packet &&
            !chain_is_private(&entry->packet->chain, producer->connection->space->region))
            return false;
    }
    return true;
}

void tx_producer_change_pool(struct tx_producer *producer, struct pool *pool)
{
    for (size_t number = 0; producer->bytes_in_flight > 0 && number < RING_SLOTS; number++) {
        const struct tx_entry *entry = &producer->entries[number];
        if (entry->unanswered && entry->packet)
            chain_change_pool(&entry->packet->chain, pool);
    }
}

static inline struct tx_request request_for(const struct tx_producer *producer, uint32_t number,
                                            uint32_t index, struct dma_segment segment)
{
    const struct connection *connection = producer->connection;
    const uintptr_t offset = (uintptr_t)segment.data - connection->space->region_start;
    struct tx_request request = {
        .grant = connection->uses_runs ? (uint32_t)(offset / NETIF_PAGE)
                                       : producer->grants[number][index],
        .offset = (uint16_t)(offset % NETIF_PAGE),
        .flags = index + 1 < producer->entries[number].count ? SLOT_MORE_DATA : 0,
        .id = (uint16_t)(number << INDEX_BITS | index),
    };
    tx_request_set_size(&request, segment.length);
    return request;
}

static inline void write_requests(struct tx_producer *producer, uint32_t number,
                                  const struct dma_segment *segments)
{
    const struct tx_entry *entry = &producer->entries[number];
    const struct packet *packet = entry->packet;
    struct tx_request first = request_for(producer, number, 0, segments[0]);
    tx_request_set_size(&first, packet->chain.length);
    first.flags |=
        netif_first_flags(producer->connection->link, packet, TX_CHECKSUM_BLANK, TX_DATA_VALIDATED);
    ring_produce_tx(&producer->ring)->request = first;
    if (packet->segment_size) {
        ring_produce_tx(&producer->ring)->extra = netif_gso_extra(packet);
        producer->extras_unanswered++;
    }
    if (entry->count > 1)
        connection_events(producer->connection)[EVENT_MULTI_SLOT_SENT]++;
    for (uint32_t index = 1; index < entry->count; index++)
        ring_produce_tx(&producer->ring)->request =
            request_for(producer, number, index, segments[index]);
}

/* Sends or drops the first packet of the queue. False if it must wait. */
static inline bool send_first(struct tx_producer *producer, struct packet_queue *queue)
{
    struct connection *connection = producer->connection;
    struct packet *packet = queue->head;
    const size_t free_slots = RING_SLOTS - ring_unanswered(&producer->ring);
    const size_t extras = packet->segment_size != 0;
    const size_t fewest_slots = connection->uses_runs ? 1 : netif_pages(packet->chain.length);
    if (free_slots < fewest_slots + extras ||
        producer->bytes_in_flight >= connection_ring_bytes(connection))
        return false;

    const uint32_t number = find_free_entry(producer, producer->next_entry);
    struct dma_segment segments[NETIF_SLOTS_SENT];
    const int count = tx_map(connection, &packet->chain, header_of(producer, number), segments);
    if (count < 0) {
        if (producer->bytes_in_flight > 0) /* completions will free memory */
            return false;
        packet_drop(connection->link->pool, packet_queue_pop(queue), DROP_NO_MEMORY);
        return true;
    }
    if (free_slots < (size_t)count + extras ||
        !(connection->uses_runs ||
          connection_grant(connection, &producer->account, segments, (size_t)count, false,
                           producer->grants[number])))
        return false;

    const bool is_urgent = !connection->uses_runs || !chain_is_pooled(&packet->chain);
    producer->urgent_entries += is_urgent;
    producer->entries[number] = (struct tx_entry){.is_urgent = is_urgent,
                                                  .packet = packet_queue_pop(queue),
                                                  .unanswered = (1U << count) - 1,
                                                  .first_slot = producer->ring.produced,
                                                  .count = (uint8_t)count};
    write_requests(producer, number, segments);
    producer->bytes_in_flight += packet->chain.length;
    producer->next_entry = (number + 1) % RING_SLOTS;
    return true;
}

void tx_producer_send(struct tx_producer *producer, struct packet_queue *queue)
{
    if (ring_unanswered(&producer->ring) == 0)
        postpone_reaping(producer);
    while (connection_next_frame(producer->connection, queue) && send_first(producer, queue))
        continue;
    connection_publish(producer->connection, &producer->ring);
}

/* Two fields of a `struct tx_request` that follow each other. */
static inline uint32_t word_of(uint16_t first, uint16_t second)
{
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? (uint32_t)second << 16 | first
                                                     : (uint32_t)first << 16 | second;
}

/* Stores queue up behind one that misses the cache, so it makes few and wide ones. */
size_t tx_producer_reserve_burst(struct tx_producer *producer, struct dma_segment *buffers,
                                 size_t count)
{
    const struct connection *connection = producer->connection;
    if (!connection || !connection->uses_runs)
        return 0;
    static const struct tx_entry burst_entry = {.unanswered = 1, .count = 1, .is_of_burst = true};
    uint8_t *const headers = producer->headers;
    const size_t headers_at = (uintptr_t)headers - connection->space->region_start;
    struct ring ring = producer->ring;
    uint32_t number = producer->next_entry;
    size_t reserved = 0;
    count = MIN(count, RING_SLOTS - ring_unanswered(&ring));
    for (; reserved < count && buffers[reserved].length <= TX_HEADER_SIZE; reserved++) {
        const size_t length = buffers[reserved].length;
        number = find_free_entry(producer, number);
        const size_t at =
            length <= CACHE_LINE ? TX_LINES_AT + number * CACHE_LINE : number * TX_HEADER_SIZE;
        PREFETCH_TO_WRITE(headers + at);
        buffers[reserved].data = headers + at;
        memcpy(&producer->entries[number], &burst_entry, sizeof burst_entry);
        producer->entries[number].first_slot = ring.produced;
        uint32_t *words = ring_produce_tx(&ring)->words;
        words[0] = (uint32_t)((headers_at + at) / NETIF_PAGE);
        words[1] = word_of((uint16_t)((headers_at + at) % NETIF_PAGE), 0);
        words[2] = word_of((uint16_t)(number << INDEX_BITS), (uint16_t)length);
        number = (number + 1) % RING_SLOTS;
    }
    if (reserved > 0)
        ring_prefetch_tx(&ring, ring.produced,
                         MIN((uint32_t)reserved, RING_SLOTS - ring_unanswered(&ring)));
    producer->ring.produced = ring.produced;
    producer->next_entry = number;
    return reserved;
}

uint8_t *tx_producer_reserve_frame(struct tx_producer *producer, size_t length)
{
    const uint32_t unanswered = ring_unanswered(&producer->ring);
    if (!producer->connection || !producer->connection->uses_runs || length > TX_HEADER_SIZE ||
        unanswered == RING_SLOTS)
        return NULL;
    /* The peer polls this line. Taking it back overlaps with writing the frame. */
    PREFETCH_TO_WRITE(producer->ring.out);
    if (unanswered == 0)
        postpone_reaping(producer);
    const uint32_t number = find_free_entry(producer, producer->next_entry);
    const struct dma_segment frame = {header_of(producer, number), length};
    producer->entries[number] =
        (struct tx_entry){.unanswered = 1, .first_slot = producer->ring.produced, .count = 1};
    struct tx_request request = request_for(producer, number, 0, frame);
    request.flags = TX_CHECKSUM_BLANK | TX_DATA_VALIDATED;
    ring_produce_tx(&producer->ring)->request = request;
    producer->next_entry = (number + 1) % RING_SLOTS;
    return frame.data;
}

bool tx_producer_awaits_ack_first(const struct tx_producer *producer)
{
    const struct tx_entry *last = &producer->entries[(producer->next_entry - 1) % RING_SLOTS];
    if (producer->urgent_entries != 1 || !last->unanswered || !last->is_urgent ||
        !producer->connection->uses_runs || tx_producer_is_due_to_reap(producer))
        return false;
    const struct chain *chain = &last->packet->chain;
    const struct store *store = chain->tail->store;
    return chain->head->next == chain->tail && store->kind == STORE_CALLER && store->references > 1;
}

static inline bool take_response(struct tx_producer *producer, struct tx_response response)
{
    struct connection *connection = producer->connection;
    if (response.status == STATUS_NULL) {
        if (producer->extras_unanswered == 0)
            return connection_fail(connection, "the peer answered an extra slot that was not sent");
        producer->extras_unanswered--;
        return true;
    }
    const uint32_t number = response.id >> INDEX_BITS;
    const uint32_t bit = 1U << (response.id & INDEX_MASK);
    if (number >= RING_SLOTS || !(producer->entries[number].unanswered & bit))
        return connection_fail(connection, "the peer answered a slot id that is not in flight");

    struct tx_entry *entry = &producer->entries[number];
    if (response.status != STATUS_OKAY)
        entry->refused = true;
    entry->unanswered &= ~bit;
    if (!entry->unanswered)
        complete(producer, number);
    return true;
}

/* A faster take_response() for the leading responses that are successes of a burst's frames. */
static inline void reap_bursts(struct tx_producer *producer)
{
    struct ring ring = producer->ring;
    for (; ring_unread(&ring) > 0; ring.consumed++) {
        const struct tx_response response = ring_read_tx_response(&ring, ring.consumed);
        const uint32_t number = (uint32_t)(response.id >> INDEX_BITS) % RING_SLOTS;
        struct tx_entry *entry = &producer->entries[number];
        if (response.status != STATUS_OKAY || response.id != number << INDEX_BITS ||
            !entry->is_of_burst || !entry->unanswered)
            break;
        entry->unanswered = 0;
    }
    producer->ring.consumed = ring.consumed;
}

unsigned tx_producer_reap(struct tx_producer *producer)
{
    struct ring *ring = &producer->ring;
    const bool woken = producer->account.woken;
    producer->account.woken = false;
    if (ring_unanswered(ring) == 0)
        return woken;
    if (!connection_refresh(producer->connection, ring))
        return 0;
    const uint32_t count = ring_unread(ring);
    ring_prefetch_tx(ring, ring->consumed, count);
    reap_bursts(producer);
    while (ring_unread(ring) > 0 &&
           take_response(producer, ring_read_tx_response(ring, ring->consumed)))
        ring->consumed++;
    if (count > 0)
        postpone_reaping(producer);
    return count + woken;
}
