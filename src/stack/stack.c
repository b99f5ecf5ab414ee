/* Creates and frees a stack, reports its statistics and lists its connections. */
#include "stack/internal.h"

#include <errno.h>

#include "forward/forwarder.h"

#define MEMORY_LIMIT_MIN MIB
#define MEMORY_LIMIT_DEFAULT (256 * MIB)
#define BUCKETS_AT_ONCE 4096 /* until the table is trimmed, most of them may be empty */

const char *sheaf_version(void)
{
    return SHEAF_VERSION;
}

static void destroy(struct sheaf_stack *stack)
{
    const struct allocator allocator = stack->runtime.memory.allocator;
    tcp_free(stack->tcp);
    udp_destroy(&stack->udp);
    packet_forwarder_free(stack->forwarder);
    net_free(stack->net);
    stack_free_buffers(stack);
    completion_queue_destroy(&stack->cq);
    pool_destroy(&stack->pool);
    allocator.release(allocator.context, stack, sizeof *stack);
}

static struct sheaf_stack *create(const struct sheaf_stack_options *options)
{
    const struct allocator allocator = {options->allocate, options->release, options->context};
    struct sheaf_stack *stack = allocator.allocate(allocator.context, sizeof *stack);
    if (!stack)
        return NULL;
    memset(stack, 0, sizeof *stack);
    stack->clock = options->clock;
    stack->clock_context = options->context;
    stack->self_check = (options->flags & SHEAF_STACK_SELF_CHECK) != 0;
    list_init(&stack->links);
    list_init(&stack->active_links);
    list_init(&stack->idle_links);
    runtime_init(&stack->runtime, &allocator,
                 options->memory_limit ? options->memory_limit : MEMORY_LIMIT_DEFAULT,
                 !stack->self_check, options->entropy, options->clock(options->context));
    memory_charge(&stack->runtime.memory, sizeof *stack);
    pool_init(&stack->pool, &stack->runtime);
    completion_queue_init(&stack->cq, &stack->pool);
    stack->cq.reads_are_scratch = (options->flags & SHEAF_STACK_SCRATCH_READS) != 0;
    stack->net = net_new(&stack->pool);
    if (stack->net && udp_init(&stack->udp, &stack->cq, stack->net) == 0)
        stack->tcp = tcp_new(&stack->cq, stack->net);
    if (stack->tcp)
        return stack;
    destroy(stack);
    return NULL;
}

int sheaf_stack_new(const struct sheaf_stack_options *options, struct sheaf_stack **stack)
{
    struct sheaf_stack_options own;
    const int error =
        versioned_read(&own, sizeof own, SIZE_THROUGH(struct sheaf_stack_options, flags), options);
    if (error)
        return error;
    if (own.flags &
        ~(uint64_t)(SHEAF_STACK_SELF_CHECK | SHEAF_STACK_NO_WIRING | SHEAF_STACK_SCRATCH_READS))
        return -E2BIG;
    if (!own.clock || !own.allocate || !own.release ||
        (own.memory_limit && own.memory_limit < MEMORY_LIMIT_MIN))
        return -EINVAL;
    *stack = create(&own);
    return *stack ? 0 : -ENOMEM;
}

static void run_all_handlers(struct sheaf_stack *stack)
{
    stack->in_poll = true;
    while (completion_queue_has_work(&stack->cq))
        completion_queue_run(&stack->cq);
    stack->in_poll = false;
}

/* Handlers run while every link still exists, and again for the writes that each one held. */
void sheaf_stack_free(struct sheaf_stack *stack)
{
    if (!stack)
        return;
    stack->free_pending = true;
    if (stack->in_poll)
        return;
    struct stack_owner *owner = stack->owner;
    stack_begin_poll(stack);
    udp_stop(&stack->udp);
    tcp_stop(stack->tcp);
    run_all_handlers(stack);
    struct list_node *node = NULL;
    while ((node = list_first(&stack->links))) {
        sheaf_link_close(CONTAINER_OF(node, struct sheaf_link, node));
        run_all_handlers(stack);
    }
    destroy(stack);
    if (owner)
        owner->freed(owner);
}

void stack_free_deferred(struct sheaf_stack *stack)
{
    if (stack->links_closing) {
        stack->links_closing = false;
        LIST_EACH (node, &stack->links) {
            struct sheaf_link *link = CONTAINER_OF(node, struct sheaf_link, node);
            if (link->is_closing)
                sheaf_link_close(link);
        }
    }
    if (stack->free_pending)
        sheaf_stack_free(stack);
}

const char *sheaf_stack_fault(const struct sheaf_stack *stack)
{
    return stack->fault;
}

int sheaf_stack_stats(const struct sheaf_stack *stack, struct sheaf_stats *stats)
{
    const struct counters *counters = &stack->runtime.counters;
    const struct sheaf_stats own = {
        .bytes_sent = counters->events[EVENT_BYTES_SENT],
        .bytes_received = counters->events[EVENT_BYTES_RECEIVED],
        .bytes_copied = counters_total_copied(counters),
        .bytes_placed = counters->copied[COPY_PLACE] + counters->events[EVENT_BYTES_LANDED],
        .frames_sent = counters->events[EVENT_FRAMES_SENT],
        .frames_received = counters->events[EVENT_FRAMES_RECEIVED],
        .frames_dropped = counters_total_dropped(counters),
        .memory_used = stack->runtime.memory.used,
    };
    return versioned_write(stats, SIZE_THROUGH(struct sheaf_stats, memory_used), &own, sizeof own);
}

const char *sheaf_stack_counter(const struct sheaf_stack *stack, size_t index, uint64_t *value)
{
    return counters_read(&stack->runtime.counters, index, value);
}

void stack_set_owner(struct sheaf_stack *stack, struct stack_owner *owner)
{
    stack->owner = owner;
}

struct stack_owner *stack_owner(const struct sheaf_stack *stack)
{
    return stack->owner;
}

struct pool *stack_pool(struct sheaf_stack *stack)
{
    return &stack->pool;
}

struct memory *stack_memory(struct sheaf_stack *stack)
{
    return &stack->runtime.memory;
}

size_t stack_connection_count(const struct sheaf_stack *stack)
{
    return tcp_connections(stack->tcp)->count;
}

size_t stack_list_connections(const struct sheaf_stack *stack, uint32_t *cursor,
                              const struct sheaf_socket **sockets, size_t room)
{
    const struct table *table = tcp_connections(stack->tcp);
    size_t count = 0;
    for (unsigned visited = 0; visited < BUCKETS_AT_ONCE; visited++) {
        const size_t earlier = count;
        const struct table_node *node = table->buckets[*cursor & table->mask];
        for (; node && count < room; node = node->next) {
            if (!table_has_passed(*cursor, node))
                sockets[count++] = CONTAINER_OF(node, struct sheaf_socket, entry);
        }
        if (node && earlier > 0)
            return earlier;
        *cursor = table_next_bucket(table, *cursor);
        if (*cursor == 0)
            break;
    }
    return count;
}
