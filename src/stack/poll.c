/* Polls a stack: receives frames, runs handlers between them, fires timers, and sends. */
#include "stack/internal.h"

#include <errno.h>

#include "forward/forwarder.h"
#include "link/burst.h"
#include "link/multipoint.h"

/* This is under half a ring of large frames, so a sender gets an ACK before it runs dry. */
#define FLUSH_AFTER_BYTES (384 * KIB)

#define POLL_BUDGET 64
#define FEW_LINKS 8
#define IDLE_AFTER_POLLS 64
#define IDLE_LINKS_PER_POLL 4
#define PORT_SLEEPS_AFTER MILLISECOND

static struct link_queue *link_at(const struct list_node *node)
{
    return CONTAINER_OF(node, struct sheaf_link, node)->link;
}

static struct link_queue *link_of(struct list_node *poll_node)
{
    return CONTAINER_OF(poll_node, struct link_queue, poll_node);
}

/* Returns the next link that is active or idle, starting at NULL. Sleeping ports are left out. */
static struct link_queue *next_polled(const struct sheaf_stack *stack,
                                      const struct link_queue *link)
{
    struct list_node *node = link ? link->poll_node.next : stack->active_links.ends.next;
    if (node == &stack->active_links.ends)
        node = stack->idle_links.ends.next;
    return node == &stack->idle_links.ends ? NULL : link_of(node);
}

void stack_update_time(struct sheaf_stack *stack)
{
    const uint64_t now = stack->clock(stack->clock_context);
    stack->runtime.now = MAX(stack->runtime.now, now);
}

static void hold_wake_up(struct sheaf_stack *stack, struct link_queue *link)
{
    link->holds_wake_up = stack->holds_wake_ups = true;
}

static void release_wake_ups(struct sheaf_stack *stack)
{
    if (!stack->holds_wake_ups)
        return;
    stack->holds_wake_ups = false;
    LIST_EACH (node, &stack->active_links)
        link_release_wake_up(link_of(node));
}

static void update_time(struct runtime *runtime)
{
    stack_update_time(CONTAINER_OF(runtime, struct sheaf_stack, runtime));
}

/* Each round lets one more waiting sender use every link that has room. */
static void flush(struct sheaf_stack *stack)
{
    stack->bytes_since_flush = 0;
    do {
        if (tcp_has_output(stack->tcp)) {
            if (!tcp_send_lone_message(stack->tcp, update_time))
                stack_update_time(stack);
            tcp_flush(stack->tcp);
        }
        LIST_EACH (node, &stack->active_links) {
            if (!list_is_empty(&link_of(node)->waiters))
                hold_wake_up(stack, link_of(node));
            link_flush(link_of(node));
        }
    } while (tcp_has_output(stack->tcp));
}

static void audit(struct sheaf_stack *stack)
{
    if (!stack->self_check || stack->fault)
        return;
    stack->fault = tcp_audit(stack->tcp);
    if (!stack->fault)
        stack->fault = udp_audit(&stack->udp);
    LIST_EACH (node, &stack->links) {
        if (!stack->fault)
            stack->fault = packet_queue_audit(&link_at(node)->backlog);
    }
}

void stack_flush(struct sheaf_stack *stack)
{
    if (stack->holds_output)
        return;
    flush(stack);
    release_wake_ups(stack);
    runtime_schedule_trim(&stack->runtime);
    audit(stack);
}

void stack_receive(void *upper, struct packet *packet)
{
    struct sheaf_link *attached = upper;
    struct sheaf_stack *stack = attached->stack;
    struct link_queue *link = attached->link;
    if (stack->links_changed)
        stack_report_link_changes(stack);
    /* On loopback the sender is this stack, and a whole round's work is cheaper done together. */
    if (!link->device->is_loopback)
        stack->bytes_since_flush += packet->chain.length;
    if (packet->chain.length >= DEFERRED_COPY_MIN && !link->active_list)
        hold_wake_up(stack, link);
    if (link->port)
        link->port->multipoint->receiving = link->port;
    if (attached->port)
        switch_port_input(attached->port, packet);
    else if (!tcp_early_input(stack->tcp, attached->interface, link, packet))
        interface_input(attached->interface, packet);
    if (completion_queue_has_work(&stack->cq))
        completion_queue_run(&stack->cq);
    if (rx_budget_must_copy_out(&link->rx_budget))
        completion_queue_finish_copies(&stack->cq);
    while (rx_budget_must_copy_out(&link->rx_budget) && completion_queue_copy_out(&stack->cq))
        continue;
    if (stack->bytes_since_flush >= FLUSH_AFTER_BYTES) {
        flush(stack);
        completion_queue_finish_copies(&stack->cq);
    }
}

