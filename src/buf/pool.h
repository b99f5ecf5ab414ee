/* A pool caches buffers, storage and packets, so that no packet costs a call to malloc(). */
#ifndef BUF_POOL_H
#define BUF_POOL_H

#include <string.h>

#include "base/runtime.h"
#include "base/util.h"
#include "buf/store.h"

#define INLINE_SIZE 192   /* holds every header that the stack writes */
#define CLUSTER_CLASSES 4 /* 2, 4, 16 and 64 KiB */
#define CLUSTER_MIN (2 * KIB)
#define CLUSTER_MAX (64 * KIB)

static inline size_t cluster_size(size_t size_class)
{
    static const size_t sizes[CLUSTER_CLASSES] = {CLUSTER_MIN, 4 * KIB, 16 * KIB, CLUSTER_MAX};
    return sizes[size_class];
}

struct region;

struct pool {
    struct runtime *runtime;
    struct slab bufs;
    struct slab packets;
    struct slab inlines;
    struct slab clusters[CLUSTER_CLASSES];
};

void pool_init(struct pool *pool, struct runtime *runtime);
void pool_destroy(struct pool *pool);

/* Both return empty storage with one reference, or NULL. */
struct store *pool_inline(struct pool *pool);

/*
 * The smallest cluster that holds `size`, or else the largest; from `region` unless that is NULL.
 * A region's clusters are aligned to their size, or to a page if that is less.
 */
struct store *pool_cluster(struct pool *pool, struct region *region, size_t size);

bool store_is_cluster_of(const struct store *store, const struct region *region);

/*
 * Past about 2 KiB glibc's memcpy() uses `rep movsb`, which on AMD's Zen runs at a tenth of its
 * speed if the target lies a few bytes further into its page than the source. A large malloc() and
 * whole pages are just such a pair. Otherwise that instruction is the fastest way, but glibc stops
 * using it at the size of the L2 cache.
 */
#define COPY_PIECE 2048U
#define COPY_LONG_PIECE (64 * KIB)
#define COPY_SLOW_DISTANCE 32U

void copy_in_pieces(uint8_t *to, const uint8_t *from, size_t length);

/* The two may overlap: a peer can offer a buffer that lies over a frame which it has just sent. */
static inline void copy_bytes(void *to, const void *from, size_t length)
{
    if (length > COPY_PIECE)
        copy_in_pieces(to, from, length);
    else
        memmove(to, from, length);
}

/* Every copy of payload goes through here. */
static inline void copy_payload(struct pool *pool, enum copy_reason reason, void *to,
                                const void *from, size_t length)
{
    pool->runtime->counters.copied[reason] += length;
    copy_bytes(to, from, length);
}

#endif
