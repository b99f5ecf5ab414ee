/* Passes on to the transports what a link knows of its peer. */
#include "net/peer_state.h"

#include "forward/bridge.h"
#include "forward/host_tracking.h"
#include "net/internal.h"
#include "net/path.h"
#include "net/remote_peers.h"

void peers_tell(struct interface *interface, const struct ip_address *address,
                enum peer_event event)
{
    const struct transport_slot *tcp = &interface->net->tcp;
    if (tcp->transport && tcp->transport->peer_changed)
        tcp->transport->peer_changed(tcp->context, &(struct net_peer){interface, address}, event);
}

static void stop_waiting(struct interface *interface)
{
    net_disarm(interface->net, &interface->peers.restart_timer);
    interface->peers.is_waited_for = false;
}

static void give_up_switch(struct interface *interface)
{
    stop_waiting(interface);
    peers_tell(interface, NULL, PEER_CUT_OFF);
}

/* It may be back and stopped in its handshake, or have come back while we were stopped. */
static void end_restart_wait(struct timer *timer)
{
    struct interface *interface = CONTAINER_OF(timer, struct interface, peers.restart_timer);
    struct peers *peers = &interface->peers;
    const bool is_late = interface->net->runtime->now > timer->deadline + SECOND;
    const bool waits_on = interface->link->peer_paused || (is_late && !peers->was_late);
    peers->was_late = is_late;
    if (waits_on)
        net_arm(interface->net, timer, SWITCH_RESTART_WAIT);
    else
        give_up_switch(interface);
}

void interface_forget_peer(struct interface *interface)
{
    stop_waiting(interface);
    neighbour_remove_all(interface);
    reassembly_forget(interface);
    peers_tell(interface, NULL, PEER_GONE);
}

void peers_note_loss(struct interface *interface)
{
    struct link_queue *link = interface->link;
    struct peers *peers = &interface->peers;
    const enum link_peer lost = link->lost_peer;
    link->lost_peer = LINK_PEER_UNKNOWN;
    if (lost == LINK_PEER_HOST) {
        port_hosts_report(interface, PEER_STATUS_GONE);
        if (interface->port)
            bridge_port_lost(interface->port);
        interface_forget_peer(interface);
    } else if (lost == LINK_PEER_SWITCH) {
        peers->is_waited_for = true;
        peers->restart_timer.fire = end_restart_wait;
        peers->was_late = false;
        net_arm(interface->net, &peers->restart_timer, SWITCH_RESTART_WAIT);
    } else if (!link->device->up && link->device->abilities.peer != LINK_PEER_UNKNOWN) {
        peers->is_waited_for = true;
    }
    if (lost != LINK_PEER_UNKNOWN)
        port_hosts_free(interface);
    /* What waits was meant for hosts behind the switch, and not for one that takes its place. */
    if (link->device->abilities.peer == LINK_PEER_HOST && timer_is_armed(&peers->restart_timer)) {
        neighbour_remove_all(interface);
        give_up_switch(interface);
    }
}

void peers_note_return(struct interface *interface)
{
    if (!interface->peers.is_waited_for)
        return;
    stop_waiting(interface);
    port_hosts_report(interface, PEER_STATUS_MOVED);
    peers_tell(interface, NULL, PEER_RETURNED);
}

void peers_close(struct interface *interface)
{
    const struct link_queue *link = interface->link;
    stop_waiting(interface);
    port_hosts_free(interface);
    remote_peers_free(interface);
    if (link->device->abilities.peer == LINK_PEER_HOST || link->lost_peer == LINK_PEER_HOST)
        peers_tell(interface, NULL, PEER_GONE);
}

void interface_peer_paused(struct interface *interface)
{
    const bool is_paused = interface->link->peer_paused;
    port_hosts_report(interface, is_paused ? PEER_STATUS_PAUSED : PEER_STATUS_RESUMED);
    if (interface->proxy && interface->proxy->paused)
        interface->proxy->paused(interface->proxy, is_paused);
    if (!is_paused)
        peers_tell(interface, NULL, PEER_RESUMED);
}

bool net_path_leads_to(struct net *net, struct net_path *path, const struct net_peer *peer)
{
    return net_path_resolve(net, path) == 0 && path->interface == peer->interface &&
           (!peer->address || ip_equal(peer->address, &path->remote) ||
            ip_equal(peer->address, path_next_hop(net, path)));
}

bool net_path_is_paused(struct net *net, struct net_path *path)
{
    if (net_path_resolve(net, path) < 0)
        return false;
    return path->link->peer_paused ||
           (path->interface->peers.paused_hosts &&
            (remote_peers_is_paused(path->interface, &path->remote) ||
             remote_peers_is_paused(path->interface, path_next_hop(net, path))));
}
