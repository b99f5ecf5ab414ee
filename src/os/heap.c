/*
 * Objects of one size share an aligned block, whose header has a bit for each. Nothing is kept
 * inside a free object, so any page that holds only free ones can be discarded.
 */
#include "os/heap.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

#if defined(__SANITIZE_ADDRESS__)
#define IS_SANITIZED 1
#elif defined(__has_feature)
#define IS_SANITIZED __has_feature(address_sanitizer)
#else
#define IS_SANITIZED 0
#endif

#define OBJECT_MIN ((size_t)32)
#define WORD_BITS 64

struct block {
    struct list_node node; /* on no list while it is full */
    size_t start;          /* the first object's offset */
    size_t object_size;
    size_t capacity;
    size_t count;
    size_t search_from;  /* no earlier word has a free object */
    bool was_used;       /* for an allocation, since the latest trim */
    bool has_free_pages; /* pages that may be resident and hold nothing */
    uint64_t taken[HEAP_BLOCK_SIZE / OBJECT_MIN / WORD_BITS];
};

#define HEADER_SIZE ((sizeof(struct block) + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE)

/*
 * Cache colouring. Objects at the same offset of their pages compete for a few sets of the cache,
 * so blocks start at different lines of their first page, and no large size divides a page.
 */
#define COLOURS ((4 * KIB - HEADER_SIZE) / CACHE_LINE)
#define COLOUR_STEP 13
#define PADDED_FROM KIB

/* Sizes go in steps of 32 up to 512, and then in eight steps to each power of two. */
static unsigned class_of(size_t size, size_t *rounded)
{
    const size_t last = MAX(size, 1) - 1;
    const unsigned shift = highest_bit(last | 8 * OBJECT_MIN) - 3;
    *rounded = ((last >> shift) + 1) << shift;
    if (*rounded >= PADDED_FROM)
        *rounded += CACHE_LINE;
    return (shift - highest_bit(OBJECT_MIN)) * 8 + (unsigned)(last >> shift);
}

static uint8_t *map(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

/* Linux puts a mapping next to the one before, so as a rule the first try is aligned. */
static struct block *map_block(void)
{
    uint8_t *pages = map(HEAP_BLOCK_SIZE);
    if ((uintptr_t)pages % HEAP_BLOCK_SIZE == 0)
        return (void *)pages;
    munmap(pages, HEAP_BLOCK_SIZE);
    pages = map(2 * HEAP_BLOCK_SIZE);
    if (!pages)
        return NULL;
    const size_t trail = (uintptr_t)pages % HEAP_BLOCK_SIZE;
    const size_t lead = HEAP_BLOCK_SIZE - trail;
    munmap(pages, lead);
    if (trail)
        munmap(pages + lead + HEAP_BLOCK_SIZE, trail);
    return (void *)(pages + lead);
}

static struct block *block_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct block, node);
}

static void unmap_block(struct block *block)
{
    list_remove(&block->node);
    munmap(block, HEAP_BLOCK_SIZE);
}

static bool add_block(struct heap *heap, struct list *with_room, size_t object_size)
{
    struct list_node *reused = list_pop(&heap->empty);
    struct block *block = reused ? block_at(reused) : map_block();
    if (!block)
        return false;
    if (!reused)
        block->start =
            HEADER_SIZE + (size_t)heap->blocks_mapped++ * COLOUR_STEP % COLOURS * CACHE_LINE;
    block->object_size = object_size;
    block->capacity = (HEAP_BLOCK_SIZE - block->start) / object_size;
    list_append(with_room, &block->node);
    return true;
}

void *heap_get(struct heap *heap, size_t size)
{
    if (size > HEAP_OBJECT_MAX)
        return map(size);
    struct list *with_room = &heap->with_room[class_of(size, &size)];
    if (list_is_empty(with_room) && !add_block(heap, with_room, size))
        return NULL;
    struct block *block = block_at(list_first(with_room));
    while (block->taken[block->search_from] == UINT64_MAX)
        block->search_from++;
    const unsigned bit = lowest_bit(~block->taken[block->search_from]);
    block->taken[block->search_from] |= UINT64_C(1) << bit;
    block->was_used = true;
    if (++block->count == block->capacity)
        list_remove(&block->node);
    return (uint8_t *)block + block->start + (block->search_from * WORD_BITS + bit) * size;
}

