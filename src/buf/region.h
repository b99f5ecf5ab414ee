/*
 * A wired region: a range of memory that one link's peer can read. It yields clusters, and runs of
 * pages for callers and drivers. Each of them holds a reference, so it outlives a dead link. Its
 * bookkeeping is kept outside the range, where the peer cannot see it.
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

/* Whole pages, or NULL. They do not count against the stack's memory limit; clusters do. */
void *region_allocate(struct region *region, size_t size);
void region_release(struct region *region, void *pages, size_t size);

/* Whether `size` more bytes leave the last quarter, which is for frames that leave. */
bool region_has_room(const struct region *region, size_t size);

/* Whether data that must wait may take `size` bytes. It gets less where they could not go back. */
bool region_can_spare(const struct region *region, size_t size);

/* From the base to the end of the last thing that is handed out. Idle clusters are discarded. */
size_t region_extent(struct region *region);

/* ---- Giving memory back ---- */

/* Whoever can put fresh memory under the range. Embed it. */
struct region_shrinker {
    /* Much of what was touched is no longer needed. The renewal may come later, or not at all. */
    void (*shrink)(struct region_shrinker *shrinker);
};

/* NULL withdraws it. */
void region_set_shrinker(struct region *region, struct region_shrinker *shrinker);

/* Bracket the life of pages that another thread may write at any time, which a copy could miss. */
void region_pin(struct region *region, size_t size);
void region_unpin(struct region *region, size_t size);

bool region_can_move(const struct region *region);

/* Copies what is in use to the same offsets of `fresh`, which is then to take the range's place. */
void region_copy_used(struct region *region, uint8_t *fresh);

#endif
