/* A learning bridge: its ports, its MTU, and where each frame goes. */
#include "forward/bridge.h"

#include <errno.h>

#include "forward/egress.h"
#include "forward/host_tracking.h"
#include "forward/tcp_reset.h"
#include "net/internal.h"

/* A private copy. */
struct frame_header {
    uint8_t bytes[BRIDGE_HEADER_SIZE];
    uint16_t vlan;
};

static struct bridge_port *port_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct bridge_port, node);
}

/* ---- Frames ---- */

static inline bool read_header(const struct chain *chain, struct frame_header *header)
{
    if (!chain_peek(chain, 0, header->bytes, sizeof header->bytes))
        return false;
    header->vlan = bridge_vlan_of(header->bytes);
    return true;
}

/* What leaves is the header that was read, even if the peer has changed its own since. */
static inline void send_on(const struct bridge_port *port, struct packet *packet,
                           const struct frame_header *header)
{
    const size_t size = sizeof header->bytes;
    uint8_t *room = relay_stage(port->bridge->net, port->link, packet, size, size);
    if (!room)
        return;
    memcpy(room, header->bytes, size);
    link_send(port->link, packet);
}

/* NULL without memory, which counts as a drop. */
static struct packet *share(struct pool *pool, const struct packet *packet)
{
    struct packet *twin = packet_new(pool);
    struct cursor start = chain_start(&packet->chain);
    if (twin) {
        *twin = *packet;
        twin->chain = (struct chain){0};
        if (chain_share(pool, &twin->chain, &start, packet->chain.length))
            return twin;
    }
    packet_drop(pool, twin, DROP_NO_MEMORY);
    return NULL;
}

/* Each port gets references to the original, so none is ever given bytes in another's region. */
static size_t flood(const struct bridge *bridge, const struct bridge_port *from,
                    const struct packet *packet, const struct frame_header *header)
{
    size_t count = 0;
    LIST_EACH (node, &bridge->ports) {
        const struct bridge_port *port = port_of(node);
        if (port == from || !port->link->device->up)
            continue;
        struct packet *twin = share(bridge->net->pool, packet);
        if (twin)
            send_on(port, twin, header);
        count++;
    }
    if (count > 0)
        net_count(bridge->net, EVENT_FRAMES_FLOODED);
    return count;
}

/* Takes a frame for a station that is gone. */
static void refuse(const struct bridge *bridge, const struct bridge_port *from,
                   struct packet *packet)
{
    struct packet *reset =
        from && link_has_room(from->link) ? stray_reset_for(bridge->net, packet) : NULL;
    if (reset)
        link_send(from->link, reset);
    packet_drop(bridge->net->pool, packet, DROP_NO_PORT);
}

/* Takes the packet. `from` is NULL for the bridge's own. */
static inline void pass_on(const struct bridge *bridge, const struct bridge_port *from,
                           struct packet *packet, const struct frame_header *header)
{
    struct net *net = bridge->net;
    const struct bridge_port *to =
        fdb_lookup(&bridge->stations, fdb_key(header->bytes, header->vlan));
    if (to == &bridge->departed)
        refuse(bridge, from, packet);
    else if (to && to != from)
        send_on(to, packet, header);
    else if (!to && flood(bridge, from, packet, header) > 0)
        packet_free(net->pool, packet);
    else
        packet_drop(net->pool, packet, DROP_NO_PORT);
}

/* Pause frames, LACP, LLDP and the like. Spanning tree's pass, so that others can find a loop. */
static bool ends_at_a_bridge(const uint8_t destination[MAC_SIZE])
{
    static const uint8_t reserved[] = {0x01, 0x80, 0xc2, 0x00, 0x00};
    const uint8_t last = destination[sizeof reserved];
    return memcmp(destination, reserved, sizeof reserved) == 0 && last >= 0x01 && last <= 0x0f;
}

static inline bool is_a_station(const struct bridge *bridge, struct mac_address source)
{
    return !mac_is_group(&source) && !mac_is_zero(&source) &&
           !mac_equal(&source, &bridge->link.device->mac);
}

/* Takes the packet, unless it returns true: then the bridge's own interface is to have it. */
static inline bool take_frame(struct bridge_port *port, struct packet *packet, uint64_t *learnt)
{
    struct bridge *bridge = port->bridge;
    struct pool *pool = bridge->net->pool;
    struct frame_header header;
    if (!read_header(&packet->chain, &header)) {
        packet_drop(pool, packet, DROP_BAD_FRAME);
        return false;
    }
    const struct mac_address destination = mac_load(header.bytes);
    const uint64_t sender = fdb_key(header.bytes + MAC_SIZE, header.vlan);
    if (sender != *learnt) {
        if (!is_a_station(bridge, mac_load(header.bytes + MAC_SIZE))) {
            packet_drop(pool, packet, DROP_MARTIAN);
            return false;
        }
        fdb_learn(&bridge->stations, sender, port);
        *learnt = sender;
    }
    if (mac_is_group(&destination) || load16(header.bytes + ETHERNET_TYPE_OFFSET) == ETHERNET_ARP)
        port_hosts_learn(port->interface, packet);
    if (mac_equal(&destination, &bridge->link.device->mac))
        return true;
    if (mac_is_group(&destination) && ends_at_a_bridge(destination.bytes)) {
        packet_drop(pool, packet, DROP_NO_PORT);
        return false;
    }
    if (mac_is_group(&destination) && header.vlan == 0 && bridge->interface->local_count > 0) {
        flood(bridge, port, packet, &header);
        return true;
    }
    pass_on(bridge, port, packet, &header);
    return false;
}

