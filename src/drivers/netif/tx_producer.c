/* Makes transmit requests and matches their responses. */
#include "drivers/netif/tx_producer.h"

#include "drivers/netif/staging.h"

/* A slot's id is its flight, then its place in the packet. */
#define PLACE_BITS 5U
#define PLACE_MASK ((1U << PLACE_BITS) - 1)

#define HEADER_ROOMS_SIZE (RING_SLOTS * HEADER_ROOM)
#define NO_PAGE UINT32_MAX

bool tx_producer_start(struct tx_producer *producer, struct connection *connection)
{
    struct grant_space *space = connection->space;
    const uint32_t reserve = connection->uses_runs ? 1 : 1 + NETIF_SLOTS_SENT;
    producer->connection = connection;
    producer->header_rooms = region_allocate(space->region, HEADER_ROOMS_SIZE);
    return producer->header_rooms &&
           grant_claim_join(&producer->claim, space->budget, reserve, 0) &&
           connection_create_ring(connection, &producer->claim, &producer->ring,
                                  connection->uses_runs, &producer->ring_grant);
}

static inline uint8_t *room_of(const struct tx_producer *producer, uint32_t number)
{
    return producer->header_rooms + number * HEADER_ROOM;
}

/* Every flight in use holds a slot, so with room in the ring one is free. */
static inline uint32_t free_flight_from(const struct tx_producer *producer, uint32_t number)
{
    while (producer->flights[number].unanswered)
        number = (number + 1) % RING_SLOTS;
    return number;
}

/* The peer is done with the room, so its line is taken back now, long before it is written. */
static inline void land_claimed(struct tx_producer *producer, uint32_t number)
{
    struct flight *flight = &producer->flights[number];
    flight->unanswered = 0;
    PREFETCH_TO_WRITE(room_of(producer, number));
    if (flight->refused)
        packet_drop(producer->connection->link->pool, NULL, DROP_LINK_ERROR);
}

static void land_packet(struct tx_producer *producer, uint32_t number)
{
    struct connection *connection = producer->connection;
    struct flight *flight = &producer->flights[number];
    if (!connection->uses_runs)
        connection_revoke(connection, &producer->claim, producer->grants[number], flight->count);
    flight->unanswered = 0;
    producer->bytes_in_flight -= flight->packet->chain.length;
    if (flight->refused)
        packet_drop(connection->link->pool, flight->packet, DROP_LINK_ERROR);
    else
        packet_free(connection->link->pool, flight->packet);
}

static inline void land(struct tx_producer *producer, uint32_t number)
{
    if (producer->flights[number].packet)
        land_packet(producer, number);
    else
        land_claimed(producer, number);
}

/* A run has no grant, and some outlast their slots. One that was read is never read again. */
static void spoil_first_slot(struct tx_producer *producer, const struct flight *flight)
{
    struct ring *ring = &producer->ring;
    if (ring->produced - flight->first_slot <= RING_SLOTS)
        ring->page->tx[flight->first_slot % RING_SLOTS].request.grant = NO_PAGE;
}

void tx_producer_recall(struct tx_producer *producer)
{
    for (uint32_t number = 0; number < RING_SLOTS; number++) {
        const struct flight *flight = &producer->flights[number];
        if (flight->unanswered && flight->packet &&
            chain_has_kind(&flight->packet->chain, STORE_CALLER)) {
            spoil_first_slot(producer, flight);
            land(producer, number);
        }
    }
}

void tx_producer_stop(struct tx_producer *producer)
{
    struct connection *connection = producer->connection;
    if (!connection)
        return;
    for (uint32_t number = 0; number < RING_SLOTS; number++) {
        if (producer->flights[number].unanswered) {
            if (!connection->bequeathed)
                spoil_first_slot(producer, &producer->flights[number]);
            land(producer, number);
        }
    }
    if (producer->ring.page)
        connection_revoke(connection, &producer->claim, &producer->ring_grant, 1);
    grant_claim_leave(&producer->claim);
    if (producer->header_rooms)
        region_release(connection->space->region, producer->header_rooms, HEADER_ROOMS_SIZE);
    memset(producer, 0, sizeof *producer);
}

static inline struct tx_request request_for(const struct tx_producer *producer, uint32_t number,
                                            uint32_t place, struct dma_segment segment)
{
    const struct connection *connection = producer->connection;
    const uintptr_t offset = (uintptr_t)segment.data - connection->space->region_start;
    return (struct tx_request){
        .grant = connection->uses_runs ? (uint32_t)(offset / NETIF_PAGE)
                                       : producer->grants[number][place],
        .offset = (uint16_t)(offset % NETIF_PAGE),
        .flags = place + 1 < producer->flights[number].count ? SLOT_MORE_DATA : 0,
        .id = (uint16_t)(number << PLACE_BITS | place),
        .size = (uint16_t)segment.length,
    };
}

