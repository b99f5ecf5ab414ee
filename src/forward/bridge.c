#include "forward/bridge.h"

#include <errno.h>

#include "forward/egress.h"
#include "forward/host_tracking.h"
#include "net/internal.h"

static struct switch_port *member_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct switch_port, bridge_node);
}

/* ---- Frames ---- */

/*
 * Each port gets references to the original, so none is ever given bytes in another's region.
 * Returns false if no other port is up.
 */
static bool flood(const struct bridge *bridge, const struct switch_port *from,
                  const struct frame *frame, const struct packet *packet)
{
    bool is_flooded = false;
    LIST_EACH (node, &bridge->ports) {
        struct link_queue *link = bridge_output_link(from, member_of(node));
        if (!link || !link->device->up)
            continue;
        struct packet *clone = packet_clone(link->pool, packet);
        if (clone)
            egress_send(link, frame, clone, BRIDGE_HEADER_SIZE);
        is_flooded = true;
    }
    if (is_flooded)
        net_count(bridge->fdb.net, EVENT_FRAMES_FLOODED);
    return is_flooded;
}

/* Takes the packet. `from` is NULL for a frame of the bridge's own. */
static void forward(const struct bridge *bridge, const struct switch_port *from,
                    const struct frame *frame, struct packet *packet)
{
    struct net *net = bridge->fdb.net;
    const struct switch_port *to =
        fdb_lookup(&bridge->fdb, fdb_key(frame->ethernet, frame_vlan(frame)));
    struct link_queue *link = bridge_output_link(from, to);
    if (link) {
        egress_send(link, frame, packet, BRIDGE_HEADER_SIZE);
    } else if (!to && flood(bridge, from, frame, packet)) {
        packet_free(net->pool, packet);
    } else {
        if (to == &bridge->blackhole && from && link_has_room(from->link))
            host_tracking_send_reset(net, from->link, packet);
        packet_drop(net->pool, packet, DROP_NO_PORT);
    }
}

/* Pause frames, LACP, LLDP and the like. BPDUs are forwarded, so STP can find a loop. */
static bool is_link_local_group(const uint8_t destination[MAC_SIZE])
{
    static const uint8_t reserved[] = {0x01, 0x80, 0xc2, 0x00, 0x00};
    const uint8_t last = destination[sizeof reserved];
    return memcmp(destination, reserved, sizeof reserved) == 0 && last >= 0x01 && last <= 0x0f;
}

bool bridge_input(struct switch_port *port, const struct frame *frame, struct packet *packet)
{
    const struct bridge *bridge = port->bridge;
    if (is_link_local_group(frame->ethernet)) {
        packet_drop(port->link->pool, packet, DROP_NO_PORT);
        return true;
    }
    if (frame_is_to_group(frame) && frame_vlan(frame) == 0 && bridge->interface->local_count > 0) {
        flood(bridge, port, frame, packet);
        return false;
    }
    forward(bridge, port, frame, packet);
    return true;
}

bool bridge_learn(struct switch_port *port, const struct frame *frame)
{
    const struct mac_address source = mac_load(frame->ethernet + MAC_SIZE);
    if (mac_is_group(&source) || mac_is_zero(&source) ||
        mac_equal(&source, &port->bridge->device.mac))
        return false;
    fdb_learn(&port->bridge->fdb, fdb_key(source.bytes, frame_vlan(frame)), port);
    return true;
}

/* ---- Ports ---- */

/* One port with a small MTU must not take IPv6 from the stack's neighbours on all the others. */
static void update_state_and_mtu(struct bridge *bridge)
{
    struct link_device *own = &bridge->device;
    struct link_capabilities caps = own->caps;
    uint32_t smallest = UINT32_MAX;
    uint32_t largest = 0;
    LIST_EACH (node, &bridge->ports) {
        const struct link_device *device = member_of(node)->link->device;
        if (device->up) {
            smallest = MIN(smallest, device->caps.mtu);
            largest = MAX(largest, device->caps.mtu);
        }
    }
    bridge->mtu = MIN(smallest, largest);
    caps.mtu = largest >= IPV6_MTU_MIN ? MAX(smallest, IPV6_MTU_MIN) : smallest;
    if (largest == 0 && own->up)
        link_set_down(own, "none of its ports is up");
    else if (largest > 0 && (!own->up || caps.mtu != own->caps.mtu))
        link_set_up(own, &caps);
}

int bridge_join(struct bridge *bridge, struct switch_port *port)
{
    if (port->link->device->bare_ip || bridge_of_link(port->link) || port->bridge ||
        port->interface->local_count > 0)
        return -EINVAL;
    port->bridge = bridge;
    port->interface->is_bridge_port = true;
    list_append(&bridge->ports, &port->bridge_node);
    update_state_and_mtu(bridge);
    return 0;
}

static void release_port(struct switch_port *port)
{
    fdb_flush(&port->bridge->fdb, port);
    list_remove(&port->bridge_node);
    port->interface->is_bridge_port = false;
    port->bridge = NULL;
}

void bridge_leave(struct switch_port *port)
{
    struct bridge *bridge = port->bridge;
    release_port(port);
    update_state_and_mtu(bridge);
}

void bridge_port_changed(struct switch_port *port, bool host_is_gone)
{
    struct bridge *bridge = port->bridge;
    if (host_is_gone)
        fdb_move_all(&bridge->fdb, port, &bridge->blackhole);
    else if (port->link->device->caps.peer != LINK_PEER_HOST)
        fdb_flush(&bridge->fdb, port);
    update_state_and_mtu(bridge);
}

/* ---- The bridge as a link ---- */

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    const struct bridge *bridge = CONTAINER_OF(link, struct bridge, link);
    for (struct packet *packet; (packet = packet_queue_pop(queue));) {
        struct frame frame = {.link_size = BRIDGE_HEADER_SIZE};
        if (chain_peek(&packet->chain, 0, frame.ethernet, sizeof frame.ethernet))
            forward(bridge, NULL, &frame, packet);
        else
            packet_drop(link->pool, packet, DROP_BAD_FRAME);
    }
    /* The stack may have flushed the ports already. */
    LIST_EACH (node, &bridge->ports)
        link_flush(member_of(node)->link);
}

static void destroy(struct link_queue *link)
{
    struct bridge *bridge = CONTAINER_OF(link, struct bridge, link);
    LIST_EACH (node, &bridge->ports)
        release_port(member_of(node));
    fdb_flush(&bridge->fdb, &bridge->blackhole);
    fdb_destroy(&bridge->fdb);
    memory_release(&link->pool->runtime->memory, bridge, sizeof *bridge);
}

static const struct link_driver driver = {.transmit = transmit, .destroy = destroy};

struct bridge *bridge_new(struct net *net, const struct mac_address *mac)
{
    struct bridge *bridge = memory_allocate(&net->runtime->memory, sizeof *bridge);
    if (!bridge)
        return NULL;
    link_init(&bridge->link, &bridge->device, &driver, net->pool,
              &(struct link_settings){.mac = *mac});
    /* Each port does in software what it must. */
    bridge->device.caps.offloads =
        LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6 | LINK_TSO_IPV4 | LINK_TSO_IPV6;
    bridge->device.caps.dma.segments = SIZE_MAX;
    list_init(&bridge->ports);
    list_init(&bridge->blackhole.fdb_entries);
    if (fdb_init(&bridge->fdb, net) == 0)
        return bridge;
    destroy(&bridge->link);
    return NULL;
}

struct bridge *bridge_of_link(struct link_queue *link)
{
    return link->device->driver == &driver ? CONTAINER_OF(link, struct bridge, link) : NULL;
}
