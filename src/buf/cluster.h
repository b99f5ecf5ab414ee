/* The size classes of clusters and their bookkeeping, for use inside this folder only. */
#ifndef BUF_CLUSTER_H
#define BUF_CLUSTER_H

#include "buf/chain.h"

struct cluster {
    struct store store;
    struct region *region; /* NULL for the pool's own */
    union {
        struct slab *slab;         /* the pool's own: where it returns to */
        struct cluster *next_idle; /* a region's, while it is cached */
    };
};

/* The smallest class that holds `size`, or else the largest. */
static inline unsigned cluster_class(size_t size)
{
    unsigned size_class = 0;
    while (size_class < CLUSTER_CLASSES - 1 && cluster_size(size_class) < size)
        size_class++;
    return size_class;
}

/* How many idle clusters of a class a pool or a region keeps: 8, 4, 4 and 32 MiB. */
static inline size_t cluster_idle_limit(unsigned size_class)
{
    static const size_t limits[CLUSTER_CLASSES] = {4096, 1024, 256, 512};
    return limits[size_class];
}

struct store *region_cluster(struct region *region, unsigned size_class);

/* The two steps of chain_write(). Each returns how many bytes it copied, which may be 0. */
size_t chain_fill_last_cluster(struct pool *pool, struct chain *chain, const struct region *region,
                               enum copy_reason reason, const uint8_t *data, size_t length);
size_t chain_add_cluster(struct pool *pool, struct chain *chain, struct region *region, size_t size,
                         enum copy_reason reason, const uint8_t *data, size_t length);

#endif
