#include "net/peer_state.h"

#include "net/output.h"

/* A pause is believed only while it is reported again, so a lost message does no harm. */
#define PAUSE_LIFETIME (3 * LINK_PAUSE_REPORT_INTERVAL)

struct paused_host {
    struct list_node node;
    struct interface *interface;
    struct ip_address address;
    struct timer expiry;
};

/* For the connections that lead to or through `address`, or with NULL through the interface. */
static void notify_tcp(struct interface *interface, const struct ip_address *address,
                       enum peer_event event)
{
    const struct transport_slot *tcp = &interface->net->tcp;
    if (tcp->transport && tcp->transport->peer_changed)
        tcp->transport->peer_changed(tcp->context, &(struct net_peer){interface, address}, event);
}

bool net_path_leads_to(struct net *net, struct net_path *path, const struct net_peer *peer)
{
    /* A host that leaves a busy server should not have every other host's paths resolved. */
    if (peer->address && !net->routes.gateway_routes && !ip_equal(peer->address, &path->remote))
        return false;
    return net_path_resolve(net, path) == 0 && path->interface == peer->interface &&
           (!peer->address || ip_equal(peer->address, &path->remote) ||
            ip_equal(peer->address, path_next_hop(net, path)));
}

/* ---- The link's own peer ---- */

static void end_wait(struct interface *interface, enum peer_event outcome)
{
    net_disarm(interface->net, &interface->peer.restart_timer);
    interface->peer.is_awaited = false;
    notify_tcp(interface, NULL, outcome);
}

/* The switch may be back but paused in its handshake, or have come back while we were stopped. */
static void on_restart_timeout(struct timer *timer)
{
    struct interface *interface = CONTAINER_OF(timer, struct interface, peer.restart_timer);
    struct peer_state *peer = &interface->peer;
    const bool is_late = interface->net->runtime->now > timer->deadline + SECOND;
    if (interface->link->peer_paused || (is_late && !peer->restart_timer_was_late))
        net_arm(interface->net, timer, SWITCH_RESTART_WAIT);
    else
        end_wait(interface, PEER_CUT_OFF);
    peer->restart_timer_was_late = is_late;
}

void interface_forget_peer(struct interface *interface)
{
    neighbour_remove_all(interface);
    reassembly_forget(interface);
    end_wait(interface, PEER_GONE);
}

void peer_state_handle_loss(struct interface *interface)
{
    const struct link_device *device = interface->link->device;
    struct peer_state *peer = &interface->peer;
    const enum link_peer lost = interface->link->lost_peer;
    interface->link->lost_peer = LINK_PEER_UNKNOWN;
    if (lost == LINK_PEER_HOST) {
        interface_forget_peer(interface);
    } else if (lost == LINK_PEER_SWITCH) {
        peer->is_awaited = true;
        peer->restart_timer.fire = on_restart_timeout;
        peer->restart_timer_was_late = false;
        net_arm(interface->net, &peer->restart_timer, SWITCH_RESTART_WAIT);
    } else if (!device->up && device->caps.peer != LINK_PEER_UNKNOWN) {
        peer->is_awaited = true;
    }
    /* What waits was meant for hosts behind the switch, and not for one that takes its place. */
    if (device->caps.peer == LINK_PEER_HOST && timer_is_armed(&peer->restart_timer)) {
        neighbour_remove_all(interface);
        end_wait(interface, PEER_CUT_OFF);
    }
}

void peer_state_handle_return(struct interface *interface)
{
    if (interface->peer.is_awaited)
        end_wait(interface, PEER_RETURNED);
}

void interface_peer_paused(struct interface *interface)
{
    const bool is_paused = interface->link->peer_paused;
    if (interface->proxy && interface->proxy->paused)
        interface->proxy->paused(interface->proxy, is_paused);
    if (!is_paused)
        notify_tcp(interface, NULL, PEER_RESUMED);
}

/* ---- Paused hosts behind it ---- */

static struct paused_host *find_paused(const struct peer_state *peer,
                                       const struct ip_address *address)
{
    LIST_EACH (node, &peer->paused_hosts) {
        struct paused_host *host = CONTAINER_OF(node, struct paused_host, node);
        if (ip_equal(&host->address, address))
            return host;
    }
    return NULL;
}

bool peer_is_paused(const struct interface *interface, const struct ip_address *address)
{
    return link_toward(interface->link, address)->peer_paused ||
           find_paused(&interface->peer, address);
}

bool net_path_is_paused(struct net *net, struct net_path *path)
{
    return net_path_resolve(net, path) == 0 &&
           (peer_is_paused(path->interface, &path->remote) ||
            (path->interface->peer.paused_count > 0 &&
             peer_is_paused(path->interface, path_next_hop(net, path))));
}

