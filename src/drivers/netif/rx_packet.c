/* Turns received slots into packets that borrow their pages. */
#include "drivers/netif/rx_packet.h"

#include "link/offload.h"

struct tracker {
    struct link_queue *link; /* NULL once abandoned */
    struct pool *pool;
    struct grant_space *space;
    slot_return_handler *take_back;
    void *owner;
    struct slab loans;
    size_t references; /* the owner's, and one for each loan */
};

struct loan {
    struct store store;
    struct tracker *tracker;
    enum slot_status status;
    uint32_t share; /* of the ring, in slots */
    struct slot_list slots;
};

bool rx_packet_add_extra(struct received *received, struct connection *connection,
                         struct extra_info extra)
{
    received->slots.extras++;
    if (extra.type < EXTRA_GSO || extra.type > EXTRA_HASH)
        return connection_fail(connection, "the peer sent an extra slot of unknown type");
    if (extra.type != EXTRA_GSO)
        return true;
    if (extra.gso_size == 0)
        return connection_fail(connection, "the peer sent a GSO size of 0");
    if (extra.gso_type != GSO_TCP_IPV4 && extra.gso_type != GSO_TCP_IPV6)
        return connection_fail(connection, "the peer sent an unknown GSO type");
    received->segment_size = extra.gso_size;
    received->is_ipv6 = extra.gso_type == GSO_TCP_IPV6;
    return true;
}

bool rx_packet_describe(const struct received *received, struct pool *pool, struct packet *packet)
{
    packet->checksum = received->checksum;
    packet->is_ipv6 = received->is_ipv6;
    packet->segment_size = received->segment_size;
    pool->runtime->counters.events[EVENT_MULTI_SLOT_RECEIVED] += received->slots.count > 1;

    /* Some frontends leave the checksum of a large frame unmarked, and its field undefined. */
    return !packet->segment_size || packet->checksum == CHECKSUM_PARTIAL ||
           offload_locate(pool, packet, false);
}

struct tracker *slot_tracker_new(struct connection *connection, slot_return_handler *take_back,
                                 void *owner)
{
    struct pool *pool = connection->link->pool;
    struct tracker *tracker = memory_allocate(&pool->runtime->memory, sizeof *tracker);
    if (!tracker)
        return NULL;
    *tracker = (struct tracker){.link = connection->link,
                                .pool = pool,
                                .space = connection->space,
                                .take_back = take_back,
                                .owner = owner,
                                .references = 1};
    slab_init(&tracker->loans, &pool->runtime->memory, sizeof(struct loan), RING_SLOTS);
    tracker->space->references++;
    return tracker;
}

static void tracker_put(struct tracker *tracker)
{
    if (--tracker->references > 0)
        return;
    grant_space_put(tracker->space);
    slab_destroy(&tracker->loans);
    memory_release(&tracker->pool->runtime->memory, tracker, sizeof *tracker);
}

void slot_tracker_detach(struct tracker *tracker)
{
    if (!tracker)
        return;
    tracker->link->rx_budget.borrowed = 0;
    tracker->link = NULL;
    tracker_put(tracker);
}

static void release_loan(struct store *store)
{
    struct loan *loan = CONTAINER_OF(store, struct loan, store);
    struct tracker *tracker = loan->tracker;
    if (tracker->link) {
        rx_budget_release(&tracker->link->rx_budget, loan->share);
        tracker->take_back(tracker->owner, &loan->slots, loan->status);
    }
    slab_put(&tracker->loans, loan);
    tracker_put(tracker);
}

/* The caller lists the slots. Long runs count as the part of RING_BYTES that they hold. */
static inline struct loan *loan_new(struct tracker *tracker, size_t slot_count, size_t length)
{
    struct loan *loan = slab_get(&tracker->loans);
    if (!loan)
        return NULL;
    loan->tracker = tracker;
    loan->status = STATUS_OKAY;
    tracker->references++;
    loan->share = (uint32_t)MAX(slot_count, length / (RING_BYTES / RING_SLOTS));
    rx_budget_charge(&tracker->link->rx_budget, loan->share);
    return loan;
}

/* One buffer for each run of pieces that touch. The store is made to span them all. */
static bool attach_pieces(struct pool *pool, struct chain *chain, struct store *store,
                          const struct received *received)
{
    const struct dma_segment *piece = received->pieces;
    const struct dma_segment *last = piece + received->slots.count;
    while (piece < last) {
        uint8_t *start = piece->data;
        size_t length = 0;
        for (; piece < last && piece->data == start + length; piece++)
            length += piece->length;
        if (length == 0)
            continue;
        PREFETCH(start);
        store_span(store, start, length);
        if (!chain_attach(pool, chain, store, start, length))
            return false;
    }
    return true;
}

void slot_tracker_reject(struct tracker *tracker, const struct received *received,
                         enum drop_reason reason)
{
    packet_drop(tracker->pool, NULL, reason);
    tracker->take_back(tracker->owner, &received->slots,
                       reason == DROP_NO_MEMORY ? STATUS_DROPPED : STATUS_ERROR);
}

void slot_tracker_deliver(struct tracker *tracker, const struct received *received)
{
    struct pool *pool = tracker->pool;
    size_t length = 0;
    for (size_t i = 0; i < received->slots.count; i++)
        length += received->pieces[i].length;
    struct loan *loan =
        loan_new(tracker, (size_t)received->slots.count + received->slots.extras, length);
    if (!loan) {
        slot_tracker_reject(tracker, received, DROP_NO_MEMORY);
        return;
    }
    store_init(&loan->store, STORE_PEER, received->pieces[0].data, 0, release_loan);
    loan->slots = received->slots;
    struct packet *packet = packet_new(pool);
    if (!packet || !attach_pieces(pool, &packet->chain, &loan->store, received)) {
        loan->status = STATUS_DROPPED;
        packet_drop(pool, packet, DROP_NO_MEMORY);
        store_put(&loan->store);
        return;
    }
    if (!rx_packet_describe(received, pool, packet)) {
        loan->status = STATUS_ERROR;
        packet_drop(pool, packet, DROP_BAD_OFFLOAD);
        store_put(&loan->store);
        return;
    }
    store_put(&loan->store);
    link_deliver(tracker->link, packet);
}

void slot_tracker_deliver_one(struct tracker *tracker, uint16_t id, struct dma_segment bytes,
                              enum checksum_state checksum)
{
    struct loan *loan = loan_new(tracker, 1, bytes.length);
    if (!loan) {
        slot_tracker_reject(tracker, &(struct received){.slots = {.count = 1, .ids = {id}}},
                            DROP_NO_MEMORY);
        return;
    }
    store_init(&loan->store, STORE_PEER, bytes.data, bytes.length, release_loan);
    loan->slots.count = 1;
    loan->slots.extras = 0;
    loan->slots.ids[0] = id;
    struct packet *packet = packet_around(tracker->pool, &loan->store, bytes.data, bytes.length);
    if (!packet) {
        loan->status = STATUS_DROPPED;
        packet_drop(tracker->pool, NULL, DROP_NO_MEMORY);
        store_put(&loan->store);
        return;
    }
    packet->checksum = (uint8_t)checksum;
    link_deliver(tracker->link, packet);
}
