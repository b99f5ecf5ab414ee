#include "preload/memory/heap.h"

#include <stdalign.h>
#include <string.h>

#include "api/stack.h"
#include "os/heap.h"
#include "preload/thread/entry.h"

void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void __wrap_free(void *memory);
char *__real_strerror(int error);
char *__wrap_strerror(int error);

/* AddressSanitizer watches only libc's heap. */
void __asan_init(void) __attribute__((weak));

struct header {
    alignas(max_align_t) size_t size; /* with this header; 0 if it is libc's */
};

static struct heap heap;
static bool is_ready;
static atomic_bool avoids_libc;

static struct heap *own_heap(void)
{
    if (!is_ready)
        heap_init(&heap);
    is_ready = true;
    return &heap;
}

void heap_trim_with(struct sheaf_stack *stack)
{
    own_heap()->cache.node = (struct list_node){0};
    memory_add_cache(stack_memory(stack), &heap.cache);
}

void heap_avoid_libc(void)
{
    avoids_libc = true;
}

void heap_forget(void)
{
    is_ready = false;
}

/* A large block lasts for one call, so a mapping of its own would cost more than libc's heap. */
__attribute__((used)) void *__wrap_malloc(size_t size)
{
    if (size > PTRDIFF_MAX)
        return NULL;
    size += sizeof(struct header);
    const bool is_own =
        preload_is_inside() && (avoids_libc || (size <= HEAP_OBJECT_MAX && !__asan_init));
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
        if (!avoids_libc)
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

/* libc's strerror() looks for a translation, on its heap. */
__attribute__((used)) char *__wrap_strerror(int error)
{
    if (!strerrordesc_np)
        return __real_strerror(error);
    const char *text = strerrordesc_np(error);
    return (char *)(text ? text : "Unknown error");
}
