/* Implements a port with the public API alone, as a link from sheaf_link_new(). */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sim/port.h"

#define BATCH 32

static int transmit(void *context, const struct sheaf_frame *frame)
{
    struct port *port = context;
    if (!port_is_ready(port))
        return -EAGAIN;
    port_send(port, frame_gather(frame));
    return 0;
}

/* Now and then a frame comes in two spans, cut anywhere. */
static struct sheaf_frame lend(struct world *world, const struct frame *frame,
                               struct sheaf_span spans[2])
{
    size_t first = frame->length;
    if (first > 1 && world_chance(world, 10 * PERCENT))
        first = world_scale(world, 1, first - 1);
    spans[0] = (struct sheaf_span){frame->bytes, first};
    spans[1] = (struct sheaf_span){frame->bytes + first, frame->length - first};
    struct sheaf_frame lent = frame->offload;
    lent.spans = spans;
    lent.span_count = first < frame->length ? 2 : 1;
    return lent;
}

/* Returns whether more may be waiting. */
static bool input_batch(struct port *port)
{
    struct frame *frames[BATCH];
    struct sheaf_span spans[BATCH][2];
    struct sheaf_frame lent[BATCH];
    size_t count = 0;
    LIST_EACH (entry, &port->inbox) {
        list_remove(entry);
        frames[count] = CONTAINER_OF(entry, struct frame, entry);
        lent[count] = lend(port->world, frames[count], spans[count]);
        if (++count == BATCH)
            break;
    }
    if (!count)
        return false;
    const int taken = sheaf_link_input(port->link, lent, count);
    if (taken != (int)count)
        world_fail(port->world, "%c took %d of %zu frames", port->node->name, taken, count);
    for (size_t i = 0; i < count; i++) {
        explicit_bzero(frames[i]->bytes, frames[i]->length);
        free(frames[i]);
    }
    return count == BATCH;
}

static void serve(struct port *port)
{
    while (input_batch(port))
        continue;
}

static void resume(struct port *port)
{
    sheaf_link_resume(port->link);
}

static void set_up(struct port *port, bool up)
{
    sheaf_link_set_carrier(port->link, up);
}

static void attach(struct port *port)
{
    const struct port_plan *plan = &port->plan;
    struct sheaf_link_options options = {
        .size = sizeof options,
        .transmit = transmit,
        .context = port,
        .flags = (plan->bare_ip ? SHEAF_LINK_BARE_IP : 0) |
                 (plan->checksum ? SHEAF_LINK_CHECKSUM : 0) |
                 (plan->segmentation ? SHEAF_LINK_SEGMENTATION : 0),
        .mtu = plan->mtu,
    };
    memcpy(options.mac, port->mac, sizeof port->mac);
    sheaf_link_new(port->node->stack, &options, &port->link);
}

struct port *plain_port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6])
{
    static const struct port_kind kind = {serve, attach, resume, set_up};
    struct port *port = port_new(node, plan, mac, sizeof *port);
    port->kind = &kind;
    return port;
}
