/* Implements the workers of api/switch.h: it lends them ports, polls those, and takes them back. */
#include "api/switch.h"

#include <errno.h>

#include "forward/port_groups.h"
#include "forward/router.h"
#include "link/burst.h"
#include "stack/internal.h"

/* A port's turn ends after this much, so that what it sent is flushed while it is in the cache. */
#define TURN_BYTES (384 * KIB)

struct switch_worker {
    struct sheaf_stack *stack;
    struct list links;                        /* that it has been lent */
    const struct link_upcalls *stack_upcalls; /* which they get back */
    size_t used_at_start;                     /* of its memory */
    size_t turn_bytes;
    struct pool pool;
    struct runtime runtime;
    struct datapath datapath;
    struct next_hop_cache next_hops;
};

static struct link_queue *lent_link(struct list_node *poll_node)
{
    return CONTAINER_OF(poll_node, struct link_queue, poll_node);
}

/* ---- Memory. All of it comes from the stack's allocator, so any account may release it. ---- */

/* The worker continues the stack's account, with its share of what is left. */
static void open_account(struct switch_worker *worker, size_t shares)
{
    const struct memory *whole = &worker->stack->runtime.memory;
    worker->used_at_start = worker->runtime.memory.used = whole->used;
    worker->runtime.memory.limit = whole->used + (whole->limit - whole->used) / shares;
}

static void close_account(struct switch_worker *worker)
{
    struct memory *whole = &worker->stack->runtime.memory;
    struct memory *own = &worker->runtime.memory;
    whole->used += own->used - worker->used_at_start;
    if (own->released > 0)
        memory_ask_for_trim(whole);
    own->released = 0;
}

struct switch_worker *switch_worker_new(struct sheaf_stack *stack,
                                        const struct allocator *allocator)
{
    struct runtime *runtime = &stack->runtime;
    struct switch_worker *worker = memory_allocate(&runtime->memory, sizeof *worker);
    if (!worker)
        return NULL;
    const uint8_t no_entropy[RUNTIME_ENTROPY_SIZE] = {0}; /* forwarding needs none */
    worker->stack = stack;
    list_init(&worker->links);
    runtime_init(&worker->runtime, allocator, 0, runtime->memory.caching, no_entropy, runtime->now);
    pool_init(&worker->pool, &worker->runtime);
    worker->datapath.next_hops = &worker->next_hops;
    worker->datapath.is_worker = true;
    worker->next_hops.worker_pool = &worker->pool;
    list_append(&stack->forwarder->datapaths, &worker->datapath.node);
    return worker;
}

void switch_worker_free(struct switch_worker *worker)
{
    open_account(worker, 1);
    pool_destroy(&worker->pool);
    close_account(worker);
    list_remove(&worker->datapath.node);
    memory_release(&worker->stack->runtime.memory, worker, sizeof *worker);
}

/* ---- Polling ---- */

static void receive(void *upper, struct packet *packet)
{
    const struct sheaf_link *attached = upper;
    struct switch_worker *worker =
        CONTAINER_OF(attached->port->datapath, struct switch_worker, datapath);
    worker->turn_bytes += packet->chain.length;
    switch_port_input(attached->port, packet);
    if (worker->turn_bytes >= TURN_BYTES || worker->datapath.exceptions.head)
        attached->link->stop_polling = true;
}

static void flush_links(struct switch_worker *worker)
{
    LIST_EACH (node, &worker->links)
        link_flush(lent_link(node));
}

int switch_worker_poll(struct switch_worker *worker, uint64_t now)
{
    unsigned work = 0;
    worker->runtime.now = MAX(worker->runtime.now, now);
    LIST_EACH (node, &worker->links) {
        worker->turn_bytes = 0;
        work += link_poll(lent_link(node), BURST_FRAMES);
        datapath_flush(&worker->datapath);
        if (worker->datapath.exceptions.head)
            break;
        if (lent_link(node)->stop_polling)
            flush_links(worker);
    }
    flush_links(worker);
    return worker->datapath.exceptions.head ? -EAGAIN : work > 0;
}

/* ---- Lending ---- */

unsigned stack_group_ports(struct sheaf_stack *stack)
{
    return port_groups_find(stack->forwarder);
}

void stack_assign_ports(struct sheaf_stack *stack, unsigned worker_count)
{
    port_groups_assign(stack->forwarder, worker_count);
}

static void lend(struct switch_worker *worker, struct switch_port *port)
{
    static const struct link_upcalls upcalls = {.receive = receive};
    struct link_queue *link = port->link;
    if (!link_lend(link, &worker->pool))
        return;
    link_wake(link);
    list_remove(&link->poll_node);
    list_append(&worker->links, &link->poll_node);
    worker->stack_upcalls = link->upcalls;
    link->upcalls = &upcalls;
    port->datapath = &worker->datapath;
}

bool stack_lend_ports(struct sheaf_stack *stack, struct switch_worker *const *workers, size_t count)
{
    struct packet_forwarder *forwarder = stack->forwarder;
    if (stack->links_changed)
        return false;
    if (forwarder->router)
        router_refresh(forwarder->router);
    LIST_EACH (node, &forwarder->ports) {
        struct switch_port *port = switch_port_of(node);
        if (port->group.thread > 0 && port->group.thread <= count)
            lend(workers[port->group.thread - 1], port);
    }
    for (size_t i = 0; i < count; i++) {
        open_account(workers[i], count);
        workers[i]->runtime.now = stack->runtime.now;
        next_hop_cache_start_epoch(&workers[i]->next_hops, stack->net);
    }
    return true;
}

static void take_back(struct switch_worker *worker)
{
    struct sheaf_stack *stack = worker->stack;
    struct counters *counters = &worker->runtime.counters;
    for (struct list_node *node; (node = list_pop(&worker->links));) {
        struct link_queue *link = lent_link(node);
        link_take_back(link, &stack->pool);
        link->upcalls = worker->stack_upcalls;
        link->switch_port->datapath = &stack->forwarder->datapath;
        list_append(&stack->active_links, node);
    }
    counters->events[EVENT_FRAMES_PARALLEL] = counters->events[EVENT_FRAMES_SENT];
    counters_add(&stack->runtime.counters, counters);
    *counters = (struct counters){0};
    close_account(worker);
    timer_wheel_move(&worker->runtime.timers, &stack->runtime.timers);
}

void stack_take_back_ports(struct sheaf_stack *stack, struct switch_worker *const *workers,
                           size_t count)
{
    for (size_t i = 0; i < count; i++)
        take_back(workers[i]);
    stack_hold_output(stack);
    for (size_t i = 0; i < count; i++) {
        struct datapath *datapath = &workers[i]->datapath;
        for (struct packet *packet; (packet = packet_queue_pop(&datapath->exceptions));) {
            chain_change_pool(&packet->chain, &stack->pool);
            switch_port_input(datapath->pending_port, packet);
        }
    }
    datapath_flush(&stack->forwarder->datapath);
    stack_release_output(stack);
}

uint64_t stack_switch_load(const struct sheaf_stack *stack)
{
    const uint64_t *events = stack->runtime.counters.events;
    return switch_load((struct link_traffic){.frames = events[EVENT_FRAMES_SENT],
                                             .bytes = events[EVENT_FRAME_BYTES_SENT]});
}
