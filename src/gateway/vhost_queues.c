/*
 * Gives a guest on a vhost link a stack for each pair of queues, for as long as its frontend stays.
 * That frontend's requests change all of those stacks, so the gateway's own loop carries them out.
 */
#include <errno.h>

#include "api/stack.h"
#include "config/link_open.h"
#include "gateway/guest.h"
#include "gateway/ports/port_table.h"

/* The first stack of a vhost link outlasts its frontends, so its share of the memory changes. */
static void set_queue_count(struct guest *first, unsigned count)
{
    struct gateway *gateway = first->gateway;
    memory_set_limit(stack_memory(first->stack), gateway->memory_per_guest / count);
    first->queue_count = (uint8_t)count;
    gateway->has_queues = count > 1; /* it matters only where there is one guest */
}

static int add_queues(struct guest *first, unsigned count, struct sheaf_error *error)
{
    set_queue_count(first, count);
    int result = queues_start(first);
    for (struct guest *last = first; !result && last->queue_number + 1U < count;) {
        struct sheaf_link *link;
        last = guest_append_queue(last, error);
        result = last ? link_open_vhost_queue(last->stack, first->link, &link) : -ENOMEM;
        if (!result) {
            link_number(link, last->queue_number + 1U);
            result = guest_start(last, link, error);
        }
    }
    link_number(first->link, 1);
    return result < 0 ? error_out_of_resources(error, result, "add a stack") : 0;
}

static void drop_queues(struct guest *first)
{
    set_queue_count(first, 1);
    ports_follow_guest(first->gateway->ports, first->number);
    guest_free_further_queues(first);
    queues_free(first);
    stack_link_set_name(first->link, first->label);
}

static void resize(struct vhost_sharing *sharing, unsigned pairs)
{
    struct guest *first = CONTAINER_OF(sharing, struct guest, sharing);
    const unsigned count = MIN(pairs, queues_worth_having(first->gateway));
    struct sheaf_error error = {0};
    if (count == first->queue_count || (count > 1 && add_queues(first, count, &error) == 0))
        return;
    drop_queues(first);
    if (count > 1)
        gateway_report(first->gateway, "the queues of link %s share one stack: %s", first->label,
                       error.text);
}

static void control(struct deferred_work *work)
{
    vhost_link_control(stack_link(CONTAINER_OF(work, struct guest, vhost_control)->link));
}

static void request_control(struct vhost_sharing *sharing)
{
    struct guest *first = CONTAINER_OF(sharing, struct guest, sharing);
    gateway_defer(first->gateway, &first->vhost_control);
}

void vhost_queues_allow(struct guest *first)
{
    first->sharing = (struct vhost_sharing){request_control, resize};
    first->vhost_control.run = control;
    vhost_link_share(stack_link(first->link), &first->sharing);
}