void heap_put(struct heap *heap, void *object, size_t size)
{
    if (size > HEAP_OBJECT_MAX) {
        munmap(object, size);
        return;
    }
    struct list *with_room = &heap->with_room[class_of(size, &size)];
    const size_t offset = (uintptr_t)object % HEAP_BLOCK_SIZE;
    struct block *block = (void *)((uint8_t *)object - offset);
    const size_t index = (uint32_t)(offset - block->start) / (uint32_t)size;
    block->taken[index / WORD_BITS] &= ~(UINT64_C(1) << index % WORD_BITS);
    block->search_from = MIN(block->search_from, index / WORD_BITS);
    block->has_free_pages = true;
    if (block->count == block->capacity)
        list_append(with_room, &block->node);
    if (--block->count == 0) {
        list_remove(&block->node);
        list_prepend(&heap->empty, &block->node);
    }
}

/* Discards the whole pages between two offsets. */
static void discard(struct block *block, size_t from, size_t to)
{
    const size_t page = (size_t)getpagesize();
    from = (from + page - 1) & ~(page - 1);
    to &= ~(page - 1);
    if (from < to)
        madvise((uint8_t *)block + from, to - from, MADV_DONTNEED);
}

static void discard_free_pages(struct block *block)
{
    size_t free_from = HEADER_SIZE;
    for (size_t index = 0; index < block->capacity; index++) {
        if (block->taken[index / WORD_BITS] >> index % WORD_BITS & 1) {
            const size_t offset = block->start + index * block->object_size;
            discard(block, free_from, offset);
            free_from = offset + block->object_size;
        }
    }
    discard(block, free_from, HEAP_BLOCK_SIZE);
    block->has_free_pages = false;
}

/* A block that is still being allocated from is spared, or its pages would be faulted in again. */
static bool trim_blocks(struct list *blocks)
{
    bool spared = false;
    LIST_EACH (node, blocks) {
        struct block *block = block_at(node);
        if (block->was_used) {
            block->was_used = false;
            spared |= block->has_free_pages;
        } else if (block->count == 0) {
            unmap_block(block);
        } else if (block->has_free_pages) {
            discard_free_pages(block);
        }
    }
    return spared;
}

static bool trim(struct cache *cache)
{
    struct heap *heap = CONTAINER_OF(cache, struct heap, cache);
    bool spared = trim_blocks(&heap->empty);
    for (size_t i = 0; i < HEAP_CLASSES; i++)
        spared |= trim_blocks(&heap->with_room[i]);
    return spared;
}

void heap_init(struct heap *heap)
{
    for (size_t i = 0; i < HEAP_CLASSES; i++)
        list_init(&heap->with_room[i]);
    list_init(&heap->empty);
    heap->blocks_mapped = 0;
    heap->cache = (struct cache){.trim = trim};
}

void heap_destroy(struct heap *heap)
{
    LIST_EACH (node, &heap->empty)
        unmap_block(block_at(node));
}

static void *allocate_in_heap(void *heap, size_t size)
{
    return heap_get(heap, size);
}

static void release_to_heap(void *heap, void *memory, size_t size)
{
    heap_put(heap, memory, size);
}

struct allocator heap_as_allocator(struct heap *heap)
{
    return IS_SANITIZED ? malloc_allocator()
                        : (struct allocator){allocate_in_heap, release_to_heap, heap};
}

static void *allocate_in_libc(void *context, size_t size)
{
    (void)context;
    return malloc(size);
}

static void release_to_libc(void *context, void *memory, size_t size)
{
    (void)context;
    (void)size;
    free(memory);
}

struct allocator malloc_allocator(void)
{
    return (struct allocator){allocate_in_libc, release_to_libc, NULL};
}
