/* Received data that has to wait: it may hold neither a peer's memory nor much unused space. */
#ifndef SOCKBUF_SETTLE_H
#define SOCKBUF_SETTLE_H

#include "buf/chain.h"

/*
 * Moves `arrived` to the end of `settled`: well-filled clusters by reference, the rest by a counted
 * copy. What memory did not suffice for stays in `arrived`. Returns the memory that `settled`
 * gained.
 */
size_t chain_copy_out_to(struct pool *pool, struct chain *owned, struct chain *borrowed);

/* For a long wait: copies what lies in partly used clusters to small ones, as far as memory lasts.
 */
void chain_compact(struct pool *pool, struct chain *chain);

/* A frame's payload is transient up to its end, or from its start, or not at all. */
static inline bool chain_is_transient(const struct chain *chain)
{
    return chain->head && (chain->head->store->kind == STORE_TRANSIENT ||
                           chain->tail->store->kind == STORE_TRANSIENT);
}

#endif
