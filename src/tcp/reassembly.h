/* The reassembly queue keeps out-of-order data, as disjoint ranges in our own memory. */
#ifndef TCP_REASSEMBLY_H
#define TCP_REASSEMBLY_H

#include "base/avl_tree.h"
#include "buf/chain.h"
#include "wire/tcp.h"

struct range;

/* What the reassembly queues of one stack share. */
struct reassembly_pool {
    struct pool *pool;
    struct slab ranges;
    size_t memory;
};

/* A zeroed queue is empty. */
struct reassembly {
    struct tree ranges;
    struct range *recent[TCP_SACK_BLOCKS_MAX]; /* most recently extended first, then NULLs */
    size_t unreported; /* how many of those have grown since the last report, at most */
    size_t memory;
};

void reassembly_pool_init(struct reassembly_pool *shared, struct pool *pool);

/*
 * Takes what is new of `data`, which starts at `start`. Sets `duplicate` to a part that was here
 * already, if any. False if it would pass `memory_limit` or the stack's share, or memory ran out.
 */
bool reassembly_insert(struct reassembly_pool *shared, struct reassembly *queue, uint32_t start,
                       struct chain *data, size_t memory_limit, struct sack_block *duplicate);

/*
 * Moves out the first range if it reaches back to `next`, without what lies before that. That part
 * came twice, and goes into `duplicate` unless an earlier one is there.
 */
bool reassembly_take(struct reassembly_pool *shared, struct reassembly *queue, uint32_t next,
                     struct chain *data, struct sack_block *duplicate);

/* The number after the last that is here, or `next` if none is. */
uint32_t reassembly_end(const struct reassembly *queue, uint32_t next);

void reassembly_clear(struct reassembly_pool *shared, struct reassembly *queue);

/* Fills up to `room` SACK blocks, in RFC 2018's order, and returns how many. */
size_t reassembly_report(struct reassembly *queue, struct sack_block *blocks, size_t room);

const char *reassembly_audit(const struct reassembly *queue, uint32_t next);

#endif
