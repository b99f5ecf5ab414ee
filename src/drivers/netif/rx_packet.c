#include "drivers/netif/rx_packet.h"

#include "link/offload.h"

/* The slots of a packet that the stack still holds. */
struct held_slots {
    struct store store;
    struct slot_tracker *tracker;
    enum slot_status status;
    uint32_t charge; /* on the link's budget */
    struct slot_list slots;
};

bool rx_packet_read_extras(struct rx_packet *received, struct connection *connection,
                           const struct ring *ring, bool is_receive_ring)
{
    struct extra_info extra;
    do {
        const uint32_t index = ring->consumed + received->slots.extras;
        if (index == ring->seen)
            return connection_fail(connection, "the peer left out an extra slot");
        extra = is_receive_ring ? ring_read_rx(ring, index).extra : ring_read_tx(ring, index).extra;
        received->slots.extras++;
        if (extra.type < EXTRA_GSO || extra.type > EXTRA_HASH)
            return connection_fail(connection, "the peer sent an extra slot of unknown type");
        if (extra.type != EXTRA_GSO)
            continue;
        if (extra.gso_size == 0)
            return connection_fail(connection, "the peer sent a GSO size of 0");
        if (extra.gso_type != GSO_TCP_IPV4 && extra.gso_type != GSO_TCP_IPV6)
            return connection_fail(connection, "the peer sent an unknown GSO type");
        received->segment_size = extra.gso_size;
        received->is_ipv6 = extra.gso_type == GSO_TCP_IPV6;
    } while (extra.flags & EXTRA_MORE);
    return true;
}

bool rx_packet_describe(const struct rx_packet *received, struct pool *pool, struct packet *packet)
{
    packet->checksum = received->checksum;
    packet->is_ipv6 = received->is_ipv6;
    packet->segment_size = received->segment_size;
    pool->runtime->counters.events[EVENT_MULTI_SLOT_RECEIVED] += received->slots.count > 1;

    /* Some frontends leave the checksum of a large frame unmarked, and its field undefined. */
    return !packet->segment_size || packet->checksum == CHECKSUM_PARTIAL ||
           offload_locate(pool, packet, false);
}

struct slot_tracker *slot_tracker_start(struct connection *connection,
                                        void (*give_back)(void *, const struct slot_list *,
                                                          enum slot_status),
                                        void *owner)
{
    struct slot_tracker *tracker = &connection->space->tracker;
    struct link_queue *link = connection->link;
    *tracker = (struct slot_tracker){.link = link,
                                     .connection = connection,
                                     .pool = link->pool,
                                     .give_back = give_back,
                                     .owner = owner};
    slab_init(&tracker->records, &link->pool->runtime->memory, sizeof(struct held_slots),
              RING_SLOTS);
    return tracker;
}

static void release_slots(struct store *store)
{
    struct held_slots *held = CONTAINER_OF(store, struct held_slots, store);
    struct slot_tracker *tracker = held->tracker;
    if (tracker->link) {
        rx_budget_release(&tracker->link->rx_budget, held->charge);
        tracker->give_back(tracker->owner, &held->slots, held->status);
    }
    slab_put(&tracker->records, held);
    grant_space_put(CONTAINER_OF(tracker, struct grant_space, tracker));
}

/* The caller lists the slots. Long runs count as several. */
static inline struct held_slots *hold_slots(struct slot_tracker *tracker, size_t slot_count,
                                            size_t length)
{
    struct held_slots *held = slab_get(&tracker->records);
    if (!held)
        return NULL;
    held->tracker = tracker;
    held->status = STATUS_OKAY;
    CONTAINER_OF(tracker, struct grant_space, tracker)->references++;
    held->charge = (uint32_t)MAX(slot_count, connection_slots_for(tracker->connection, length));
    rx_budget_charge(&tracker->link->rx_budget, held->charge);
    return held;
}

/* `packet` may be NULL. */
static void drop(struct held_slots *held, struct packet *packet, enum drop_reason reason)
{
    held->status = slot_status_for(reason);
    packet_drop(held->tracker->pool, packet, reason);
    store_put(&held->store);
}

void slot_tracker_reject(struct slot_tracker *tracker, const struct rx_packet *received,
                         enum drop_reason reason)
{
    packet_drop(tracker->pool, NULL, reason);
    tracker->give_back(tracker->owner, &received->slots, slot_status_for(reason));
}

void slot_tracker_deliver(struct slot_tracker *tracker, const struct rx_packet *received)
{
    struct pool *pool = tracker->pool;
    size_t length = 0;
    for (size_t i = 0; i < received->slots.count; i++)
        length += received->pieces[i].length;
    struct held_slots *held =
        hold_slots(tracker, (size_t)received->slots.count + received->slots.extras, length);
    if (!held) {
        slot_tracker_reject(tracker, received, DROP_NO_MEMORY);
        return;
    }
    store_init(&held->store, STORE_PEER, NULL, 0, release_slots);
    held->slots = received->slots;
    struct packet *packet = packet_new(pool);
    if (!packet ||
        !dma_attach(pool, &packet->chain, &held->store, received->pieces, received->slots.count)) {
        drop(held, packet, DROP_NO_MEMORY);
    } else if (!rx_packet_describe(received, pool, packet)) {
        drop(held, packet, DROP_BAD_OFFLOAD);
    } else {
        store_put(&held->store);
        (length > LINK_FRAME_MAX ? link_deliver_big : link_deliver)(tracker->link, packet);
    }
}

void slot_tracker_deliver_one(struct slot_tracker *tracker, uint16_t id, struct dma_segment bytes,
                              enum checksum_state checksum)
{
    struct held_slots *held = hold_slots(tracker, 1, bytes.length);
    if (!held) {
        slot_tracker_reject(tracker, &(struct rx_packet){.slots = {.count = 1, .ids = {id}}},
                            DROP_NO_MEMORY);
        return;
    }
    store_init(&held->store, STORE_PEER, bytes.data, bytes.length, release_slots);
    held->slots.count = 1;
    held->slots.extras = 0;
    held->slots.ids[0] = id;
    struct packet *packet = packet_around(tracker->pool, &held->store, bytes.data, bytes.length);
    if (!packet) {
        drop(held, NULL, DROP_NO_MEMORY);
        return;
    }
    packet->checksum = (uint8_t)checksum;
    link_deliver(tracker->link, packet);
}
