/* Turns received slots into packets that borrow their pages. */
#include "drivers/netif/loan.h"

#include "link/offload.h"

struct lender {
    struct link_queue *link; /* NULL once abandoned */
    struct pool *pool;
    struct grant_space *space;
    lender_take_back *take_back;
    void *owner;
    struct slab loans;
    size_t references; /* the owner's, and one for each loan */
};

struct loan {
    struct store store;
    struct lender *lender;
    enum slot_status status;
    uint32_t share; /* of the ring, in slots */
    struct slot_list slots;
};

bool arrival_add_extra(struct arrival *arrival, struct connection *connection,
                       struct extra_info extra)
{
    arrival->slots.extras++;
    if (extra.type < EXTRA_GSO || extra.type > EXTRA_HASH)
        return connection_fail(connection, "the peer sent an extra slot of unknown type");
    if (extra.type != EXTRA_GSO)
        return true;
    if (extra.gso_size == 0)
        return connection_fail(connection, "the peer sent a GSO size of 0");
    if (extra.gso_type != GSO_TCP_IPV4 && extra.gso_type != GSO_TCP_IPV6)
        return connection_fail(connection, "the peer sent an unknown GSO type");
    arrival->segment_size = extra.gso_size;
    arrival->is_ipv6 = extra.gso_type == GSO_TCP_IPV6;
    return true;
}

bool arrival_describe(const struct arrival *arrival, struct pool *pool, struct packet *packet)
{
    packet->checksum = arrival->checksum;
    packet->is_ipv6 = arrival->is_ipv6;
    packet->segment_size = arrival->segment_size;
    pool->runtime->counters.events[EVENT_MULTI_SLOT_RECEIVED] += arrival->slots.count > 1;

    /* Some frontends leave the checksum of a large frame unmarked, and its field undefined. */
    return !packet->segment_size || packet->checksum == CHECKSUM_PARTIAL ||
           offload_locate(pool, packet, false);
}

struct lender *lender_new(struct connection *connection, lender_take_back *take_back, void *owner)
{
    struct pool *pool = connection->link->pool;
    struct lender *lender = memory_allocate(&pool->runtime->memory, sizeof *lender);
    if (!lender)
        return NULL;
    *lender = (struct lender){.link = connection->link,
                              .pool = pool,
                              .space = connection->space,
                              .take_back = take_back,
                              .owner = owner,
                              .references = 1};
    slab_init(&lender->loans, &pool->runtime->memory, sizeof(struct loan), RING_SLOTS);
    lender->space->references++;
    return lender;
}

static void lender_put(struct lender *lender)
{
    if (--lender->references > 0)
        return;
    grant_space_put(lender->space);
    slab_destroy(&lender->loans);
    memory_release(&lender->pool->runtime->memory, lender, sizeof *lender);
}

void lender_abandon(struct lender *lender)
{
    if (!lender)
        return;
    lender->link->rx_budget.borrowed = 0;
    lender->link = NULL;
    lender_put(lender);
}

static void release_loan(struct store *store)
{
    struct loan *loan = CONTAINER_OF(store, struct loan, store);
    struct lender *lender = loan->lender;
    if (lender->link) {
        rx_budget_release(&lender->link->rx_budget, loan->share);
        lender->take_back(lender->owner, &loan->slots, loan->status);
    }
    slab_put(&lender->loans, loan);
    lender_put(lender);
}

/* The caller lists the slots. Long runs count as the part of RING_BYTES that they hold. */
static inline struct loan *loan_new(struct lender *lender, size_t slot_count, size_t length)
{
    struct loan *loan = slab_get(&lender->loans);
    if (!loan)
        return NULL;
    loan->lender = lender;
    loan->status = STATUS_OKAY;
    lender->references++;
    loan->share = (uint32_t)MAX(slot_count, length / (RING_BYTES / RING_SLOTS));
    rx_budget_charge(&lender->link->rx_budget, loan->share);
    return loan;
}

/* One buffer for each run of pieces that touch. The store is made to span them all. */
static bool attach_pieces(struct pool *pool, struct chain *chain, struct store *store,
                          const struct arrival *arrival)
{
    const struct dma_segment *piece = arrival->pieces;
    const struct dma_segment *last = piece + arrival->slots.count;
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

void lender_refuse(struct lender *lender, const struct arrival *arrival, enum drop_reason reason)
{
    packet_drop(lender->pool, NULL, reason);
    lender->take_back(lender->owner, &arrival->slots,
                      reason == DROP_NO_MEMORY ? STATUS_DROPPED : STATUS_ERROR);
}

void lender_deliver(struct lender *lender, const struct arrival *arrival)
{
    struct pool *pool = lender->pool;
    size_t length = 0;
    for (size_t i = 0; i < arrival->slots.count; i++)
        length += arrival->pieces[i].length;
    struct loan *loan =
        loan_new(lender, (size_t)arrival->slots.count + arrival->slots.extras, length);
    if (!loan) {
        lender_refuse(lender, arrival, DROP_NO_MEMORY);
        return;
    }
    store_init(&loan->store, STORE_LOAN, arrival->pieces[0].data, 0, release_loan);
    loan->slots = arrival->slots;
    struct packet *packet = packet_new(pool);
    if (!packet || !attach_pieces(pool, &packet->chain, &loan->store, arrival)) {
        loan->status = STATUS_DROPPED;
        packet_drop(pool, packet, DROP_NO_MEMORY);
        store_put(&loan->store);
        return;
    }
    if (!arrival_describe(arrival, pool, packet)) {
        loan->status = STATUS_ERROR;
        packet_drop(pool, packet, DROP_BAD_OFFLOAD);
        store_put(&loan->store);
        return;
    }
    store_put(&loan->store);
    link_deliver(lender->link, packet);
}

void lender_deliver_slot(struct lender *lender, uint16_t id, struct dma_segment bytes,
                         enum checksum_state checksum)
{
    struct loan *loan = loan_new(lender, 1, bytes.length);
    if (!loan) {
        lender_refuse(lender, &(struct arrival){.slots = {.count = 1, .ids = {id}}},
                      DROP_NO_MEMORY);
        return;
    }
    store_init(&loan->store, STORE_LOAN, bytes.data, bytes.length, release_loan);
    loan->slots.count = 1;
    loan->slots.extras = 0;
    loan->slots.ids[0] = id;
    struct packet *packet = packet_around(lender->pool, &loan->store, bytes.data, bytes.length);
    if (!packet) {
        loan->status = STATUS_DROPPED;
        packet_drop(lender->pool, NULL, DROP_NO_MEMORY);
        store_put(&loan->store);
        return;
    }
    packet->checksum = (uint8_t)checksum;
    link_deliver(lender->link, packet);
}
