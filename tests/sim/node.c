#include "sim/node.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "api/stack.h"
#include "sim/port.h"

#define DEFAULT_MEMORY_LIMIT (256 * MIB)
#define JUNK_SIZE ((size_t)512)
#define POLLS_AT_ONE_INSTANT_MAX 5000
#define IDLE_POLLS_MAX 1000000
/* Hash tables that grew, neighbours and path MTUs may stay. */
#define IDLE_ALLOWANCE (4 * KIB)

static size_t memory_limit(const struct node *node)
{
    return node->plan.memory_limit ? node->plan.memory_limit : DEFAULT_MEMORY_LIMIT;
}

/* The stack refuses itself at the limit without asking us, and spares memory from 3/4 of it. */
static bool is_near_limit(const struct node *node)
{
    return node->bytes > memory_limit(node) / 4 * 3;
}

static void record_starvation(struct node *node)
{
    node->starved_at = node->world->now;
    world_disrupt(node->world, 0);
}

bool node_starved_since(const struct node *node, uint64_t time)
{
    return node->starved_at >= time || is_near_limit(node);
}

static bool refuses(struct node *node)
{
    struct world *world = node->world;
    if (world->now < node->refuses_until)
        return true;
    if (!world_fault_chance(world, node->refusal))
        return false;
    if (node->refusal_burst)
        node->refuses_until = world->now + world_scale(world, 1, node->refusal_burst);
    return true;
}

static size_t counted(const struct node *node, size_t size)
{
    return node->in_buffer_call && size > SLOT_SIZE ? 0 : size;
}

static void *allocate(void *context, size_t size)
{
    struct node *node = context;
    if (refuses(node) || (node->largest_allowed && size > node->largest_allowed)) {
        LOG(node->world, "%c is refused %zu bytes", node->name, size);
        record_starvation(node);
        return NULL;
    }
    node->objects++;
    node->bytes += counted(node, size);
    node->peak_bytes = MAX(node->peak_bytes, node->bytes);
    if (is_near_limit(node))
        record_starvation(node);
    if (node->bytes > memory_limit(node))
        world_fail(node->world, "%c holds %zu bytes, past its limit", node->name, node->bytes);
    void *memory = node->plan.paged ? allocate_repeatably(size) : must_have(malloc(size));
    return memset(memory, 0xa5, MIN(size, JUNK_SIZE));
}

static void release(void *context, void *memory, size_t size)
{
    struct node *node = context;
    if (is_near_limit(node))
        record_starvation(node);
    node->objects--;
    node->bytes -= counted(node, size);
    free(memory);
}

static uint64_t read_clock(void *context)
{
    const struct node *node = context;
    return node->world->now;
}

struct node *node_new(struct world *world, const struct node_plan *plan)
{
    struct node *node = world_fixture(world, sizeof *node, NULL);
    node->world = world;
    node->plan = *plan;
    node->name = 'A';
    LIST_EACH (entry, &world->nodes)
        node->name++;
    list_init(&node->ports);
    list_append(&world->nodes, &node->entry);

    struct sheaf_stack_options options = {
        .size = sizeof options,
        .clock = read_clock,
        .allocate = allocate,
        .release = release,
        .context = node,
        .memory_limit = plan->memory_limit,
        .flags = plan->unchecked ? 0 : SHEAF_STACK_SELF_CHECK,
    };
    for (size_t i = 0; i < sizeof options.entropy; i++)
        options.entropy[i] = (uint8_t)prng_next(&world->prng);
    sheaf_stack_new(&options, &node->stack);
    must_have(node->stack);
    LOG(world, "node %c: memory limit %zu, late by %" PRIu64 " ns", node->name, memory_limit(node),
        plan->lateness);
    return node;
}

void *node_buffer_new(struct node *node, struct sheaf_link *link, size_t size)
{
    node->in_buffer_call = true;
    void *buffer = sheaf_buffer_new(link, size);
    node->in_buffer_call = false;
    if ((uintptr_t)buffer % SLOT_SIZE != 0)
        world_fail(node->world, "%c got a buffer that starts inside a page", node->name);
    return buffer;
}

