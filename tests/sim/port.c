/* Does what every kind of port shares: addresses, stalls, restarts, and checks on what is sent. */
#include "sim/port.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "api/stack.h"
#include "link/link.h"
#include "sim/capture.h"
#include "wire/byte_order.h"

#define IPV6_MTU_LEAST 1280
#define TRACED_BYTES ((size_t)96)

static void finish(struct fixture *fixture)
{
    struct port *port = CONTAINER_OF(fixture, struct port, fixture);
    frames_free(&port->inbox);
    frames_free(&port->wire.in_flight);
}

struct port *port_new(struct node *node, const struct port_plan *plan, const uint8_t mac[6],
                      size_t size)
{
    struct port *port = world_fixture(node->world, size, finish);
    port->world = node->world;
    port->node = node;
    port->plan = *plan;
    port->wire = (struct wire){.world = node->world, .from = port, .plan = plan->wire};
    memcpy(port->mac, mac, sizeof port->mac);
    list_init(&port->wire.in_flight);
    list_init(&port->inbox);
    list_append(&node->ports, &port->entry);
    return port;
}

bool port_has_ipv6(const struct port *port)
{
    return MIN(port->plan.mtu, port->peer->plan.mtu) >= IPV6_MTU_LEAST;
}

static void narrate_plan(const struct port *port)
{
    const struct port_plan *plan = &port->plan;
    const struct wire_plan *wire = &plan->wire;
    LOG(port->world,
        "port %c>%c: mtu %u, bare %d, checksum %d, segmentation %d, device %d, ring slots %zu, "
        "segments "
        "%zu, region %zu; delay %" PRIu64 ", rate %" PRIu64 ", queue %zu, path mtu %u%s",
        port->node->name, port->peer->node->name, plan->mtu, plan->bare_ip, plan->checksum,
        plan->segmentation, plan->device, plan->ring.slots, plan->ring.segments,
        plan->ring.region_size, wire->delay, wire->rate, wire->queue, wire->path_mtu,
        wire->black_hole ? " (black hole)" : "");
}

static void unplug(struct port *port)
{
    sheaf_link_close(port->link);
    port->link = NULL;
    port->up = false;
    port->was_closed = true;
    frames_free(&port->inbox);
    alarm_clear(port->world, &port->stall);
}

/* Without memory the port has no link, and it may be tried again. */
static bool plug(struct port *port)
{
    port->up = true;
    port->kind->attach(port);
    int result = port->link ? sheaf_link_add_address(port->link, &port->ipv4, 24) : -ENOMEM;
    if (result == 0 && port_has_ipv6(port))
        result = sheaf_link_add_address(port->link, &port->ipv6, 64);
    if (result == 0)
        return true;
    if (result != -ENOMEM || !node_starved_since(port->node, port->world->now))
        world_fail(port->world, "%c gets no link: %s", port->node->name, strerror(-result));
    unplug(port);
    return false;
}

struct port *ports_join(struct node *nodes[2], const struct port_plan plans[2], uint8_t number)
{
    struct port *ports[2];
    for (uint8_t i = 0; i < 2; i++) {
        const uint8_t host = (uint8_t)(i + 1);
        const uint8_t mac[6] = {2, 0, 0, 0, number, host};
        if (plans[i].ring.slots)
            ports[i] = ring_port_new(nodes[i], &plans[i], mac);
        else
            ports[i] =
                (plans[i].device ? device_port_new : plain_port_new)(nodes[i], &plans[i], mac);
        ports[i]->ipv4 = (struct sheaf_address){{[10] = 0xff, 0xff, 10, 0, number, host}};
        ports[i]->ipv6 = (struct sheaf_address){{0xfd, 0, 0, number, [15] = host}};
    }
    ports[0]->peer = ports[1];
    ports[1]->peer = ports[0];
    for (size_t i = 0; i < 2; i++) {
        struct port *port = ports[i];
        plug(port);
        port->node->idle_bytes = port->node->bytes;
        narrate_plan(port);
    }
    return ports[0];
}

void port_receive(struct port *port, struct frame *frame)
{
    if (!port->up) {
        free(frame);
        return;
    }
    if (port->world->capture)
        capture_frame(port->world->capture, port->world->now, frame);
    list_append(&port->inbox, &frame->entry);
}

void port_serve(struct port *port)
{
    port->kind->serve(port);
}

static void end_stall(struct alarm *alarm)
{
    struct port *port = CONTAINER_OF(alarm, struct port, stall);
    port->kind->resume(port);
}

void port_stall(struct port *port, uint64_t duration)
{
    LOG(port->world, "%c's link stalls for %" PRIu64 " ns", port->node->name, duration);
    world_disrupt(port->world, duration);
    alarm_set(port->world, &port->stall, duration, end_stall);
}

bool port_is_ready(struct port *port)
{
    if (!alarm_is_set(&port->stall) && world_fault_chance(port->world, port->plan.stall))
        port_stall(port, world_scale(port->world, MICROSECOND, port->plan.stall_time));
    return !alarm_is_set(&port->stall);
}

