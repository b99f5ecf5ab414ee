/*
 * Large copies out of loans that are put off for a few frames. A copy of 64 KiB drives the stack's
 * own code and state out of the caches. With several frames' protocol work done first, and their
 * copies made together, those misses are paid once for all of them.
 */
#ifndef BUF_COPY_OUT_H
#define BUF_COPY_OUT_H

#include "buf/chain.h"

#define DEFERRED_COPY_MIN (16 * KIB)
#define DEFERRED_COPIES_MAX 16

struct deferred_copy {
    struct store *store; /* which keeps `from` */
    const uint8_t *from;
    uint8_t *to;
    size_t length;
};

/* Zeroed, there are none. */
struct deferred_copies {
    size_t count;
    struct deferred_copy copies[DEFERRED_COPIES_MAX];
};

/* chain_read() as COPY_PLACE, but the bytes may only be at `to` after deferred_copies_finish(). */
void deferred_copies_add(struct pool *pool, struct deferred_copies *late, const struct chain *chain,
                         uint8_t *to, size_t length);
void deferred_copies_finish(struct pool *pool, struct deferred_copies *late);

#endif
