/*
 * A slab allocator that gives unused pages back to the system, which malloc() does not do while
 * later objects live on. It also keeps out of the program's own heap. One thread at a time uses it.
 */
#ifndef OS_HEAP_H
#define OS_HEAP_H

#include "base/memory.h"
#include "base/util.h"

#define HEAP_BLOCK_SIZE (256 * KIB)
#define HEAP_OBJECT_MAX (80 * KIB) /* a larger one has a mapping of its own */
#define HEAP_CLASSES 74

struct heap {
    struct list with_room[HEAP_CLASSES]; /* blocks that are neither full nor empty */
    struct list empty;                   /* blocks for any class, the latest first */
    unsigned blocks_mapped;              /* so far; it may wrap */
    struct cache cache;                  /* add it to the memory that this heap serves */
};

void heap_init(struct heap *heap);

/* Every object must have been released. */
void heap_destroy(struct heap *heap);

/* Aligned as by malloc(), and not zeroed; or NULL. */
void *heap_get(struct heap *heap, size_t size);
void heap_put(struct heap *heap, void *object, size_t size);

/* Under AddressSanitizer this is malloc(), since it can check no other. */
struct allocator heap_as_allocator(struct heap *heap);

/* malloc() and free(). */
struct allocator malloc_allocator(void);

#endif
