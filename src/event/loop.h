/* The inside of a loop, for the files of this folder. */
#ifndef EVENT_LOOP_H
#define EVENT_LOOP_H

#include <sheaf/host.h>

#include "config/open.h"
#include "drivers/netif/grant.h"
#include "event/spin.h"
#include "os/heap.h"
#include "os/poller.h"
#include "stack/unpublished.h"

struct sheaf_loop {
    struct poller *poller;
    struct list members;
    struct list watches;
    struct list_node *next_member; /* of the round under way, since a handler may free any */
    uint64_t now;                  /* the latest reading of the clock, by us or by a stack */
    uint64_t next_look;            /* when a loop that is awake next looks at its descriptors */
    uint64_t answer_due;           /* until then, a descriptor is likely to be ready soon */
    struct spin spin;
    struct grant_table grants; /* of all ring frontends, as a Xen guest has one for its devices */
    struct capture_supplier *captures;
    struct guard *guard;
    link_opener *open_xen;
    bool had_work; /* since the latest wait began */
    bool running;
    bool is_ending; /* sheaf_loop_free() was called, and waits for a handler to return */
};

/* A stack in a loop. It is the context of the stack's clock and allocator. */
struct member {
    struct stack_owner owner;
    struct list_node node;
    struct sheaf_loop *loop;
    struct sheaf_stack *stack;
    struct allocator allocator; /* the caller's, or else the heap */
    struct heap heap;
    struct wirer wirer;
    bool is_ending;
};

static inline struct sheaf_stack *member_stack(struct list_node *node)
{
    return CONTAINER_OF(node, struct member, node)->stack;
}

/* NULL for a stack that no loop made. */
struct sheaf_loop *loop_of_stack(const struct sheaf_stack *stack);

/*
 * Says that a short message has just left through a descriptor, and that a program on this machine
 * may answer it at once. For a moment the loop then spins on its descriptors, if that has paid.
 */
static inline void loop_expect_answer(struct sheaf_loop *loop)
{
    loop->answer_due = loop->now + 2 * SPIN_TIME;
}

/* One round without a wait, and as a rule without a system call. More than 0 if it found work. */
int loop_step(struct sheaf_loop *loop);

void loop_free_watches(struct sheaf_loop *loop);

#endif
