/*
 * Copies received payload out of memory that it must not hold while it waits: memory that is
 * borrowed from a peer or a caller, and large clusters of which it uses little. All the rest stays
 * where it is, by reference. link/rx_budget.h says when this happens.
 */
#ifndef BUF_COPY_OUT_H
#define BUF_COPY_OUT_H

#include "buf/chain.h"

/* ---- Into our own clusters, counted as COPY_KEEP ---- */

/* For a packet that has to wait. Returns false if some is still borrowed, for lack of memory. */
bool chain_copy_out(struct pool *pool, struct chain *chain);

/*
 * For a queue that grows: moves `borrowed` to the end of `owned`, and returns how much memory
 * `owned` gained. If memory runs out, the rest stays in `borrowed`.
 */
size_t chain_copy_out_to(struct pool *pool, struct chain *owned, struct chain *borrowed);

/* For a long wait: repacks partly used clusters into small ones, as far as memory lasts. */
void chain_compact(struct pool *pool, struct chain *chain);

/* A frame's payload is transient up to its end, or from its start, or not at all. */
static inline bool chain_is_transient(const struct chain *chain)
{
    return chain->head && (chain->head->store->kind == STORE_TRANSIENT ||
                           chain->tail->store->kind == STORE_TRANSIENT);
}

/* ---- Into posted reads, counted as COPY_PLACE ---- */

/*
 * Large copies from a peer's memory are deferred for a few frames. A copy of 64 KiB evicts the
 * stack's own code and state from the caches. If the protocol work of several frames is done first
 * and their copies are made together, those misses are paid only once.
 */
#define DEFERRED_COPY_MIN (16 * KIB)
#define DEFERRED_COPIES_MAX 16

struct deferred_copy {
    struct store *store; /* a reference, which keeps `from` valid */
    const uint8_t *from;
    uint8_t *to;
    size_t length;
};

/* A zeroed list is empty. */
struct deferred_copies {
    size_t count;
    struct deferred_copy copies[DEFERRED_COPIES_MAX];
};

/* Like chain_read(), but the bytes are certain to be at `to` only after the next call. */
void deferred_copies_add(struct pool *pool, struct deferred_copies *deferred,
                         const struct chain *chain, uint8_t *to, size_t length);
void deferred_copies_finish(struct pool *pool, struct deferred_copies *deferred);

#endif
