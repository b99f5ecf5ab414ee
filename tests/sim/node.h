/* A node is one simulated host: a stack, its allocator, and the loop that drives it. */
#ifndef SIM_NODE_H
#define SIM_NODE_H

#include <sheaf/core.h>

#include "sim/world.h"

/* How soon a call that found no memory is made again. */
#define MEMORY_RETRY (20 * MILLISECOND)

struct node_plan {
    size_t memory_limit;
    bool unchecked;    /* without SHEAF_STACK_SELF_CHECK, for bulk */
    bool paged;        /* it will have a ring, which cares where page boundaries fall */
    uint64_t lateness; /* by which it oversleeps a deadline */
};

struct node {
    struct fixture fixture;
    struct list_node entry;
    struct world *world;
    struct sheaf_stack *stack;
    struct node_plan plan;
    struct list ports;
    char name;
    bool has_device; /* so other flows' bytes may be placed in posted reads */

    uint32_t refusal;       /* the chance that an allocation fails */
    uint64_t refusal_burst; /* then all do, for up to this long */
    uint64_t refuses_until;
    size_t largest_allowed; /* if not 0: larger allocations fail */
    uint64_t starved_at;    /* when memory was last short, or 0 */
    bool in_buffer_call;
    size_t objects;
    size_t bytes;
    size_t peak_bytes;
    size_t idle_bytes; /* what it held before any socket */
};

struct node *node_new(struct world *world, const struct node_plan *plan);

/* Feeds the stack and polls it only as its deadline asks. Returns when it wakes next. */
uint64_t node_run(struct node *node);

/* sheaf_buffer_new() and sheaf_buffer_free(), whose pages do not count in `bytes`. */
void *node_buffer_new(struct node *node, struct sheaf_link *link, size_t size);
void node_buffer_free(struct node *node, void *buffer);

/* Fails the world if the stack dropped a frame for a reason that only a faulty stack gives. */
void node_check_drops(struct node *node);
void node_check_idle_memory(struct node *node);
void node_free_stack(struct node *node);

/* Whether the stack may have lacked memory at any time since `time`. */
bool node_starved_since(const struct node *node, uint64_t time);

struct sheaf_stats node_stats(const struct node *node);
uint64_t node_counter(const struct node *node, const char *name);

#endif