void stack_hold_output(struct sheaf_stack *stack)
{
    stack->holds_output = true;
    stack_update_time(stack);
}

void stack_begin_poll(struct sheaf_stack *stack)
{
    stack_hold_output(stack);
    stack->in_poll = true;
}

void stack_close_link_later(struct sheaf_link *link)
{
    flush(link->stack);
    link->handler = NULL;
    link->is_closing = true;
    link->link->stop_polling = true;
    for (struct sheaf_link *port = NULL; (port = stack_next_port(link, port));)
        port->link->is_held = port->link->stop_polling = true;
    link->stack->links_closing = true;
}

void stack_release_output(struct sheaf_stack *stack)
{
    stack->holds_output = false;
    stack_flush(stack);
}

void stack_stop_receiving(struct sheaf_stack *stack)
{
    for (struct link_queue *link = NULL; (link = next_polled(stack, link));)
        link->stop_polling = true;
}

bool stack_should_read_first(const struct sheaf_stack *stack)
{
    for (struct link_queue *link = NULL; (link = next_polled(stack, link));) {
        if (rx_budget_should_read_first(&link->rx_budget))
            return true;
    }
    return false;
}

static bool are_links_drained(const struct sheaf_stack *stack)
{
    for (struct link_queue *link = NULL; (link = next_polled(stack, link));) {
        if (link->has_more)
            return false;
    }
    return true;
}

unsigned stack_end_poll(struct sheaf_stack *stack)
{
    unsigned work = 0;
    if (stack->forwarder)
        packet_forwarder_flush(stack->forwarder);
    if (stack->links_changed) {
        stack_report_link_changes(stack);
        work++;
    }
    if (!list_is_empty(&stack->cq.pushed_reads))
        completion_queue_push_reads(&stack->cq, are_links_drained(stack));
    if (completion_queue_has_work(&stack->cq))
        work += completion_queue_run(&stack->cq);
    flush(stack);
    completion_queue_finish_copies(&stack->cq);
    release_wake_ups(stack);
    runtime_schedule_trim(&stack->runtime);
    audit(stack);
    stack->holds_output = false;
    stack->in_poll = false;
    return work;
}

/*
 * In a stack with many links, one that has long had no work
 * moves to the idle list. While other links have work, only a few idle ones are polled,
 * round-robin, so the cost of a poll does not grow with the number of idle links.
 */
static bool may_become_idle(const struct link_queue *link)
{
    return !link->backlog.head && !link->impairment && !link->has_more &&
           !link->has_unpublished_burst && list_is_empty(&link->waiters);
}

/*
 * A port among many that has long had no work asks its peer for a wake-up, and is not polled at all
 * until link_wake(). Nor is the multipoint link itself, which has work only for its waiters.
 */
static bool try_to_sleep(const struct sheaf_link *attached)
{
    struct link_queue *link = attached->link;
    if (link->multipoint)
        return list_is_empty(&link->waiters) || !link->device->up;
    if (link->rx_budget.borrowed ||
        attached->stack->runtime.now - attached->worked_at < PORT_SLEEPS_AFTER)
        return false;
    const bool is_stuck = link->peer_paused && !link_has_room(link);
    return (is_stuck || (!link_is_sending(link) && list_is_empty(&link->waiters))) &&
           link_prepare_sleep(link);
}

/* Takes a link off the active list, until link_wake(). `to` is NULL if it is not to be polled. */
static void deactivate(struct sheaf_link *attached, struct list *to)
{
    link_release_wake_up(attached->link);
    list_remove(&attached->link->poll_node);
    if (to)
        list_append(to, &attached->link->poll_node);
    attached->link->active_list = &attached->stack->active_links;
}

static void rest_if_possible(struct sheaf_link *attached)
{
    const struct link_queue *link = attached->link;
    attached->idle_polls = 0;
    /* A ring's only client is polled as any link is, so sheaf_stack_poll() alone finds its frames.
     */
    if (link->multipoint || (link->port && link->port != link->port->multipoint->sole)) {
        if (try_to_sleep(attached))
            deactivate(attached, NULL);
    } else if (attached->stack->link_count > FEW_LINKS && may_become_idle(link)) {
        deactivate(attached, &attached->stack->idle_links);
    }
}

