/* Gives each stack of a loop its clock, entropy and memory. Only the loop includes this header. */
#ifndef EVENT_STACK_H
#define EVENT_STACK_H

#include "api/polling.h"
#include "api/stack.h"
#include "event/loop.h"
#include "os/heap.h"

/* A stack in a loop. It is the context of the stack's clock and allocator. */
struct loop_stack {
    struct stack_owner owner;
    struct list_node node;
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct allocator allocator; /* the caller's, or else the heap */
    struct heap heap;
    bool is_ending;
};

static inline struct sheaf_stack *stack_of_node(struct list_node *node)
{
    return CONTAINER_OF(node, struct loop_stack, node)->stack;
}

#endif