void node_buffer_free(struct node *node, void *buffer)
{
    node->in_buffer_call = true;
    sheaf_buffer_free(node->stack, buffer);
    node->in_buffer_call = false;
}

static void check_fault(struct node *node)
{
    const char *fault = sheaf_stack_fault(node->stack);
    if (fault)
        world_fail(node->world, "%c's self-check: %s", node->name, fault);
}

uint64_t node_run(struct node *node)
{
    struct world *world = node->world;
    LIST_EACH (entry, &node->ports)
        port_serve(CONTAINER_OF(entry, struct port, entry));
    for (unsigned polls = 1;; polls++) {
        check_fault(node);
        if (world_failed(world))
            return NEVER;
        const uint64_t deadline = sheaf_stack_deadline(node->stack);
        if (deadline > world->now && stack_prepare_sleep(node->stack))
            return deadline == SHEAF_NEVER ? NEVER : deadline + node->plan.lateness;
        sheaf_stack_poll(node->stack);
        world->idle_polls++;
        if (MIN(polls, world->idle_polls) > POLLS_AT_ONE_INSTANT_MAX)
            world_fail(world, "livelock: %c's deadline stays in the past", node->name);
        if (world->idle_polls > IDLE_POLLS_MAX)
            world_fail(world, "livelock: %c polls and polls to no end", node->name);
    }
}

static void check_counters_are_zero(struct node *node, const char *const *names)
{
    for (; *names; names++) {
        if (node_counter(node, *names))
            world_fail(node->world, "%c counted %s for no reason", node->name, *names);
    }
}

void node_check_drops(struct node *node)
{
    static const char *const never[] = {"drop.too_big", "drop.bad_offload",  "drop.bad_frame",
                                        "drop.bad_arp", "address_conflicts", NULL};
    static const char *const malformed[] = {"drop.bad_checksum",
                                            "drop.bad_ip",
                                            "drop.bad_extension",
                                            "drop.bad_fragment",
                                            "drop.fragment_overlap",
                                            "drop.bad_icmp",
                                            "drop.bad_udp",
                                            "drop.bad_tcp",
                                            "drop.martian",
                                            "drop.unknown_protocol",
                                            NULL};
    check_counters_are_zero(node, never);
    if (!node->world->corrupted)
        check_counters_are_zero(node, malformed);
}

void node_check_idle_memory(struct node *node)
{
    if (sheaf_stack_deadline(node->stack) != SHEAF_NEVER)
        world_fail(node->world, "%c has a timer long after its last socket closed", node->name);
    if (sheaf_stack_lingering(node->stack))
        world_fail(node->world, "%c lingers long after its last socket closed", node->name);
    if (!node->plan.unchecked && node->bytes > node->idle_bytes + IDLE_ALLOWANCE)
        world_fail(node->world, "%c keeps %zu bytes long after its last socket closed", node->name,
                   node->bytes - node->idle_bytes);
}

static void narrate_counters(const struct node *node)
{
    uint64_t value = 0;
    const char *name = NULL;
    for (size_t i = 0; (name = sheaf_stack_counter(node->stack, i, &value)) != NULL; i++) {
        if (value)
            LOG(node->world, "%c counted %s %" PRIu64, node->name, name, value);
    }
}

void node_free_stack(struct node *node)
{
    narrate_counters(node);
    check_fault(node);
    sheaf_stack_free(node->stack);
    node->stack = NULL;
    if (node->objects || node->bytes)
        world_fail(node->world, "%c leaked %zd objects, %zd bytes", node->name,
                   (ptrdiff_t)node->objects, (ptrdiff_t)node->bytes);
}

struct sheaf_stats node_stats(const struct node *node)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    sheaf_stack_stats(node->stack, &stats);
    return stats;
}

uint64_t node_counter(const struct node *node, const char *name)
{
    uint64_t value = 0;
    const char *found = NULL;
    for (size_t i = 0; (found = sheaf_stack_counter(node->stack, i, &value)) != NULL; i++) {
        if (strcmp(found, name) == 0)
            return value;
    }
    world_fail(node->world, "there is no counter called %s", name);
    return 0;
}
