#include "base/memory.h"

#include <string.h>

#include "base/util.h"

void memory_init(struct memory *memory, const struct allocator *allocator, size_t limit,
                 bool caching)
{
    *memory = (struct memory){.allocator = *allocator, .limit = limit, .caching = caching};
    list_init(&memory->slabs);
    list_init(&memory->caches);
}

/* Gives idle objects back to the allocator until no more than `target` bytes are used. */
static void slab_shrink(struct slab *slab, size_t target)
{
    while (slab->idle && slab->memory->used > target)
        memory_release(slab->memory, slab_get_idle(slab), slab->object_size);
}

static void shrink_slabs(struct memory *memory, size_t target)
{
    LIST_EACH (node, &memory->slabs)
        slab_shrink(CONTAINER_OF(node, struct slab, node), target);
}

/* The objects that were not needed are the last of the list. */
static void slab_trim(struct slab *slab)
{
    struct slab_object **unneeded = &slab->idle;
    slab->idle_count -= slab->idle_least;
    slab->memory->cached -= slab->idle_least * slab->object_size;
    slab->idle_least = slab->idle_count;
    for (size_t i = 0; i < slab->idle_count; i++)
        unneeded = &(*unneeded)->next;
    while (*unneeded) {
        struct slab_object *object = *unneeded;
        *unneeded = object->next;
        memory_release(slab->memory, object, slab->object_size);
    }
}

void memory_trim(struct memory *memory)
{
    bool more = false;
    LIST_EACH (node, &memory->slabs)
        slab_trim(CONTAINER_OF(node, struct slab, node));
    LIST_EACH (node, &memory->caches) {
        struct cache *cache = CONTAINER_OF(node, struct cache, node);
        more |= cache->trim(cache);
    }
    memory->released = 0;
    if (more)
        memory_ask_for_trim(memory);
}

void memory_set_limit(struct memory *memory, size_t limit)
{
    if (memory->used > limit)
        shrink_slabs(memory, limit);
    memory->limit = MAX(limit, memory->used);
}

bool memory_charge(struct memory *memory, size_t size)
{
    if (size > memory->limit - memory_in_use(memory))
        return false;
    if (size > memory->limit - memory->used)
        shrink_slabs(memory, memory->limit - size);
    memory->used += size;
    return true;
}

void memory_refund(struct memory *memory, size_t size)
{
    memory->used -= size;
}

void *memory_allocate_raw(struct memory *memory, size_t size)
{
    const struct allocator *allocator = &memory->allocator;
    if (!memory_charge(memory, size))
        return NULL;
    void *object = allocator->allocate(allocator->context, size);
    if (!object && memory->cached) {
        shrink_slabs(memory, 0);
        object = allocator->allocate(allocator->context, size);
    }
    if (!object)
        memory_refund(memory, size);
    return object;
}

void *memory_allocate(struct memory *memory, size_t size)
{
    void *object = memory_allocate_raw(memory, size);
    if (object)
        memset(object, 0, size);
    return object;
}

void memory_release(struct memory *memory, void *object, size_t size)
{
    if (!object)
        return;
    memory_refund(memory, size);
    memory->released = MIN(memory->released + size, MEMORY_TRIM_MIN);
    memory->allocator.release(memory->allocator.context, object, size);
}

void slab_init(struct slab *slab, struct memory *memory, size_t object_size, size_t idle_limit)
{
    *slab = (struct slab){
        .memory = memory,
        .object_size = MAX(object_size, sizeof(struct slab_object)),
        .idle_limit = memory->caching ? idle_limit : 0,
    };
    list_append(&memory->slabs, &slab->node);
}

void slab_move(struct slab *slab, struct memory *memory)
{
    slab->memory->cached -= slab->idle_count * slab->object_size;
    memory->cached += slab->idle_count * slab->object_size;
    slab->memory = memory;
    list_remove(&slab->node);
    list_append(&memory->slabs, &slab->node);
}

void slab_destroy(struct slab *slab)
{
    slab_shrink(slab, 0);
    slab->idle_limit = 0;
    list_remove(&slab->node);
}