size_t bridge_input(struct bridge_port *port, struct packet **frames, size_t count)
{
    size_t own = 0;
    uint64_t learnt = UINT64_MAX; /* the latest sender, so far none */
    for (size_t i = 0; i < count; i++) {
        if (take_frame(port, frames[i], &learnt))
            frames[own++] = frames[i];
    }
    return own;
}

/* ---- Ports ---- */

/* One narrow port must not take IPv6 from the stack's neighbours on all the others. */
static void review_ports(struct bridge *bridge)
{
    struct link_abilities abilities = bridge->link.device->abilities;
    uint32_t smallest = UINT32_MAX;
    uint32_t largest = 0;
    LIST_EACH (node, &bridge->ports) {
        const struct link_queue *link = port_of(node)->link;
        if (link->device->up) {
            smallest = MIN(smallest, link->device->abilities.mtu);
            largest = MAX(largest, link->device->abilities.mtu);
        }
    }
    bridge->mtu = MIN(smallest, largest);
    abilities.mtu = largest >= IPV6_MTU_MIN ? MAX(smallest, IPV6_MTU_MIN) : smallest;
    if (largest == 0 && bridge->link.device->up)
        link_set_down(bridge->link.device, "none of its ports is up");
    else if (largest > 0 &&
             (!bridge->link.device->up || abilities.mtu != bridge->link.device->abilities.mtu))
        link_set_up(bridge->link.device, &abilities);
}

int bridge_join(struct interface *own, struct interface *interface)
{
    struct bridge *bridge = own->bridge;
    if (!bridge || interface->link->device->bare_ip || interface->bridge || interface->port ||
        interface->local_count > 0)
        return -EINVAL;
    struct bridge_port *port = memory_allocate(&bridge->net->runtime->memory, sizeof *port);
    if (!port)
        return -ENOMEM;
    port->bridge = bridge;
    port->interface = interface;
    port->link = interface->link;
    list_init(&port->stations);
    list_append(&bridge->ports, &port->node);
    interface->port = port;
    review_ports(bridge);
    return 0;
}

static void free_port(struct bridge_port *port)
{
    struct bridge *bridge = port->bridge;
    fdb_flush(&bridge->stations, port);
    list_remove(&port->node);
    port->interface->port = NULL;
    memory_release(&bridge->net->runtime->memory, port, sizeof *port);
}

void bridge_leave(struct bridge_port *port)
{
    struct bridge *bridge = port->bridge;
    free_port(port);
    review_ports(bridge);
}

void bridge_port_changed(struct bridge_port *port)
{
    if (port->link->device->abilities.peer != LINK_PEER_HOST)
        fdb_flush(&port->bridge->stations, port);
    review_ports(port->bridge);
}

void bridge_port_lost(struct bridge_port *port)
{
    fdb_move_all(&port->bridge->stations, port, &port->bridge->departed);
}

uint32_t bridge_mtu(const struct interface *own)
{
    return own->bridge->mtu;
}

/* ---- The bridge as a link ---- */

/* The stack may have flushed the ports already. */
static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    const struct bridge *bridge = CONTAINER_OF(link, struct bridge, link);
    for (struct packet *packet; (packet = packet_queue_pop(queue));) {
        struct frame_header header;
        if (read_header(&packet->chain, &header))
            pass_on(bridge, NULL, packet, &header);
        else
            packet_drop(link->pool, packet, DROP_BAD_FRAME);
    }
    LIST_EACH (node, &bridge->ports)
        link_flush(port_of(node)->link);
}

static void destroy(struct link_queue *link)
{
    struct bridge *bridge = CONTAINER_OF(link, struct bridge, link);
    LIST_EACH (node, &bridge->ports)
        free_port(port_of(node));
    fdb_flush(&bridge->stations, &bridge->departed);
    fdb_destroy(&bridge->stations);
    memory_release(&bridge->net->runtime->memory, bridge, sizeof *bridge);
}

int bridge_new(struct net *net, const struct mac_address *mac, struct link_queue **link)
{
    static const struct link_driver driver = {.transmit = transmit, .destroy = destroy};
    struct bridge *bridge = memory_allocate(&net->runtime->memory, sizeof *bridge);
    if (!bridge)
        return -ENOMEM;
    link_init(&bridge->link, &bridge->device, &driver, net->pool,
              &(struct link_settings){.mac = *mac});
    /* Each port does in software what it must. */
    bridge->link.device->abilities.offloads =
        LINK_CHECKSUM_IPV4 | LINK_CHECKSUM_IPV6 | LINK_TSO_IPV4 | LINK_TSO_IPV6;
    bridge->link.device->abilities.dma.segments = SIZE_MAX;
    bridge->net = net;
    list_init(&bridge->ports);
    list_init(&bridge->departed.stations);
    if (fdb_init(&bridge->stations, net) < 0) {
        destroy(&bridge->link);
        return -ENOMEM;
    }
    *link = &bridge->link;
    return 0;
}

void bridge_start(struct interface *own)
{
    own->bridge = CONTAINER_OF(own->link, struct bridge, link);
    own->bridge->interface = own;
}
