/* The device of a multipoint link: its state, which follows that of its ports, and its frames. */
#include "link/multipoint.h"

#include <errno.h>

#include "wire/ethernet.h"
#include "wire/ip.h"

/* ---- Frames ---- */

/* Each port gets references, and copies the bytes into the memory that only its peer reads. */
static void flood(const struct multipoint *multipoint, struct packet *packet)
{
    struct pool *pool = multipoint->link.pool;
    LIST_EACH (node, &multipoint->ports) {
        const struct multipoint_port *port = multipoint_port_of(node);
        if (!port->is_up)
            continue;
        if (!link_has_room(port->link)) {
            packet_drop(pool, NULL, DROP_LINK_FULL);
            continue;
        }
        struct packet *clone = packet_clone(pool, packet);
        if (clone)
            link_send(port->link, clone);
    }
    packet_free(pool, packet);
}

void multipoint_send(struct multipoint *multipoint, struct packet *packet)
{
    struct mac_address destination;
    if (!chain_peek(&packet->chain, 0, destination.bytes, MAC_SIZE)) {
        packet_drop(multipoint->link.pool, packet, DROP_BAD_FRAME);
        return;
    }
    const bool to_group = mac_is_group(&destination);
    const struct multipoint_port *port =
        to_group ? multipoint->sole : multipoint_find_mac(multipoint, &destination);
    if (port)
        link_send(port->link, packet);
    else if (to_group)
        flood(multipoint, packet);
    else
        packet_drop(multipoint->link.pool, packet, DROP_NO_PORT);
}

/* ---- State ---- */

/* One port with a small MTU must not take IPv6 from the others. */
static struct link_capabilities common_capabilities(struct multipoint *multipoint)
{
    struct link_capabilities caps = {.mtu = UINT32_MAX,
                                     .offloads = ~0U,
                                     .dma = link_dma_limits(SIZE_MAX),
                                     .peer = LINK_PEER_HOST,
                                     .accepts_peer_status = true};
    uint32_t least_mtu = 0;
    LIST_EACH (node, &multipoint->ports) {
        struct multipoint_port *port = multipoint_port_of(node);
        const struct link_capabilities *own = &port->link->device->caps;
        if (!port->is_up)
            continue;
        caps.mtu = MIN(caps.mtu, own->mtu);
        caps.offloads &= own->offloads;
        if (own->mtu >= IPV6_MTU_MIN)
            least_mtu = IPV6_MTU_MIN;
        if (port->is_switch)
            caps.peer = LINK_PEER_SWITCH;
        if (multipoint->up_count == 1)
            multipoint->sole = port;
    }
    caps.mtu = MAX(caps.mtu, least_mtu);
    return caps;
}

static void report_pause(struct multipoint *multipoint)
{
    struct link_queue *link = &multipoint->link;
    const bool was_paused = link->peer_paused;
    link->peer_paused =
        multipoint->paused_count > 0 && multipoint->paused_count >= multipoint->up_count;
    if ((was_paused || link->peer_paused) && link->upcalls)
        link->upcalls->paused(link->upper);
}

static void set_paused(struct multipoint_port *port, bool is_paused)
{
    port->multipoint->paused_count += (size_t)is_paused - (size_t)port->is_paused;
    port->is_paused = is_paused;
}

void multipoint_port_paused(struct multipoint_port *port)
{
    /* A peer that stalls in its handshake says nothing about those that are up. */
    set_paused(port, port->link->peer_paused && (port->is_up || !port->multipoint->up_count));
    hosts_report(port->multipoint, &port->hosts,
                 port->is_paused ? PEER_STATUS_PAUSED : PEER_STATUS_RESUMED);
    report_pause(port->multipoint);
}

static void port_came_up(struct multipoint_port *port)
{
    struct multipoint *multipoint = port->multipoint;
    /* Its waiters may have datagrams for the new peer too. */
    if (multipoint->sole)
        link_resume_all(multipoint->sole->link);
    multipoint->sole = NULL;
    multipoint->up_count++;
    port->is_up = true;
    port->is_switch = port->link->device->caps.peer == LINK_PEER_SWITCH;
    LIST_EACH (node, &multipoint->ports) {
        if (multipoint_port_of(node) == port || !multipoint_port_of(node)->is_up)
            set_paused(multipoint_port_of(node), false);
    }
    const struct link_capabilities caps = common_capabilities(multipoint);
    if (multipoint->device.up)
        multipoint->device.caps = caps;
    else
        link_set_up(&multipoint->device, &caps);
    if (port->is_switch)
        hosts_report(multipoint, &multipoint->awaited, PEER_STATUS_MOVED);
}

