/*
 * Implements a port whose driver is like a shared ring: slots stay inside a page, the peer keeps
 * what was sent for a while, and the stack only borrows what arrives.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/links.h"
#include "api/stack.h"
#include "buf/region.h"
#include "link/link.h"
#include "sim/port.h"

#define SEGMENTS_MAX 18
/* The stack promises a millisecond, and its timers may round that up. */
#define LOAN_TIME_MAX (3 * MILLISECOND)

struct ring {
    struct port port;
    struct link_device device;
    struct link_queue link;
    size_t slots_sent;
    struct list held;            /* transmissions that the peer still reads */
    struct list answered;        /* those that the next poll frees */
    struct list borrowed_frames; /* oldest first */
    bool resumed;
};

struct transmission {
    struct alarm answer;
    struct list_node entry;
    struct ring *ring;
    struct packet *packet;
    size_t slots;
    uint16_t sum;
};

struct borrowed_frame {
    struct store store;
    struct list_node entry;
    struct ring *ring;
    struct frame *frame;
    uint64_t since;
};

static struct ring *ring_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct ring, link);
}

static void answer(struct alarm *alarm)
{
    struct transmission *sent = CONTAINER_OF(alarm, struct transmission, answer);
    list_remove(&sent->entry);
    list_append(&sent->ring->answered, &sent->entry);
}

static void send_mapped(struct ring *ring, struct packet *packet,
                        const struct dma_segment *segments, size_t count)
{
    struct port *port = &ring->port;
    struct sheaf_span spans[SEGMENTS_MAX];
    for (size_t i = 0; i < count; i++) {
        spans[i] = (struct sheaf_span){segments[i].data, segments[i].length};
        if ((uintptr_t)segments[i].data % SLOT_SIZE + segments[i].length > SLOT_SIZE)
            world_fail(port->world, "%c mapped a segment across a page", port->node->name);
    }
    port_send_packet(port, packet, spans, count);
    struct transmission *sent = must_have(malloc(sizeof *sent));
    *sent = (struct transmission){.ring = ring,
                                  .packet = packet,
                                  .slots = count,
                                  .sum = chain_checksum(ring->link.pool, &packet->chain, 0)};
    ring->slots_sent += count;
    list_append(&ring->held, &sent->entry);
    alarm_set(port->world, &sent->answer,
              world_scale(port->world, 1, port->plan.ring.hold_time + 1), answer);
}

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct ring *ring = ring_of(link);
    struct port *port = &ring->port;
    const struct dma_limits *limits = &link->device->caps.dma;
    while (queue->head && ring->slots_sent + limits->segments <= port->plan.ring.slots &&
           port_is_ready(port)) {
        struct packet *packet = packet_queue_pop(queue);
        struct dma_segment segments[SEGMENTS_MAX];
        const int count = dma_load(link->pool, limits, &packet->chain, link->region, segments);
        if (count >= 0) {
            send_mapped(ring, packet, segments, (size_t)count);
            continue;
        }
        if (count != -ENOMEM)
            world_fail(port->world, "%c sent a frame of %zu bytes that the ring cannot map",
                       port->node->name, packet->chain.length);
        world_disrupt(port->world, 0);
        packet_drop(link->pool, packet, DROP_NO_MEMORY);
    }
}

static unsigned free_transmissions(struct ring *ring, struct list *list)
{
    unsigned count = 0;
    LIST_EACH (entry, list) {
        struct transmission *sent = CONTAINER_OF(entry, struct transmission, entry);
        if (chain_checksum(ring->link.pool, &sent->packet->chain, 0) != sent->sum)
            world_fail(ring->port.world, "a frame changed while %c's link held it",
                       ring->port.node->name);
        alarm_clear(ring->port.world, &sent->answer);
        ring->slots_sent -= sent->slots;
        packet_free(ring->link.pool, sent->packet);
        free(sent);
        count++;
    }
    list_init(list);
    return count;
}

static size_t slots_of(const struct frame *frame)
{
    return (frame->length + SLOT_SIZE - 1) / SLOT_SIZE;
}

static void take_back(struct store *store)
{
    struct borrowed_frame *borrowed_frame = CONTAINER_OF(store, struct borrowed_frame, store);
    rx_budget_release(&borrowed_frame->ring->link.rx_budget, slots_of(borrowed_frame->frame));
    list_remove(&borrowed_frame->entry);
    explicit_bzero(borrowed_frame->frame->bytes, borrowed_frame->frame->length);
    free(borrowed_frame->frame);
    free(borrowed_frame);
}

