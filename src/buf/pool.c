#include "buf/pool.h"

#include "buf/cluster.h"
#include "buf/packet.h"

/* More than a 32 MiB window has wire-sized packets. With a header and two buffers each, 11 MiB. */
#define IDLE_PACKETS 32768

void pool_init(struct pool *pool, struct runtime *runtime)
{
    struct memory *memory = &runtime->memory;
    pool->runtime = runtime;
    /* Memory is reclaimed in this order, so the largest objects come first. */
    for (unsigned size_class = CLUSTER_CLASSES; size_class-- > 0;) {
        slab_init(&pool->clusters[size_class], memory,
                  sizeof(struct cluster) + CACHE_LINE + cluster_size(size_class),
                  cluster_idle_limit(size_class));
    }
    slab_init(&pool->inlines, memory, sizeof(struct cluster) + INLINE_SIZE, IDLE_PACKETS);
    slab_init(&pool->packets, memory, sizeof(struct packet), IDLE_PACKETS);
    slab_init(&pool->bufs, memory, sizeof(struct buf), 2 * IDLE_PACKETS);
}

void pool_destroy(struct pool *pool)
{
    for (unsigned size_class = 0; size_class < CLUSTER_CLASSES; size_class++)
        slab_destroy(&pool->clusters[size_class]);
    slab_destroy(&pool->inlines);
    slab_destroy(&pool->packets);
    slab_destroy(&pool->bufs);
}

static void release(struct store *store)
{
    struct cluster *cluster = CONTAINER_OF(store, struct cluster, store);
    slab_put(cluster->slab, cluster);
}

/* The bytes follow the bookkeeping, in one object of the slab. */
static inline struct store *new_store(struct slab *slab, enum store_kind kind, size_t size,
                                      size_t alignment)
{
    struct cluster *cluster = slab_get(slab);
    if (!cluster)
        return NULL;
    uint8_t *bytes = (uint8_t *)(cluster + 1);
    cluster->region = NULL;
    cluster->slab = slab;
    store_init(&cluster->store, kind, bytes + (0 - (uintptr_t)bytes) % alignment, size, release);
    cluster->store.filled = 0;
    return &cluster->store;
}

struct store *pool_inline(struct pool *pool)
{
    return new_store(&pool->inlines, STORE_INLINE, INLINE_SIZE, 1);
}

struct store *pool_cluster(struct pool *pool, struct region *region, size_t size)
{
    const unsigned size_class = cluster_class(size);
    if (region)
        return region_cluster(region, size_class);
    return new_store(&pool->clusters[size_class], STORE_CLUSTER, cluster_size(size_class),
                     CACHE_LINE);
}

bool store_is_cluster_of(const struct store *store, const struct region *region)
{
    return store->kind == STORE_CLUSTER &&
           CONTAINER_OF(store, struct cluster, store)->region == region;
}

static struct cluster *pool_cluster_of(struct store *store)
{
    return store->release == release ? CONTAINER_OF(store, struct cluster, store) : NULL;
}

bool chain_is_private(const struct chain *chain, const struct region *region)
{
    for (const struct buf *buf = chain->head; buf; buf = buf->next) {
        if (pool_cluster_of(buf->store) ? buf->store->references > 1
                                        : !store_is_cluster_of(buf->store, region))
            return false;
    }
    return true;
}

void chain_change_pool(const struct chain *chain, struct pool *pool)
{
    for (const struct buf *buf = chain->head; buf; buf = buf->next) {
        struct cluster *cluster = pool_cluster_of(buf->store);
        if (cluster)
            cluster->slab = buf->store->kind == STORE_INLINE
                                ? &pool->inlines
                                : &pool->clusters[cluster_class(buf->store->size)];
    }
}

void copy_in_pieces(uint8_t *to, const uint8_t *from, size_t length)
{
    const bool is_slow = ((uintptr_t)to - (uintptr_t)from - 1) % 4096 < COPY_SLOW_DISTANCE - 1;
    /* A compiler that knew the size could put `rep movs` in place of the call. */
    const volatile size_t piece = is_slow ? COPY_PIECE : COPY_LONG_PIECE;
    for (size_t done = 0; done < length; done += piece)
        memmove(to + done, from + done, MIN(length - done, piece));
}