static void remove_paused(struct paused_host *host)
{
    struct net *net = host->interface->net;
    host->interface->peer.paused_count--;
    list_remove(&host->node);
    net_disarm(net, &host->expiry);
    memory_release(&net->runtime->memory, host, sizeof *host);
}

static void expire_pause(struct timer *timer)
{
    const struct paused_host host = *CONTAINER_OF(timer, struct paused_host, expiry);
    peer_status_apply(host.interface, PEER_STATUS_RESUMED, &host.address);
}

/* Returns NULL if there is no room. */
static struct paused_host *add_paused(struct interface *interface, const struct ip_address *address)
{
    struct paused_host *host = NULL;
    if (interface->peer.paused_count == PAUSED_HOSTS_MAX ||
        !(host = memory_allocate(&interface->net->runtime->memory, sizeof *host)))
        return NULL;
    *host = (struct paused_host){
        .interface = interface, .address = *address, .expiry.fire = expire_pause};
    list_append(&interface->peer.paused_hosts, &host->node);
    interface->peer.paused_count++;
    return host;
}

void peer_state_destroy(struct interface *interface)
{
    const struct link_queue *link = interface->link;
    net_disarm(interface->net, &interface->peer.restart_timer);
    LIST_EACH (node, &interface->peer.paused_hosts)
        remove_paused(CONTAINER_OF(node, struct paused_host, node));
    if (link->device->caps.peer == LINK_PEER_HOST || link->lost_peer == LINK_PEER_HOST)
        notify_tcp(interface, NULL, PEER_GONE);
}

/* ---- Status messages ---- */

void peer_status_apply(struct interface *interface, enum peer_status_kind kind,
                       const struct ip_address *address)
{
    struct paused_host *host = find_paused(&interface->peer, address);
    const bool was_paused = host != NULL;
    if (kind == PEER_STATUS_PAUSED) {
        if (host || (host = add_paused(interface, address)))
            net_arm(interface->net, &host->expiry, PAUSE_LIFETIME);
        return;
    }
    if (was_paused)
        remove_paused(host);
    if (kind != PEER_STATUS_RESUMED) {
        neighbour_remove(interface, address);
        notify_tcp(interface, address, kind == PEER_STATUS_GONE ? PEER_GONE : PEER_RETURNED);
    } else if (was_paused) {
        notify_tcp(interface, address, PEER_RESUMED);
    }
}

bool peer_status_read(const struct interface *interface, const struct chain *frame,
                      struct peer_status *message)
{
    uint8_t bytes[PEER_STATUS_SIZE_MAX];
    const size_t length = MIN(frame->length, sizeof bytes);
    return interface->link->device->caps.accepts_peer_status &&
           chain_peek(frame, 0, bytes, length) && peer_status_parse(bytes, length, message);
}

/* Only a peer that carries all of the link's frames is believed. It could as well forge resets. */
void peer_status_input(struct interface *interface, struct packet *packet)
{
    struct peer_status message;
    if (interface->net->is_switch || !peer_status_read(interface, &packet->chain, &message)) {
        packet_drop(interface->net->pool, packet, DROP_UNKNOWN_PROTOCOL);
        return;
    }
    packet_free(interface->net->pool, packet);
    for (size_t i = 0; i < message.count; i++) {
        if (interface->link->multipoint)
            multipoint_take_status(interface->link->multipoint, message.kind,
                                   &message.addresses[i]);
        else
            peer_status_apply(interface, message.kind, &message.addresses[i]);
    }
}

void interface_host_changed(struct interface *interface, enum peer_status_kind kind,
                            const struct ip_address *address)
{
    net_invalidate_paths(interface->net);
    peer_status_apply(interface, kind, address);
}

void peer_status_send(struct interface *interface, enum peer_status_kind kind,
                      const struct ip_address *addresses, size_t count)
{
    struct link_queue *link = interface->link;
    /* A pause is reported again, so it need not queue up for a peer that is paused itself. */
    if (!link->device->up || !link->device->caps.accepts_peer_status ||
        (kind == PEER_STATUS_PAUSED && link->peer_paused))
        return;
    for (size_t done = 0; done < count; done += PEER_STATUS_ADDRESSES_MAX) {
        uint8_t frame[PEER_STATUS_SIZE_MAX];
        struct peer_status message = {.kind = kind,
                                      .count = MIN(count - done, PEER_STATUS_ADDRESSES_MAX)};
        memcpy(message.addresses, addresses + done, message.count * sizeof *addresses);
        const size_t length = peer_status_emit(&message, &link->device->mac, frame);
        struct packet *packet = packet_from_bytes(interface->net, frame, length);
        if (packet)
            link_send(link, packet);
    }
}

void peer_status_send_own(struct interface *interface, enum peer_status_kind kind)
{
    for (size_t family = 0; family < ARRAY_LENGTH(interface->locals); family++) {
        LIST_EACH (node, &interface->locals[family])
            peer_status_send(interface, kind, &local_of(node)->address, 1);
    }
}
