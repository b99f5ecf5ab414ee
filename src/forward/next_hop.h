/*
 * Caches next hops with their output link and link addresses, so that most packets need neither the
 * neighbour table nor a bridge's table. A collision costs only those lookups.
 */
#ifndef FORWARD_NEXT_HOP_H
#define FORWARD_NEXT_HOP_H

#include "forward/fib.h"
#include "forward/frame.h"
#include "net/internal.h"

#define NEXT_HOP_CACHE_BITS 10

struct next_hop {
    uint64_t key; /* the cache's epoch and the FIB's result; 0 if it is not to be used again */

    /* NULL if the next hop is unusable, or its link address or bridge port is not known yet. */
    struct link_queue *link;
    uint8_t addresses[2 * MAC_SIZE]; /* of the Ethernet header */
    uint32_t mtu;

    struct ip_address address; /* the route's gateway, or else the destination */
    struct interface *interface;
    struct neighbour *neighbour; /* NULL if it is unusable, or the link has no addresses */
    enum drop_reason error;      /* if it is unusable: no route, link down or no memory */
};

/* Zero it, and start an epoch before the first lookup. */
struct next_hop_cache {
    uint64_t epoch; /* a new one makes all entries stale */
    uint64_t expires;
    uint64_t generation; /* of the network layer, when the epoch began */
    /* Set for a worker, which changes no table and may use only the links that have this pool. */
    const struct pool *worker_pool;
    struct next_hop entries[1U << NEXT_HOP_CACHE_BITS];
};

void next_hop_cache_start_epoch(struct next_hop_cache *cache, const struct net *net);

/* Call it before lookups, and again after anything that may change the network layer's tables. */
static inline void next_hop_cache_refresh(struct next_hop_cache *cache, const struct net *net)
{
    if (cache->generation != net->generation || cache->expires <= net->runtime->now)
        next_hop_cache_start_epoch(cache, net);
}

/* Fills in `hop` for this frame, without the cache. It adds the neighbour, but sends nothing. */
void next_hop_resolve(struct next_hop *hop, const struct route *route, const struct frame *frame);

/* next_hop_find() for a host on the link, or after a miss. */
const struct next_hop *next_hop_find_slowly(struct next_hop_cache *cache, const struct route *route,
                                            uint32_t fib_result, const struct frame *frame);

/*
 * For a result from FIB_FIRST_HOP on. These count up, so they make a good index. What is returned
 * holds until the next call.
 */
static inline const struct next_hop *next_hop_find(struct next_hop_cache *cache,
                                                   const struct fib *fib, uint32_t fib_result,
                                                   const struct frame *frame)
{
    const struct next_hop *hop = &cache->entries[fib_result % ARRAY_LENGTH(cache->entries)];
    return hop->key == (cache->epoch | fib_result)
               ? hop
               : next_hop_find_slowly(cache, fib->hops[fib_result], fib_result, frame);
}

#endif
