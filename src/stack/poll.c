/* Polls a stack: receives frames, runs handlers between them, fires timers, and sends. */
#include "stack/internal.h"

#include <errno.h>

#include "forward/forwarder.h"

/* This is under half a ring of large frames, so a sender gets an ACK before it runs dry. */
#define FLUSH_AFTER_BYTES (384 * KIB)

#define POLL_BUDGET 64
#define FEW_LINKS 8
#define IDLE_AFTER_POLLS 64
#define IDLE_LINKS_PER_POLL 4

static struct link_queue *link_at(const struct list_node *node)
{
    return CONTAINER_OF(node, struct sheaf_link, node)->link;
}

static struct link_queue *link_of(struct list_node *poll_node)
{
    return CONTAINER_OF(poll_node, struct link_queue, poll_node);
}

void stack_update_time(struct sheaf_stack *stack)
{
    const uint64_t now = stack->clock(stack->clock_context);
    stack->runtime.now = MAX(stack->runtime.now, now);
}

/* Each round lets one more waiting sender use every link that has room. */
static void flush(struct sheaf_stack *stack)
{
    stack->bytes_since_flush = 0;
    do {
        if (tcp_has_output(stack->tcp)) {
            stack_update_time(stack);
            tcp_flush(stack->tcp);
        }
        LIST_EACH (node, &stack->active_links)
            link_flush(link_of(node));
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
    runtime_schedule_trim(&stack->runtime);
    audit(stack);
}

void stack_receive(void *upper, struct packet *packet)
{
    struct sheaf_link *attached = upper;
    struct sheaf_stack *stack = attached->stack;
    const struct link_queue *link = attached->link;
    if (stack->links_changed)
        stack_report_link_changes(stack);
    /* On loopback the sender is this stack, and a whole round's work is cheaper done together. */
    if (!link->device->is_loopback)
        stack->bytes_since_flush += packet->chain.length;
    if (attached->port)
        switch_port_input(attached->port, packet);
    else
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
    link->stack->links_closing = true;
}

void stack_release_output(struct sheaf_stack *stack)
{
    stack->holds_output = false;
    stack_flush(stack);
}

void stack_stop_receiving(struct sheaf_stack *stack)
{
    LIST_EACH (node, &stack->links)
        link_at(node)->stop_polling = true;
}

static bool are_links_drained(const struct sheaf_stack *stack)
{
    LIST_EACH (node, &stack->links) {
        if (link_at(node)->has_more)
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

static unsigned poll_active(struct sheaf_stack *stack)
{
    unsigned total = 0;
    LIST_EACH (poll_node, &stack->active_links) {
        struct link_queue *link = link_of(poll_node);
        struct sheaf_link *attached = link->upper;
        const unsigned work = link_poll(link, POLL_BUDGET);
        total += work;
        if (link->stop_polling && work) {
            /* It goes last next time, so that a link that stops every poll starves no other. */
            list_remove(poll_node);
            list_append(&stack->active_links, poll_node);
            attached->idle_polls = 0;
            stack->stopped_early = true;
            break;
        }
        attached->idle_polls = work ? 0 : attached->idle_polls + 1;
        if (attached->idle_polls >= IDLE_AFTER_POLLS && stack->link_count > FEW_LINKS &&
            may_become_idle(link)) {
            attached->idle_polls = 0;
            list_remove(poll_node);
            list_append(&stack->idle_links, poll_node);
            link->active_list = &stack->active_links;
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
    LIST_EACH (node, &stack->links) {
        const struct link_queue *link = link_at(node);
        if (link->has_more || (!list_is_empty(&link->waiters) && link_has_room(link)))
            return stack->runtime.now;
    }
    return stack->runtime.timers.next;
}

bool sheaf_stack_lingering(const struct sheaf_stack *stack)
{
    LIST_EACH (node, &stack->links) {
        if (link_is_sending(link_at(node)))
            return true;
    }
    return net_awaits_neighbours(stack->net) || tcp_is_lingering(stack->tcp) ||
           !list_is_empty(&stack->cq.completions);
}

bool stack_prepare_sleep(struct sheaf_stack *stack)
{
    bool may_sleep = true;
    LIST_EACH (node, &stack->links)
        may_sleep = link_prepare_sleep(link_at(node)) && may_sleep;
    return may_sleep;
}

bool stack_wants_busy_poll(const struct sheaf_stack *stack)
{
    LIST_EACH (node, &stack->links) {
        if (link_at(node)->device->up && link_at(node)->device->worth_spinning)
            return true;
    }
    return false;
}
