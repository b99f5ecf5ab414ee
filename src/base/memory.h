/* This module charges a stack's allocations to one limit, and caches objects in slabs. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/list.h"

struct allocator {
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *memory, size_t size);
    void *context;
};

/* Less than this is not worth waking an idle stack for. */
#define MEMORY_TRIM_MIN ((size_t)512 * 1024)

/* A holder of idle memory other than a slab, like Linux's shrinker. list_remove() withdraws it. */
struct cache {
    struct list_node node;
    /* Gives up what was not needed since the call before. Returns whether more may follow. */
    bool (*trim)(struct cache *cache);
};

struct memory {
    struct allocator allocator;
    size_t limit;
    size_t used;     /* never above the limit; includes what is cached */
    size_t cached;   /* idle in slabs, and given back before anything is refused */
    bool caching;    /* if false, every object goes through the allocator */
    size_t released; /* since the latest trim */
    struct list slabs;
    struct list caches;
};

void memory_init(struct memory *memory, const struct allocator *allocator, size_t limit,
                 bool caching);

/* Both return NULL without memory. The first zeroes what it returns. */
void *memory_allocate(struct memory *memory, size_t size);
void *memory_allocate_raw(struct memory *memory, size_t size);

/* Accepts NULL. */
void memory_release(struct memory *memory, void *object, size_t size);

/* Counts memory that comes from elsewhere against the limit. */
bool memory_charge(struct memory *memory, size_t size);
void memory_refund(struct memory *memory, size_t size);

static inline void memory_add_cache(struct memory *memory, struct cache *cache)
{
    list_append(&memory->caches, &cache->node);
}

/* Gives up what slabs and caches have not needed since the call before. */
void memory_trim(struct memory *memory);

/* Frees unused objects of slabs to get below it. The limit never falls below what stays in use. */
void memory_set_limit(struct memory *memory, size_t limit);

/* For a cache that holds enough to be worth a trim. */
static inline void memory_ask_for_trim(struct memory *memory)
{
    memory->released = MEMORY_TRIM_MIN;
}

static inline bool memory_wants_trim(const struct memory *memory)
{
    return memory->cached + memory->released >= MEMORY_TRIM_MIN && memory->caching;
}

static inline size_t memory_in_use(const struct memory *memory)
{
    return memory->used - memory->cached;
}

/* Past three quarters of the limit, buffers stop growing and optional work is refused. */
static inline bool memory_is_tight(const struct memory *memory)
{
    return memory_in_use(memory) > memory->limit - memory->limit / 4;
}

struct slab_object {
    struct slab_object *next;
};

struct slab {
    struct memory *memory;
    struct slab_object *idle;
    size_t object_size;
    size_t idle_count;
    size_t idle_least; /* the lowest `idle_count` since the latest trim */
    size_t idle_limit;
    struct list_node node;
};

/* Keeps up to `idle_limit` returned objects for reuse. */
void slab_init(struct slab *slab, struct memory *memory, size_t object_size, size_t idle_limit);

/* Gives it to another account that has the same allocator. The caller sees to both `used`. */
void slab_move(struct slab *slab, struct memory *memory);

/* Accepts a zeroed slab. */
void slab_destroy(struct slab *slab);

static inline void *slab_get_idle(struct slab *slab)
{
    struct slab_object *object = slab->idle;
    slab->idle = object->next;
    if (--slab->idle_count < slab->idle_least)
        slab->idle_least = slab->idle_count;
    slab->memory->cached -= slab->object_size;
    return object;
}

/* An object that is not zeroed, or NULL. */
static inline void *slab_get(struct slab *slab)
{
    return slab->idle ? slab_get_idle(slab) : memory_allocate_raw(slab->memory, slab->object_size);
}

static inline void slab_put(struct slab *slab, void *used)
{
    struct slab_object *object = used;
    if (slab->idle_count >= slab->idle_limit) {
        memory_release(slab->memory, used, slab->object_size);
        return;
    }
    object->next = slab->idle;
    slab->idle = object;
    slab->idle_count++;
    slab->memory->cached += slab->object_size;
}

#endif
