#include "buf/pool.h"

#include "buf/cluster.h"
#include "buf/packet.h"

/* More than a 32 MiB window has wire-sized packets. With a header and two buffers each, 11 MiB. */
#define IDLE_PACKETS 32768

struct inline_store {
    struct store store;
    struct slab *slab;
    uint8_t bytes[INLINE_SIZE];
};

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
    slab_init(&pool->inlines, memory, sizeof(struct inline_store), IDLE_PACKETS);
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

static void release_inline(struct store *store)
{
    struct inline_store *storage = CONTAINER_OF(store, struct inline_store, store);
    slab_put(storage->slab, storage);
}

struct store *pool_inline(struct pool *pool)
{
    struct inline_store *storage = slab_get(&pool->inlines);
    if (!storage)
        return NULL;
    storage->slab = &pool->inlines;
    store_init(&storage->store, STORE_INLINE, storage->bytes, INLINE_SIZE, release_inline);
    storage->store.filled = 0;
    return &storage->store;
}

static void release_cluster(struct store *store)
{
    struct cluster *cluster = CONTAINER_OF(store, struct cluster, store);
    slab_put(cluster->slab, cluster);
}

struct store *pool_cluster(struct pool *pool, struct region *region, size_t size)
{
    const unsigned size_class = cluster_class(size);
    if (region)
        return region_cluster(region, size_class);
    struct cluster *cluster = slab_get(&pool->clusters[size_class]);
    if (!cluster)
        return NULL;
    uint8_t *bytes = (uint8_t *)(cluster + 1);
    bytes += (0 - (uintptr_t)bytes) % CACHE_LINE;
    cluster->region = NULL;
    cluster->slab = &pool->clusters[size_class];
    store_init(&cluster->store, STORE_CLUSTER, bytes, cluster_size(size_class), release_cluster);
    cluster->store.filled = 0;
    return &cluster->store;
}

bool store_is_cluster_of(const struct store *store, const struct region *region)
{
    return store->kind == STORE_CLUSTER &&
           CONTAINER_OF(store, struct cluster, store)->region == region;
}

void copy_in_pieces(uint8_t *to, const uint8_t *from, size_t length)
{
    /* A compiler that knew the size could put `rep movs` in place of the call. */
    const volatile size_t piece = COPY_PIECE;
    for (size_t done = 0; done < length; done += piece)
        memcpy(to + done, from + done, MIN(length - done, piece));
}
