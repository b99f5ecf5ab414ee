#include "forward/forwarder.h"

#include <errno.h>

#include "forward/bridge.h"
#include "forward/host_tracking.h"
#include "forward/router.h"
#include "link/offload.h"

int packet_forwarder_new(struct net *net, bool is_router, struct packet_forwarder **forwarder)
{
    struct memory *memory = &net->runtime->memory;
    if (net->interface_count > 0 || net->is_switch)
        return -EBUSY;
    struct packet_forwarder *made = memory_allocate(memory, sizeof *made);
    if (!made || (is_router && !(made->router = memory_allocate(memory, sizeof *made->router)))) {
        memory_release(memory, made, sizeof *made);
        return -ENOMEM;
    }
    made->net = net;
    list_init(&made->ports);
    list_init(&made->datapaths);
    list_append(&made->datapaths, &made->datapath.node);
    if (is_router) {
        made->router->net = net;
        made->datapath.next_hops = &made->router->next_hops;
    }
    net->is_switch = true;
    net->is_router = is_router;
    *forwarder = made;
    return 0;
}

void packet_forwarder_free(struct packet_forwarder *forwarder)
{
    if (!forwarder)
        return;
    struct memory *memory = &forwarder->net->runtime->memory;
    if (forwarder->router)
        fib_clear(&forwarder->router->fib, memory);
    memory_release(memory, forwarder->router, sizeof *forwarder->router);
    memory_release(memory, forwarder, sizeof *forwarder);
}

/* ---- Receiving ---- */

/*
 * Gives a partial checksum or a GSO frame offsets that every link agrees on, or else completes the
 * checksum. If it returns false it has dropped the packet.
 */
static bool check_offloads(const struct link_queue *link, struct packet *packet)
{
    const uint16_t start = packet->checksum_start;
    const uint16_t offset = packet->checksum_offset;
    if (offload_locate(link->pool, packet, link->device->bare_ip) &&
        (start == 0 || (start == packet->checksum_start && offset == packet->checksum_offset)))
        return true;
    if (start == 0 || packet->segment_size) {
        packet_drop(link->pool, packet, DROP_BAD_OFFLOAD);
        return false;
    }
    /* Linux may leave a checksum inside a tunnel partial, which a ring has no way to say. */
    packet->checksum_start = start;
    packet->checksum_offset = offset;
    return offload_finish_checksum(link->pool, packet);
}

void switch_port_input(struct switch_port *port, struct packet *packet)
{
    struct datapath *datapath = port->datapath;
    if ((packet->checksum == CHECKSUM_PARTIAL || packet->segment_size) &&
        !check_offloads(port->link, packet))
        return;
    if (datapath->pending_port != port)
        datapath_flush(datapath);
    const struct buf *last = packet->chain.tail;
    datapath->pending_port = port;
    datapath->pending[datapath->pending_count++] = packet;
    datapath->pending_bytes += packet->chain.length;
    if (datapath->pending_count == FORWARD_BATCH_PACKETS ||
        datapath->pending_bytes >= FORWARD_BATCH_BYTES ||
        (last && last->store->kind == STORE_TRANSIENT))
        datapath_flush(datapath);
}

/* ---- Ports ---- */

struct switch_port *switch_port_new(struct packet_forwarder *forwarder, struct interface *interface)
{
    struct switch_port *port = memory_allocate(&forwarder->net->runtime->memory, sizeof *port);
    if (!port)
        return NULL;
    port->forwarder = forwarder;
    port->interface = interface;
    port->link = interface->link;
    port->link->switch_port = port;
    port->datapath = &forwarder->datapath;
    list_init(&port->fdb_entries);
    list_append(&forwarder->ports, &port->node);
    return port;
}

void switch_port_free(struct switch_port *port)
{
    packet_forwarder_flush(port->forwarder);
    if (port->bridge)
        bridge_leave(port);
    /* Samples may point to it. */
    LIST_EACH (node, &port->forwarder->datapaths)
        CONTAINER_OF(node, struct datapath, node)->batches = 0;
    list_remove(&port->node);
    memory_release(&port->forwarder->net->runtime->memory, port, sizeof *port);
}

void switch_port_link_changed(struct switch_port *port)
{
    const enum link_peer lost = port->link->lost_peer;
    packet_forwarder_flush(port->forwarder);
    if (lost == LINK_PEER_HOST)
        host_tracking_report(port, PEER_STATUS_GONE);
    if (lost != LINK_PEER_UNKNOWN)
        port->hosts_learnt = 0;
    if (port->bridge)
        bridge_port_changed(port, lost == LINK_PEER_HOST);
    /* The same peer is back, but what was sent to it meanwhile was dropped. */
    if (port->link->device->up && port->interface->peer.is_awaited)
        host_tracking_report(port, PEER_STATUS_MOVED);
    interface_link_changed(port->interface);
}

void switch_port_peer_paused(struct switch_port *port)
{
    host_tracking_report(port, port->link->peer_paused ? PEER_STATUS_PAUSED : PEER_STATUS_RESUMED);
    interface_peer_paused(port->interface);
}