static void lend(struct ring *ring, struct frame *frame)
{
    struct pool *pool = ring->link.pool;
    struct borrowed_frame *borrowed_frame = must_have(malloc(sizeof *borrowed_frame));
    *borrowed_frame =
        (struct borrowed_frame){.ring = ring, .frame = frame, .since = ring->port.world->now};
    store_init(&borrowed_frame->store, STORE_PEER, frame->bytes, frame->length, take_back);
    list_append(&ring->borrowed_frames, &borrowed_frame->entry);
    rx_budget_charge(&ring->link.rx_budget, slots_of(frame));

    struct packet *packet = packet_new(pool);
    bool whole = packet != NULL;
    for (size_t at = 0; whole && at < frame->length; at += SLOT_SIZE)
        whole = chain_attach(pool, &packet->chain, &borrowed_frame->store, frame->bytes + at,
                             MIN(SLOT_SIZE, frame->length - at));
    if (whole)
        port_copy_offloads(frame, packet);
    store_put(&borrowed_frame->store);
    if (whole)
        link_deliver(&ring->link, packet);
    else
        packet_drop(pool, packet, DROP_NO_MEMORY);
}

/* Borrowed slots hold up the peer, and so every connection on the link. */
static bool can_deliver(const struct ring *ring)
{
    const struct list_node *first = list_first(&ring->port.inbox);
    return first &&
           ring->link.rx_budget.borrowed + slots_of(CONTAINER_OF(first, struct frame, entry)) <=
               ring->port.plan.ring.slots;
}

static unsigned poll_ring(struct link_queue *link, unsigned budget)
{
    struct ring *ring = ring_of(link);
    const unsigned freed = free_transmissions(ring, &ring->answered);
    unsigned delivered = 0;
    ring->resumed = false;
    for (; delivered < budget && can_deliver(ring); delivered++)
        lend(ring, CONTAINER_OF(list_pop(&ring->port.inbox), struct frame, entry));
    link->has_more = can_deliver(ring);
    return freed + delivered;
}

static bool prepare_sleep(struct link_queue *link)
{
    const struct ring *ring = ring_of(link);
    return !ring->resumed && list_is_empty(&ring->answered) && !can_deliver(ring);
}

static void unmap(void *base, size_t size)
{
    (void)size;
    free(base);
}

static void disconnect(struct link_queue *link)
{
    struct ring *ring = ring_of(link);
    free_transmissions(ring, &ring->held);
    free_transmissions(ring, &ring->answered);
    if (link->region)
        region_put(link->region);
    link->region = NULL;
}

static void connect_ring(struct ring *ring)
{
    const struct port_plan *plan = &ring->port.plan;
    const size_t size = plan->ring.region_size;
    if (size) {
        uint8_t *pages = allocate_repeatably(size);
        ring->link.region = region_new(ring->link.pool, pages, size, unmap);
        if (!ring->link.region)
            free(pages);
    }
    const size_t segments = plan->ring.segments;
    const struct link_capabilities caps = {
        .mtu = plan->mtu,
        .offloads = port_offloads(&ring->port),
        .dma = {segments, SLOT_SIZE, SLOT_SIZE,
                MIN(segments * SLOT_SIZE - CLUSTER_LEAD, LINK_FRAME_MAX)},
    };
    link_set_up(ring->link.device, &caps);
}

/* Without memory to copy it to, acknowledged data has to stay where it is. */
static void check_loans(struct port *port)
{
    const struct ring *ring = CONTAINER_OF(port, struct ring, port);
    const struct list_node *oldest = list_first(&ring->borrowed_frames);
    if (!oldest)
        return;
    const uint64_t since = CONTAINER_OF(oldest, struct borrowed_frame, entry)->since;
    if (port->world->now > since + LOAN_TIME_MAX + port->node->plan.lateness &&
        !node_starved_since(port->node, since))
        world_fail(port->world, "%c borrows a frame too long", port->node->name);
}

static void resume(struct port *port)
{
    CONTAINER_OF(port, struct ring, port)->resumed = true;
}

static void set_up(struct port *port, bool up)
{
    struct ring *ring = CONTAINER_OF(port, struct ring, port);
    stack_update_time(port->node->stack);
    ring->resumed = true;
    if (up) {
        connect_ring(ring);
        return;
    }
    link_set_down(ring->link.device, "the peer restarts");
    disconnect(&ring->link);
}

/* The previous link's frames may still be borrowed, and count against this one. */
static void attach(struct port *port)
{
    static const struct link_driver driver = {.transmit = transmit,
                                              .poll = poll_ring,
                                              .prepare_sleep = prepare_sleep,
                                              .destroy = disconnect};
    struct ring *ring = CONTAINER_OF(port, struct ring, port);
    const size_t slots_lent = ring->link.rx_budget.borrowed;
    port_init_link(port, &ring->link, &ring->device, &driver);
    ring->link.rx_budget.borrowed = slots_lent;
    rx_budget_set_ring_size(&ring->link.rx_budget, port->plan.ring.slots);
    if (stack_attach(port->node->stack, &ring->link, &port->link) == 0)
        connect_ring(ring);
}

struct port *ring_port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6])
{
    static const struct port_kind kind = {check_loans, attach, resume, set_up};
    struct port *port = port_new(node, plan, mac, sizeof(struct ring));
    struct ring *ring = CONTAINER_OF(port, struct ring, port);
    port->kind = &kind;
    list_init(&ring->held);
    list_init(&ring->answered);
    list_init(&ring->borrowed_frames);
    return port;
}