static unsigned poll_active(struct sheaf_stack *stack)
{
    unsigned total = 0;
    LIST_EACH (poll_node, &stack->active_links) {
        struct link_queue *link = link_of(poll_node);
        struct sheaf_link *attached = link->upper;
        if (link->is_held) {
            deactivate(attached, NULL);
            continue;
        }
        const unsigned work = link_poll(link, link->receive_burst ? BURST_FRAMES : POLL_BUDGET);
        total += work;
        if (work) {
            attached->idle_polls = 0;
            attached->worked_at = stack->runtime.now;
        } else if (++attached->idle_polls >= IDLE_AFTER_POLLS) {
            rest_if_possible(attached);
        }
        if (link->stop_polling && work) {
            /* It goes last next time, so that a link that stops every poll starves no other. */
            list_remove(poll_node);
            list_append(&stack->active_links, poll_node);
            stack->stopped_early = true;
            break;
        }
    }
    return total;
}

static unsigned poll_idle(struct sheaf_stack *stack, size_t count)
{
    unsigned total = 0;
    for (struct list_node *poll_node; count > 0 && (poll_node = list_pop(&stack->idle_links));
         count--) {
        list_append(&stack->idle_links, poll_node);
        const unsigned work = link_poll(link_of(poll_node), POLL_BUDGET);
        if (work > 0)
            link_wake(link_of(poll_node));
        total += work;
        stack->stopped_early = work && link_of(poll_node)->stop_polling;
        if (stack->stopped_early)
            break;
    }
    return total;
}

/* A poll that finds no work has visited every link, so the loop may sleep after it. */
static unsigned poll_links(struct sheaf_stack *stack)
{
    const size_t few = MIN(IDLE_LINKS_PER_POLL, stack->link_count);
    const bool skipped_idle_links = stack->stopped_early;
    stack->stopped_early = false;
    unsigned total = skipped_idle_links ? poll_idle(stack, few) : 0;
    if (!stack->stopped_early)
        total += poll_active(stack);
    if (!stack->stopped_early)
        total += poll_idle(stack, total > 0 ? few : stack->link_count);
    return total;
}

/* Links come before timers: after a long pause, the ACK that a timer waits for may be there. */
int sheaf_stack_poll(struct sheaf_stack *stack)
{
    if (stack->holds_output)
        return -EBUSY;
    stack_begin_poll(stack);
    const uint64_t began = stack->runtime.now;
    unsigned work = poll_links(stack);
    work += timer_wheel_run(&stack->runtime.timers, stack->runtime.now);
    work += stack_end_poll(stack);
    tcp_record_poll_time(stack->tcp, stack->runtime.now - began);
    stack_free_deferred(stack);
    return work > 0;
}

uint64_t sheaf_stack_deadline(const struct sheaf_stack *stack)
{
    if (stack->links_changed || completion_queue_has_work(&stack->cq) ||
        !list_is_empty(&stack->cq.pushed_reads))
        return stack->runtime.now;
    for (struct link_queue *link = NULL; (link = next_polled(stack, link));) {
        if (link->has_more || (!list_is_empty(&link->waiters) && link_has_room(link)))
            return stack->runtime.now;
    }
    return stack->runtime.timers.next;
}

bool sheaf_stack_lingering(const struct sheaf_stack *stack)
{
    LIST_EACH (node, &stack->links) {
        if (stack_link_is_sending(CONTAINER_OF(node, struct sheaf_link, node)))
            return true;
    }
    return net_awaits_neighbours(stack->net) || tcp_is_lingering(stack->tcp) ||
           !list_is_empty(&stack->cq.completions);
}

bool stack_prepare_sleep(struct sheaf_stack *stack)
{
    bool may_sleep = true;
    completion_queue_stop_idle_timers(&stack->cq);
    for (struct link_queue *link = NULL; (link = next_polled(stack, link));)
        may_sleep = link_prepare_sleep(link) && may_sleep;
    return may_sleep;
}

bool stack_is_quiet(const struct sheaf_stack *stack)
{
    /* With many links, only a poll looks at those that have long been idle. */
    if (!list_is_empty(&stack->idle_links))
        return false;
    LIST_EACH (node, &stack->active_links) {
        struct link_queue *link = link_of(node);
        const struct link_driver *driver = link->device->driver;
        if (link->device->worth_spinning && driver->poll &&
            !(driver->is_quiet && driver->is_quiet(link)))
            return false;
    }
    return true;
}

uint64_t stack_bytes_sent(const struct sheaf_stack *stack)
{
    return stack->runtime.counters.events[EVENT_BYTES_SENT];
}

bool stack_wants_busy_poll(const struct sheaf_stack *stack)
{
    LIST_EACH (node, &stack->links) {
        if (link_at(node)->device->up && link_at(node)->device->worth_spinning)
            return true;
    }
    return false;
}
