/* Gathers what a switch receives into batches, for the bridge and then the router. */
#include "forward/forwarder.h"

#include <errno.h>

#include "forward/bridge.h"
#include "forward/egress.h"
#include "forward/router.h"
#include "net/input.h"

int net_start_switching(struct net *net, bool routes)
{
    if (net->interface_count > 0 || net->is_switch)
        return -EBUSY;
    const int error = routes ? router_start(net) : 0;
    net->is_switch = error == 0;
    return error;
}

bool net_is_switching(const struct net *net)
{
    return net->is_switch;
}

void net_force_sharing(struct net *net)
{
    net->forces_sharing = true;
}

void net_finish_batch(struct net *net)
{
    struct interface *interface = net->batch.interface;
    struct packet **frames = net->batch.frames;
    size_t count = net->batch.count;
    if (count == 0)
        return;
    net->batch.count = 0;
    net->batch.bytes = 0;
    if (interface->port) {
        count = bridge_input(interface->port, frames, count);
        interface = interface->port->bridge->interface;
    }
    if (net->router) {
        router_input(interface, frames, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        host_input(interface, frames[i]);
}

static bool is_transient(const struct chain *chain)
{
    return chain->tail && chain->tail->store->kind == STORE_TRANSIENT;
}

void switching_add(struct interface *interface, struct packet *packet)
{
    struct net *net = interface->net;
    struct batch *batch = &net->batch;
    if ((packet->checksum == CHECKSUM_PARTIAL || packet->segment_size) &&
        !relay_settle_offloads(net->pool, packet, interface->link->device->bare_ip))
        return;
    if (batch->interface != interface)
        net_finish_batch(net);
    batch->interface = interface;
    batch->frames[batch->count++] = packet;
    batch->bytes += packet->chain.length;
    if (batch->count == SWITCH_BATCH || batch->bytes >= SWITCH_BATCH_BYTES ||
        is_transient(&packet->chain))
        net_finish_batch(net);
}
