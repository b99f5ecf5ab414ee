/*
 * The linker sends this library's own allocations here. Those that are made inside stay out of
 * libc's heap: a program may end in the midst of malloc(), whose lock is then never released, and
 * a lingering process unmaps that heap.
 */
#include "preload/memory/heap.h"

#include <stdalign.h>
#include <string.h>

#include "os/heap.h"
#include "preload/fd/call.h"

void *__real_malloc(size_t size);
void __real_free(void *memory);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void __wrap_free(void *memory);

/* AddressSanitizer watches only libc's heap. */
void __asan_init(void) __attribute__((weak));

struct header {
    alignas(max_align_t) size_t size; /* with this header; 0 if it is libc's */
};

static struct heap heap;
static bool is_ready;
static atomic_bool is_avoided;

static struct heap *own_heap(void)
{
    if (!is_ready)
        heap_init(&heap);
    is_ready = true;
    return &heap;
}

void heap_trim_with(struct memory *memory)
{
    own_heap()->cache.node = (struct list_node){0};
    memory_add_cache(memory, &heap.cache);
}

void heap_avoid(void)
{
    is_avoided = true;
}

void heap_forget(void)
{
    is_ready = false;
}

void heap_free_libcs(void *memory)
{
    __real_free(memory);
}

/* What is large lasts for one call, and a mapping of its own would cost more. */
__attribute__((used)) void *__wrap_malloc(size_t size)
{
    if (size > PTRDIFF_MAX)
        return NULL;
    size += sizeof(struct header);
    const bool is_own =
        preload_is_inside() && (is_avoided || (size <= HEAP_OBJECT_MAX && !__asan_init));
    struct header *header = is_own ? heap_get(own_heap(), size) : __real_malloc(size);
    if (!header)
        return NULL;
    header->size = is_own ? size : 0;
    return header + 1;
}

__attribute__((used)) void *__wrap_calloc(size_t count, size_t size)
{
    size_t total = 0;
    void *memory = __builtin_mul_overflow(count, size, &total) ? NULL : __wrap_malloc(total);
    return memory ? memset(memory, 0, total) : NULL;
}

__attribute__((used)) void __wrap_free(void *memory)
{
    if (!memory)
        return;
    struct header *header = (struct header *)memory - 1;
    if (!header->size) {
        if (!is_avoided)
            __real_free(header);
        return;
    }
    const bool enters = !preload_is_inside();
    if (enters)
        preload_enter();
    heap_put(&heap, header, header->size);
    if (enters)
        preload_leave();
}