static void set_up(struct port *port, bool up)
{
    LOG(port->world, "%c's link goes %s", port->node->name, up ? "up" : "down");
    frames_free(&port->inbox);
    port->up = up;
    port->kind->set_up(port, up);
}

static void toggle(struct alarm *alarm)
{
    struct port *port = CONTAINER_OF(alarm, struct port, restart);
    world_disrupt(port->world, port->up ? port->down_time : 0);
    set_up(port->peer, !port->up);
    set_up(port, !port->up);
    if (!port->up)
        alarm_set(port->world, alarm, port->down_time, toggle);
}

void port_plan_restart(struct port *port, uint64_t delay, uint64_t duration)
{
    port->down_time = duration;
    alarm_set(port->world, &port->restart, delay, toggle);
}

static void replace_link(struct alarm *alarm)
{
    struct port *port = CONTAINER_OF(alarm, struct port, restart);
    LOG(port->world, "%c gets a new link", port->node->name);
    if (plug(port))
        return;
    world_disrupt(port->world, MEMORY_RETRY);
    alarm_set(port->world, alarm, MEMORY_RETRY, replace_link);
}

static void close_link(struct alarm *alarm)
{
    struct port *port = CONTAINER_OF(alarm, struct port, restart);
    LOG(port->world, "%c closes its link", port->node->name);
    world_disrupt(port->world, port->down_time);
    unplug(port);
    alarm_set(port->world, alarm, port->down_time, replace_link);
}

void port_plan_replacement(struct port *port, uint64_t delay, uint64_t duration)
{
    port->down_time = duration;
    alarm_set(port->world, &port->restart, delay, close_link);
}

/* What is wrong with a frame that the stack gave to this port, or NULL. */
static const char *find_fault(const struct port *port, const struct frame *frame)
{
    const struct layout *layout = &frame->layout;
    const struct sheaf_frame *offload = &frame->offload;
    const bool is_partial = offload->checksum == SHEAF_CHECKSUM_PARTIAL;
    const uint8_t *ip = frame->bytes + layout->ip;
    if (!port->up)
        return "while the link is down";
    if (frame_packet_size(frame) > port->plan.mtu)
        return "that exceeds the MTU";
    if ((is_partial && !port->plan.checksum) || (offload->segment_size && !port->plan.segmentation))
        return "that needs an offload which the link lacks";
    if (is_partial && (layout->is_fragment || offload->checksum_start != layout->transport))
        return "whose partial checksum is misplaced";
    if (offload->segment_size && (!is_partial || layout->protocol != SHEAF_TCP))
        return "that is large, but not TCP with a partial checksum";
    if (layout->version && (layout->version == 4 ? load16(ip + 2) : load16(ip + 4) + 40U) !=
                               frame->length - layout->ip)
        return "whose IP length is wrong";
    return NULL;
}

void port_send(struct port *port, struct frame *frame)
{
    struct world *world = port->world;
    frame_dissect(frame, port->plan.bare_ip);
    const char *fault = find_fault(port, frame);
    if (fault) {
        char text[160];
        frame_describe(frame, text, sizeof text);
        world_fail(world, "%c sent a frame %s: %s", port->node->name, fault, text);
    }
    if (fault || world->ending) {
        free(frame);
        return;
    }
    uint64_t digest = frame->length;
    for (size_t i = 0; i + 4 <= MIN(frame->length, TRACED_BYTES); i += 4)
        digest = digest * 1000003 + load32(frame->bytes + i);
    world_trace(world, digest);
    wire_carry(&port->wire, frame);
}

void port_init_link(const struct port *port, struct link_queue *link, struct link_device *device,
                    const struct link_driver *driver)
{
    struct link_settings settings = {.mtu = port->plan.mtu};
    memcpy(settings.mac.bytes, port->mac, sizeof settings.mac.bytes);
    link_init(link, device, driver, stack_pool(port->node->stack), &settings);
    link->device->bare_ip = port->plan.bare_ip;
}

unsigned port_offloads(const struct port *port)
{
    return (port->plan.checksum ? LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6 : 0U) |
           (port->plan.segmentation ? LINK_TSO_IPV4 | LINK_TSO_IPV6 : 0U);
}

void port_copy_offloads(const struct frame *frame, struct packet *packet)
{
    packet->checksum = (uint8_t)frame->offload.checksum;
    packet->checksum_start = frame->offload.checksum_start;
    packet->checksum_offset = frame->offload.checksum_offset;
    packet->segment_size = frame->offload.segment_size;
}

void port_send_packet(struct port *port, const struct packet *packet,
                      const struct sheaf_span *spans, size_t count)
{
    port_send(port, frame_gather(&(struct sheaf_frame){.spans = spans,
                                                       .span_count = count,
                                                       .checksum = packet->checksum,
                                                       .checksum_start = packet->checksum_start,
                                                       .checksum_offset = packet->checksum_offset,
                                                       .segment_size = packet->segment_size}));
}
