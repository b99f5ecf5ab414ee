/* Stacks that a loop drives: their clock, entropy and memory. */
#include <errno.h>
#include <linux/mman.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/polling.h"
#include "api/stack.h"
#include "base/versioned.h"
#include "event/loop.h"
#include "os/clock.h"
#include "os/entropy.h"

/* The options as first published. */
#define OPTIONS_SIZE_LEAST (offsetof(struct sheaf_stack_options, flags) + sizeof(uint64_t))

static void *loop_stack_allocate(void *context, size_t size)
{
    const struct loop_stack *loop_stack = context;
    return loop_stack->allocator.allocate(loop_stack->allocator.context, size);
}

static void loop_stack_release(void *context, void *memory, size_t size)
{
    const struct loop_stack *loop_stack = context;
    loop_stack->allocator.release(loop_stack->allocator.context, memory, size);
}

/* Every poll reads the clock. The loop keeps that reading, and so needs none of its own. */
static uint64_t loop_stack_clock(void *context)
{
    const struct loop_stack *loop_stack = context;
    loop_stack->loop->now = clock_now();
    return loop_stack->loop->now;
}

/* If this fails, the pages are faulted in as they are used. */
static void fault_in(void *address, size_t length, bool to_fill)
{
    const size_t lead = (uintptr_t)address % (size_t)getpagesize();
    madvise((uint8_t *)address - lead, lead + length,
            to_fill ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

static void loop_stack_freed(struct stack_owner *owner)
{
    struct loop_stack *loop_stack = CONTAINER_OF(owner, struct loop_stack, owner);
    struct sheaf_loop *loop = loop_stack->loop;
    if (loop->next_stack == &loop_stack->node)
        loop->next_stack = list_next(&loop->stacks, &loop_stack->node);
    list_remove(&loop_stack->node);
    heap_destroy(&loop_stack->heap);
    free(loop_stack);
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

    struct loop_stack *loop_stack = malloc(sizeof *loop_stack);
    if (!loop_stack)
        return -ENOMEM;
    *loop_stack = (struct loop_stack){
        .owner.freed = loop_stack_freed,
        .loop = loop,
        .wire_hook = {fault_in},
        .allocator = heap_as_allocator(&loop_stack->heap),
    };
    heap_init(&loop_stack->heap);
    if (ours.allocate)
        loop_stack->allocator = (struct allocator){ours.allocate, ours.release, ours.context};
    ours.size = sizeof ours;
    ours.clock = loop_stack_clock;
    ours.allocate = loop_stack_allocate;
    ours.release = loop_stack_release;
    ours.context = loop_stack;
    result = sheaf_stack_new(&ours, &loop_stack->stack);
    if (result < 0) {
        heap_destroy(&loop_stack->heap);
        free(loop_stack);
        return result;
    }
    memory_add_cache(stack_memory(loop_stack->stack), &loop_stack->heap.cache);
    stack_set_owner(loop_stack->stack, &loop_stack->owner);
    if (!(ours.flags & SHEAF_STACK_NO_WIRING))
        stack_set_wire_hook(loop_stack->stack, &loop_stack->wire_hook);
    list_append(&loop->stacks, &loop_stack->node);
    *stack = loop_stack->stack;
    return 0;
}

struct sheaf_loop *loop_of_stack(const struct sheaf_stack *stack)
{
    struct stack_owner *owner = stack_owner(stack);
    return owner ? CONTAINER_OF(owner, struct loop_stack, owner)->loop : NULL;
}