static inline void write_requests(struct tx_producer *producer, uint32_t number,
                                  const struct dma_segment *segments)
{
    const struct flight *flight = &producer->flights[number];
    const struct packet *packet = flight->packet;
    struct tx_request first = request_for(producer, number, 0, segments[0]);
    first.size = (uint16_t)packet->chain.length;
    first.flags |=
        netif_first_flags(producer->connection->link, packet, TX_CHECKSUM_BLANK, TX_DATA_VALIDATED);
    ring_produce_tx(&producer->ring)->request = first;
    if (packet->segment_size) {
        ring_produce_tx(&producer->ring)->extra = netif_gso_extra(packet);
        producer->extras_unanswered++;
    }
    if (flight->count > 1)
        connection_events(producer->connection)[EVENT_MULTI_SLOT_SENT]++;
    for (uint32_t place = 1; place < flight->count; place++)
        ring_produce_tx(&producer->ring)->request =
            request_for(producer, number, place, segments[place]);
}

/* Sends or drops the first packet of the queue. False if it must wait. */
static inline bool send_first(struct tx_producer *producer, struct packet_queue *queue)
{
    struct connection *connection = producer->connection;
    struct packet *packet = queue->head;
    const size_t room = RING_SLOTS - ring_unanswered(&producer->ring);
    const size_t extras = packet->segment_size != 0;
    if (room < connection_slots_for(connection, packet->chain.length) + extras ||
        producer->bytes_in_flight >= RING_BYTES)
        return false;

    const uint32_t number = free_flight_from(producer, producer->next_flight);
    struct dma_segment segments[NETIF_SLOTS_SENT];
    const int count = staging_map(connection, &packet->chain, room_of(producer, number), segments);
    if (count < 0) {
        if (producer->bytes_in_flight > 0) /* what lands makes room */
            return false;
        packet_drop(connection->link->pool, packet_queue_pop(queue), DROP_NO_MEMORY);
        return true;
    }
    if (room < (size_t)count + extras ||
        !(connection->uses_runs ||
          connection_grant(connection, &producer->claim, segments, (size_t)count, false,
                           producer->grants[number])))
        return false;

    producer->flights[number] = (struct flight){.packet = packet_queue_pop(queue),
                                                .unanswered = (1U << count) - 1,
                                                .first_slot = producer->ring.produced,
                                                .count = (uint8_t)count};
    write_requests(producer, number, segments);
    producer->bytes_in_flight += packet->chain.length;
    producer->next_flight = (number + 1) % RING_SLOTS;
    return true;
}

void tx_producer_send(struct tx_producer *producer, struct packet_queue *queue)
{
    while (connection_next_frame(producer->connection, queue) && send_first(producer, queue))
        continue;
    connection_publish(producer->connection, &producer->ring);
}

size_t tx_producer_claim(struct tx_producer *producer, struct dma_segment *rooms, size_t count)
{
    const struct connection *connection = producer->connection;
    if (!connection || !connection->uses_runs)
        return 0;
    const uintptr_t region_start = connection->space->region_start;
    struct ring ring = producer->ring;
    uint32_t number = producer->next_flight;
    size_t claimed = 0;
    count = MIN(count, RING_SLOTS - ring_unanswered(&ring));
    for (; claimed < count && rooms[claimed].length <= HEADER_ROOM; claimed++) {
        number = free_flight_from(producer, number);
        producer->flights[number] =
            (struct flight){.unanswered = 1, .first_slot = ring.produced, .count = 1};
        rooms[claimed].data = room_of(producer, number);
        const uintptr_t offset = (uintptr_t)rooms[claimed].data - region_start;
        ring_produce_tx(&ring)->request = (struct tx_request){
            .grant = (uint32_t)(offset / NETIF_PAGE),
            .offset = (uint16_t)(offset % NETIF_PAGE),
            .id = (uint16_t)(number << PLACE_BITS),
            .size = (uint16_t)rooms[claimed].length,
        };
        number = (number + 1) % RING_SLOTS;
    }
    if (claimed > 0)
        ring_prefetch_tx(&ring, ring.produced,
                         MIN((uint32_t)claimed, RING_SLOTS - ring_unanswered(&ring)));
    producer->ring.produced = ring.produced;
    producer->next_flight = number;
    return claimed;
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
    const uint32_t number = response.id >> PLACE_BITS;
    const uint32_t bit = 1U << (response.id & PLACE_MASK);
    if (number >= RING_SLOTS || !(producer->flights[number].unanswered & bit))
        return connection_fail(connection, "the peer answered a slot id that is not in flight");

    struct flight *flight = &producer->flights[number];
    if (response.status != STATUS_OKAY)
        flight->refused = true;
    flight->unanswered &= ~bit;
    if (!flight->unanswered)
        land(producer, number);
    return true;
}

unsigned tx_producer_reap(struct tx_producer *producer)
{
    struct ring *ring = &producer->ring;
    const bool woken = producer->claim.woken;
    producer->claim.woken = false;
    if (ring_unanswered(ring) == 0)
        return woken;
    if (!ring_look(ring)) {
        connection_fail(producer->connection, "the peer answered more slots than were sent");
        return 0;
    }
    const uint32_t count = ring_unread(ring);
    ring_prefetch_tx(ring, ring->consumed, count);
    while (ring_unread(ring) > 0 &&
           take_response(producer, ring_read_tx_response(ring, ring->consumed)))
        ring->consumed++;
    return count + woken;
}
