/*
 * Which links a step polls. Among many links, one that has long had nothing to do rests. While
 * others have work, those that rest take turns, so a step's cost does not grow with idle links.
 */
#include "stack/internal.h"

#define POLL_BUDGET 64
#define FEW_LINKS 8
#define IDLE_POLLS_TO_REST 64
#define RESTING_TURNS 4

static struct link_queue *link_of(struct list_node *poll_node)
{
    return CONTAINER_OF(poll_node, struct link_queue, poll_node);
}

static bool may_rest(const struct link_queue *link)
{
    return !link->backlog.head && !link->impairment && !link->has_more &&
           !link->has_unpublished_burst && list_is_empty(&link->waiters);
}

static unsigned poll_awake(struct sheaf_stack *stack)
{
    unsigned total = 0;
    LIST_EACH (poll_node, &stack->awake_links) {
        struct link_queue *link = link_of(poll_node);
        struct sheaf_link *attached = link->upper;
        const unsigned work = link_poll(link, POLL_BUDGET);
        total += work;
        if (link->stop_polling && work) {
            /* It goes last next time, so that a link which is cut in every poll starves no other.
             */
            list_remove(poll_node);
            list_append(&stack->awake_links, poll_node);
            attached->idle_polls = 0;
            stack->was_cut = true;
            break;
        }
        attached->idle_polls = work ? 0 : attached->idle_polls + 1;
        if (attached->idle_polls >= IDLE_POLLS_TO_REST && stack->link_count > FEW_LINKS &&
            may_rest(link)) {
            attached->idle_polls = 0;
            list_remove(poll_node);
            list_append(&stack->resting_links, poll_node);
            link->active_list = &stack->awake_links;
        }
    }
    return total;
}

static unsigned poll_resting(struct sheaf_stack *stack, size_t turns)
{
    unsigned total = 0;
    for (struct list_node *poll_node; turns > 0 && (poll_node = list_pop(&stack->resting_links));
         turns--) {
        list_append(&stack->resting_links, poll_node);
        const unsigned work = link_poll(link_of(poll_node), POLL_BUDGET);
        if (work > 0)
            link_wake(link_of(poll_node));
        total += work;
        stack->was_cut = work && link_of(poll_node)->stop_polling;
        if (stack->was_cut)
            break;
    }
    return total;
}

/* A step that finds no work has polled every link, so the loop may sleep after it. */
unsigned stack_poll_links(struct sheaf_stack *stack)
{
    const size_t few = MIN(RESTING_TURNS, stack->link_count);
    const bool resting_were_left_out = stack->was_cut;
    stack->was_cut = false;
    unsigned total = resting_were_left_out ? poll_resting(stack, few) : 0;
    if (!stack->was_cut)
        total += poll_awake(stack);
    if (!stack->was_cut)
        total += poll_resting(stack, total > 0 ? few : stack->link_count);
    return total;
}
