#include "forward/next_hop.h"

#include "forward/bridge.h"

/* This often the neighbour is marked as in use, and its bridge port is looked up again. */
#define NEXT_HOP_LIFETIME MILLISECOND

static struct link_queue *find_link(struct next_hop *hop, const struct frame *frame)
{
    struct interface *interface = hop->route->interface;
    const struct link_device *device = interface->link->device;
    hop->error = frame->is_ipv6 && !interface_has_ipv6(interface) ? DROP_NO_ROUTE : DROP_LINK_DOWN;
    if (hop->error == DROP_NO_ROUTE || !device->up)
        return NULL;
    if (device->bare_ip)
        return interface->link;
    hop->error = DROP_NO_MEMORY;
    hop->neighbour = neighbour_find_or_add(interface, &hop->address);
    if (!hop->neighbour)
        return NULL;
    memcpy(hop->addresses, hop->neighbour->mac.bytes, MAC_SIZE);
    memcpy(hop->addresses + MAC_SIZE, device->mac.bytes, MAC_SIZE);
    if (!neighbour_use(hop->neighbour))
        return NULL;
    const struct bridge *bridge = bridge_of_link(interface->link);
    if (!bridge)
        return interface->link;
    const struct switch_port *port = fdb_lookup(&bridge->fdb, fdb_key(hop->addresses, 0));
    return bridge_output_link(NULL, port);
}

void next_hop_resolve(struct next_hop *hop, const struct route *route, const struct frame *frame)
{
    const struct interface *interface = route->interface;
    hop->route = route;
    hop->address = route_has_gateway(route) ? route->key.gateway : frame_ip_destination(frame);
    hop->neighbour = NULL;
    hop->link = find_link(hop, frame);
    hop->mtu = interface->link->device->caps.mtu;
    if (hop->link)
        hop->mtu = MIN(hop->mtu, hop->link->device->caps.mtu);
    hop->generation = interface->net->generation;
    hop->expires = hop->link ? interface->net->runtime->now + NEXT_HOP_LIFETIME : 0;
}
