/* Lets the stacks on the queues of one device pass received frames to each other. */
#include "api/links.h"
#include "stack/internal.h"

void stack_link_set_steering(struct sheaf_link *link, struct link_steering *steering)
{
    link->link->steering = steering;
}

void stack_link_input(struct sheaf_link *link, struct packet_queue *frames)
{
    struct sheaf_stack *stack = link->stack;
    struct link_queue *queue = link->link;
    struct link_steering *steering = queue->steering;
    if (!queue->device->up)
        packet_queue_drop(queue->pool, frames, DROP_LINK_DOWN);
    stack_begin_poll(stack);
    link_begin_batch(queue);
    queue->steering = NULL;
    while (frames->head)
        link_deliver(queue, packet_queue_pop(frames));
    queue->steering = steering;
    link_end_batch(queue);
    stack_end_poll(stack);
    stack_free_deferred(stack);
}
