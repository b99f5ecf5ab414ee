/*
 * A region is a range of memory that one link's peer can read. Clusters are allocated from it, and
 * so are runs of pages for applications and drivers. Each allocation holds a reference, so the
 * region outlives its link. The bookkeeping is kept outside the range, where the peer cannot see
 * it.
 */
#ifndef BUF_REGION_H
#define BUF_REGION_H

#include "buf/pool.h"

#define REGION_PAGE ((size_t)4096)

/*
 * Manages `size` bytes at the page-aligned `base`. Once the last reference is gone, `unmap` gets
 * them back. Returns the region with one reference; or NULL, and the range is still the caller's.
 */
struct region *region_new(struct pool *pool, uint8_t *base, size_t size,
                          void (*unmap)(void *base, size_t size));
void region_put(struct region *region);

/* Charges it to the account of another pool, which must have the same allocator. */
void region_change_pool(struct region *region, struct pool *pool);

/* Whole pages, or NULL. They do not count against the stack's memory limit; clusters do. */
void *region_allocate(struct region *region, size_t size);
void region_release(struct region *region, void *pages, size_t size);

/* Whether `size` more bytes leave the last quarter free, which is kept for outgoing frames. */
bool region_has_room(const struct region *region, size_t size);

/* Whether queued data may take `size` bytes. It gets less in a region that cannot shrink. */
bool region_can_spare(const struct region *region, size_t size);

/* The distance from the base to the end of the last allocation. Idle clusters are discarded. */
size_t region_extent(struct region *region);

/* ---- Giving memory back ---- */

/* The owner of the range embeds this if it can replace the memory under it. */
struct region_shrinker {
    /* Much of the touched memory is unused now. The owner may act later, or not at all. */
    void (*shrink)(struct region_shrinker *shrinker);
};

/* NULL removes it. */
void region_set_shrinker(struct region *region, struct region_shrinker *shrinker);

/* Pinned pages may be written by another thread at any time, so the region cannot be copied. */
void region_pin(struct region *region, size_t size);
void region_unpin(struct region *region, size_t size);

bool region_can_move(const struct region *region);

/* Copies what is in use to the same offsets in `fresh`, which will then replace the range. */
void region_copy_used(struct region *region, uint8_t *fresh);

#endif
