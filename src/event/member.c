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

static void *member_allocate(void *context, size_t size)
{
    const struct member *member = context;
    return member->allocator.allocate(member->allocator.context, size);
}

static void member_release(void *context, void *memory, size_t size)
{
    const struct member *member = context;
    member->allocator.release(member->allocator.context, memory, size);
}

/* Every poll reads the clock. The loop keeps that reading, and so needs none of its own. */
static uint64_t member_clock(void *context)
{
    const struct member *member = context;
    member->loop->now = clock_now();
    return member->loop->now;
}

/* If this fails, the pages are faulted in as they are used. */
static void fault_in(void *address, size_t length, bool to_fill)
{
    const size_t lead = (uintptr_t)address % (size_t)getpagesize();
    madvise((uint8_t *)address - lead, lead + length,
            to_fill ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

static void member_freed(struct stack_owner *owner)
{
    struct member *member = CONTAINER_OF(owner, struct member, owner);
    struct sheaf_loop *loop = member->loop;
    if (loop->next_member == &member->node)
        loop->next_member = list_next(&loop->members, &member->node);
    list_remove(&member->node);
    heap_destroy(&member->heap);
    free(member);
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

    struct member *member = malloc(sizeof *member);
    if (!member)
        return -ENOMEM;
    *member = (struct member){
        .owner.freed = member_freed,
        .loop = loop,
        .wire_hook = {fault_in},
        .allocator = heap_as_allocator(&member->heap),
    };
    heap_init(&member->heap);
    if (ours.allocate)
        member->allocator = (struct allocator){ours.allocate, ours.release, ours.context};
    ours.size = sizeof ours;
    ours.clock = member_clock;
    ours.allocate = member_allocate;
    ours.release = member_release;
    ours.context = member;
    result = sheaf_stack_new(&ours, &member->stack);
    if (result < 0) {
        heap_destroy(&member->heap);
        free(member);
        return result;
    }
    memory_add_cache(stack_memory(member->stack), &member->heap.cache);
    stack_set_owner(member->stack, &member->owner);
    if (!(ours.flags & SHEAF_STACK_NO_WIRING))
        stack_set_wire_hook(member->stack, &member->wire_hook);
    list_append(&loop->members, &member->node);
    *stack = member->stack;
    return 0;
}

struct sheaf_loop *loop_of_stack(const struct sheaf_stack *stack)
{
    struct stack_owner *owner = stack_owner(stack);
    return owner ? CONTAINER_OF(owner, struct member, owner)->loop : NULL;
}
