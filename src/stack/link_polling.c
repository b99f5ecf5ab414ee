/*
 * Chooses which links a poll visits. In a stack with many links, one that has long had no work
 * moves to the idle list. While other links have work, only a few idle ones are polled,
 * round-robin, so the cost of a poll does not grow with the number of idle links.
 */
#include "stack/internal.h"

#define POLL_BUDGET 64
#define FEW_LINKS 8
#define IDLE_AFTER_POLLS 64
#define IDLE_LINKS_PER_POLL 4

static struct link_queue *link_of(struct list_node *poll_node)
{
    return CONTAINER_OF(poll_node, struct link_queue, poll_node);
}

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
unsigned stack_poll_links(struct sheaf_stack *stack)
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
