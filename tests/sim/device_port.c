/* Implements a port whose driver is like TAP's: it must place a frame before it has seen it. */
#include <stdlib.h>

#include "api/links.h"
#include "api/stack.h"
#include "link/link.h"
#include "sim/port.h"
#include "support/fake_device.h"

#define SEGMENTS_MAX 128

struct device {
    struct port port;
    struct link_device link_device;
    struct link_queue link;
    struct direct_rx direct_rx;
    bool resumed;
};

static struct device *device_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct device, link);
}

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct port *port = &device_of(link)->port;
    while (queue->head && port_is_ready(port)) {
        struct packet *packet = packet_queue_pop(queue);
        uint8_t *bytes = must_have(malloc(packet->chain.length));
        chain_peek(&packet->chain, 0, bytes, packet->chain.length);
        port_send_packet(port, packet, &(struct sheaf_span){bytes, packet->chain.length}, 1);
        free(bytes);
        packet_free(link->pool, packet);
    }
}

static unsigned poll_device(struct link_queue *link, unsigned budget)
{
    struct device *device = device_of(link);
    struct list *inbox = &device->port.inbox;
    unsigned done = 0;
    device->resumed = false;
    for (; done < budget && !list_is_empty(inbox); done++) {
        struct frame *frame = CONTAINER_OF(list_pop(inbox), struct frame, entry);
        struct packet *packet = fake_device_read(&device->direct_rx, frame->bytes, frame->length);
        if (packet)
            port_copy_offloads(frame, packet);
        free(frame);
        if (packet)
            link_deliver(link, packet);
    }
    link->has_more = !list_is_empty(inbox);
    /* The receive buffers would count as memory that closed connections never gave back. */
    if (done && !link->has_more)
        direct_rx_destroy(&device->direct_rx);
    return done;
}

static bool prepare_sleep(struct link_queue *link)
{
    const struct device *device = device_of(link);
    return !device->resumed && list_is_empty(&device->port.inbox);
}

static void destroy(struct link_queue *link)
{
    direct_rx_destroy(&device_of(link)->direct_rx);
}

static void serve(struct port *port)
{
    (void)port;
}

static void resume(struct port *port)
{
    CONTAINER_OF(port, struct device, port)->resumed = true;
}

static void set_up(struct port *port, bool up)
{
    struct link_queue *link = &CONTAINER_OF(port, struct device, port)->link;
    const struct link_capabilities caps = {
        .mtu = port->plan.mtu,
        .offloads = port_offloads(port),
        .dma = {.segments = SEGMENTS_MAX, .segment_size = LINK_FRAME_MAX, .total = LINK_FRAME_MAX},
    };
    stack_update_time(port->node->stack);
    resume(port);
    if (up)
        link_set_up(link->device, &caps);
    else
        link_set_down(link->device, "the device restarts");
}

static void attach(struct port *port)
{
    static const struct link_driver driver = {.transmit = transmit,
                                              .poll = poll_device,
                                              .prepare_sleep = prepare_sleep,
                                              .destroy = destroy};
    struct device *device = CONTAINER_OF(port, struct device, port);
    port_init_link(port, &device->link, &device->link_device, &driver);
    direct_rx_init(&device->direct_rx, &device->link);
    if (stack_attach(port->node->stack, &device->link, &port->link) == 0)
        set_up(port, true);
}

struct port *device_port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6])
{
    static const struct port_kind kind = {serve, attach, resume, set_up};
    struct port *port = port_new(node, plan, mac, sizeof(struct device));
    port->kind = &kind;
    node->has_device = true;
    return port;
}
