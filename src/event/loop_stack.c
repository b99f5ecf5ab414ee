/* Gives each stack of a loop its clock, entropy and memory. */
#include <errno.h>
#include <linux/mman.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/versioned.h"
#include "event/loop.h"
#include "os/entropy.h"

/* The options as first published. */
#define OPTIONS_SIZE_LEAST (offsetof(struct sheaf_stack_options, flags) + sizeof(uint64_t))

static void *entry_allocate(void *context, size_t size)
{
    const struct loop_stack *entry = context;
    return entry->allocator.allocate(entry->allocator.context, size);
}

static void entry_release(void *context, void *memory, size_t size)
{
    const struct loop_stack *entry = context;
    entry->allocator.release(entry->allocator.context, memory, size);
}

/* Every poll reads the clock. The loop keeps that reading, and so needs none of its own. */
static uint64_t entry_clock(void *context)
{
    const struct loop_stack *entry = context;
    struct sheaf_loop *runner = entry->loop->runner;
    runner->now = sheaf_now();
    return runner->now;
}

/* If this fails, the pages are faulted in as they are used. */
static void fault_in(void *address, size_t length, bool to_fill)
{
    const size_t lead = (uintptr_t)address % (size_t)getpagesize();
    madvise((uint8_t *)address - lead, lead + length,
            to_fill ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

static void entry_freed(struct stack_owner *owner)
{
    struct loop_stack *entry = CONTAINER_OF(owner, struct loop_stack, owner);
    struct sheaf_loop *loop = entry->loop->runner;
    if (loop->next_stack == &entry->node)
        loop->next_stack = list_next(&loop->stacks, &entry->node);
    list_remove(&entry->node);
    heap_destroy(&entry->heap);
    free(entry);
    if (loop->is_ending)
        sheaf_loop_free(loop);
}

int sheaf_loop_new_stack(struct sheaf_loop *loop, const struct sheaf_stack_options *options,
                         struct sheaf_stack **stack)
{
    struct sheaf_stack_options ours = {0};
    int result = options ? versioned_read(&ours, sizeof ours, OPTIONS_SIZE_LEAST, options) : 0;
    if (result < 0)
        return result;
    if (!ours.allocate != !ours.release)
        return -EINVAL;
    result = entropy_fill(ours.entropy, sizeof ours.entropy);
    if (result < 0)
        return result;

    struct loop_stack *entry = malloc(sizeof *entry);
    if (!entry)
        return -ENOMEM;
    *entry = (struct loop_stack){
        .owner.freed = entry_freed,
        .loop = loop,
        .allocator = heap_as_allocator(&entry->heap),
    };
    heap_init(&entry->heap);
    if (ours.allocate)
        entry->allocator = (struct allocator){ours.allocate, ours.release, ours.context};
    ours.size = sizeof ours;
    ours.clock = entry_clock;
    ours.allocate = entry_allocate;
    ours.release = entry_release;
    ours.context = entry;
    result = sheaf_stack_new(&ours, &entry->stack);
    if (result < 0) {
        heap_destroy(&entry->heap);
        free(entry);
        return result;
    }
    memory_add_cache(stack_memory(entry->stack), &entry->heap.cache);
    stack_set_owner(entry->stack, &entry->owner);
    if (!(ours.flags & SHEAF_STACK_NO_WIRING))
        stack_set_wire_hook(entry->stack, fault_in);
    list_append(&loop->runner->stacks, &entry->node);
    *stack = entry->stack;
    return 0;
}

struct sheaf_loop *loop_of_stack(const struct sheaf_stack *stack)
{
    struct stack_owner *owner = stack_owner(stack);
    return owner ? CONTAINER_OF(owner, struct loop_stack, owner)->loop : NULL;
}