static void port_went_down(struct multipoint_port *port)
{
    struct multipoint *multipoint = port->multipoint;
    struct link_device *device = &multipoint->device;
    const char *reason = port->link->device->down_reason;
    multipoint->up_count -= port->is_up;
    multipoint->sole = NULL;
    port->is_up = false;
    set_paused(port, false);
    if (multipoint->up_count > 0)
        device->caps = common_capabilities(multipoint);
    hosts_lose_port(port);
    if (multipoint->up_count > 0)
        return;
    /* The layer above waits for a switch by itself, once the whole link is down. */
    if (!list_is_empty(&multipoint->awaited))
        device->caps.peer = LINK_PEER_SWITCH;
    hosts_clear_awaited(multipoint);
    if (device->up || memcmp(reason, device->down_reason, strlen(reason) + 1) != 0)
        link_lose_peer(device, reason);
}

void multipoint_port_changed(struct multipoint_port *port)
{
    if (!port->link->device->up)
        port_went_down(port);
    else if (!port->is_up)
        port_came_up(port);
    report_pause(port->multipoint);
}

/* ---- Life cycle ---- */

int multipoint_join(struct multipoint *multipoint, struct link_queue *link)
{
    struct multipoint_port *port = memory_allocate(&link->pool->runtime->memory, sizeof *port);
    if (!port)
        return -ENOMEM;
    port->multipoint = multipoint;
    port->link = link;
    list_init(&port->hosts);
    list_append(&multipoint->ports, &port->node);
    link->port = port;
    link->device->mac = multipoint->device.mac;
    link->upcalls = multipoint->link.upcalls;
    link->find_flow = multipoint->link.find_flow;
    return 0;
}

void multipoint_leave(struct multipoint_port *port)
{
    struct multipoint *multipoint = port->multipoint;
    struct link_queue *link = port->link;
    if (port->is_up)
        port_went_down(port);
    set_paused(port, false);
    multipoint->link.sent.frames += link->sent.frames;
    multipoint->link.sent.bytes += link->sent.bytes;
    multipoint->link.received.frames += link->received.frames;
    multipoint->link.received.bytes += link->received.bytes;
    list_remove(&port->node);
    link->port = NULL;
    memory_release(&link->pool->runtime->memory, port, sizeof *port);
}

static void destroy(struct link_queue *link)
{
    struct multipoint *multipoint = link->multipoint;
    if (multipoint->owner)
        multipoint->owner->calls->destroy(multipoint->owner);
    table_destroy(&multipoint->by_address);
    table_destroy(&multipoint->by_mac);
    memory_release(&link->pool->runtime->memory, multipoint, sizeof *multipoint);
}

struct multipoint *multipoint_new(struct pool *pool, const struct link_settings *settings,
                                  struct multipoint_owner *owner)
{
    static const struct link_driver driver = {.destroy = destroy};
    struct memory *memory = &pool->runtime->memory;
    struct multipoint *made = memory_allocate(memory, sizeof *made);
    if (!made)
        return NULL;
    link_init(&made->link, &made->device, &driver, pool, settings);
    made->link.multipoint = made;
    made->device.worth_spinning = true;
    list_init(&made->ports);
    list_init(&made->awaited);
    if (table_init(&made->by_address, memory) < 0 || table_init(&made->by_mac, memory) < 0) {
        destroy(&made->link);
        return NULL;
    }
    made->owner = owner;
    return made;
}

void link_set_upcalls(struct link_queue *link, const struct link_upcalls *upcalls,
                      tcp_flow_finder *find_flow)
{
    link->upcalls = upcalls;
    link->find_flow = find_flow;
    if (!link->multipoint)
        return;
    LIST_EACH (node, &link->multipoint->ports) {
        multipoint_port_of(node)->link->upcalls = upcalls;
        multipoint_port_of(node)->link->find_flow = find_flow;
    }
}
