#include "buf/copy_out.h"
#include "net/icmp.h"
#include "net/nd.h"

#define SOLICITATIONS_MAX 3
#define FIRST_PROBE_DELAY (5 * SECOND)
#define LINK_WAIT (30 * SECOND)
#define MEMORY_SHARE 32
#define NEIGHBOURS_MIN 16
#define EVICTION_CANDIDATES 8

static struct neighbour *neighbour_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct neighbour, node);
}

int neighbour_table_init(struct net *net)
{
    const size_t affordable = net->runtime->memory.limit / MEMORY_SHARE / sizeof(struct neighbour);
    net->neighbours.limit = MAX(NEIGHBOURS_MIN, MIN(NEIGHBOURS_MAX, affordable));
    list_init(&net->neighbours.by_age);
    return table_init(&net->neighbours.table, &net->runtime->memory);
}

/* ---- Frames that wait ---- */

static struct packet_queue take_queue(struct neighbour *neighbour)
{
    struct neighbour_table *neighbours = &neighbour->interface->net->neighbours;
    const struct packet_queue queue = neighbour->queue;
    neighbour->queue = (struct packet_queue){0};
    neighbours->queued_frames -= queue.count;
    neighbours->queued_bytes -= queue.bytes;
    return queue;
}

/* Each neighbour may hold one short frame whatever the others do, so a flood starves nobody. */
static bool has_room(const struct neighbour *neighbour, size_t length)
{
    const struct net *net = neighbour->interface->net;
    const struct packet_queue *queue = &neighbour->queue;
    if (memory_is_tight(&net->runtime->memory) && net->neighbours.queued_frames >= NEIGHBOURS_MIN)
        return false;
    if (queue->count == 0 && length <= INLINE_SIZE)
        return true;
    return queue->count < NEIGHBOUR_QUEUE_FRAMES &&
           queue->bytes + length <= NEIGHBOUR_QUEUE_BYTES &&
           net->neighbours.queued_frames < NEIGHBOUR_TOTAL_FRAMES &&
           net->neighbours.queued_bytes + length <= NEIGHBOUR_TOTAL_BYTES;
}

static void enqueue(struct neighbour *neighbour, struct packet *packet)
{
    struct net *net = neighbour->interface->net;
    while (!has_room(neighbour, packet->chain.length)) {
        struct packet *oldest = packet_queue_pop(&neighbour->queue);
        if (!oldest) {
            packet_drop(net->pool, packet, DROP_NEIGHBOUR_FULL);
            return;
        }
        net->neighbours.queued_frames--;
        net->neighbours.queued_bytes -= oldest->chain.length;
        packet_drop(net->pool, oldest, DROP_NEIGHBOUR_FULL);
    }
    if (!chain_copy_out(net->pool, &packet->chain)) {
        packet_drop(net->pool, packet, DROP_NO_MEMORY);
        return;
    }
    net->neighbours.queued_frames++;
    net->neighbours.queued_bytes += packet->chain.length;
    packet_queue_push(&neighbour->queue, packet);
}

/* ---- The table ---- */

static uint32_t hash_of(const struct interface *interface, const struct ip_address *address)
{
    return (uint32_t)net_hash(interface->net, NET_HASH_NEIGHBOUR, address, interface->index);
}

struct neighbour *neighbour_find(const struct interface *interface,
                                 const struct ip_address *address)
{
    const struct table *table = &interface->net->neighbours.table;
    TABLE_EACH_MATCH (entry, table, hash_of(interface, address)) {
        struct neighbour *neighbour = CONTAINER_OF(entry, struct neighbour, entry);
        if (neighbour->interface == interface && ip_equal(&neighbour->address, address))
            return neighbour;
    }
    return NULL;
}

static void discard(struct neighbour *neighbour, enum drop_reason reason)
{
    struct net *net = neighbour->interface->net;
    struct packet_queue queue = take_queue(neighbour);
    packet_queue_drop(net->pool, &queue, reason);
    net_disarm(net, &neighbour->timer);
    table_remove(&net->neighbours.table, &neighbour->entry);
    list_remove(&neighbour->node);
    memory_release(&net->runtime->memory, neighbour, sizeof *neighbour);
    net_invalidate_paths(net);
}

/* Evicts the oldest entry, but passes over a few that are in use. */
static void evict(struct net *net)
{
    struct list *by_age = &net->neighbours.by_age;
    for (unsigned passed = 0; passed < EVICTION_CANDIDATES; passed++) {
        if (neighbour_of(by_age->ends.next)->trusted_until <= net->runtime->now)
            break;
        struct list_node *spared = by_age->ends.next;
        list_remove(spared);
        list_append(by_age, spared);
    }
    net_count(net, EVENT_NEIGHBOUR_EVICTIONS);
    discard(neighbour_of(by_age->ends.next), DROP_NEIGHBOUR_FULL);
}

/* ---- Reachability ---- */

static void solicit(struct neighbour *neighbour)
{
    struct interface *interface = neighbour->interface;
    const bool is_probe = neighbour->state == NEIGHBOUR_PROBE;
    neighbour->awaits_link = !interface->link->device->up;
    if (neighbour->awaits_link) {
        neighbour->solicitations = 0;
        net_arm(interface->net, &neighbour->timer, LINK_WAIT);
        return;
    }
    neighbour->solicitations++;
    if (ip_is_v4(&neighbour->address)) {
        net_arm(interface->net, &neighbour->timer, SECOND);
        arp_solicit(interface, &neighbour->address, is_probe ? &neighbour->mac : NULL);
    } else {
        net_arm(interface->net, &neighbour->timer, interface->retransmit_time);
        nd_solicit(interface, &neighbour->address, is_probe);
    }
}

static void enter(struct neighbour *neighbour, enum neighbour_state state)
{
    const struct net *net = neighbour->interface->net;
    neighbour->state = (uint8_t)state;
    neighbour->solicitations = 0;
    neighbour->awaits_link = false;
    net_disarm(net, &neighbour->timer);
    switch (state) {
    case NEIGHBOUR_INCOMPLETE:
    case NEIGHBOUR_STALE:
        neighbour->trusted_until = 0;
        break;
    case NEIGHBOUR_REACHABLE:
        neighbour->trusted_until = net->runtime->now + neighbour->interface->reachable_time;
        break;
    case NEIGHBOUR_DELAY:
        neighbour->trusted_until = NEVER;
        net_arm(net, &neighbour->timer, FIRST_PROBE_DELAY);
        break;
    case NEIGHBOUR_PROBE:
        solicit(neighbour);
        break;
    }
}

/* The entry is removed first, because a transport that hears of the failure may send again. */
static void fail(struct neighbour *neighbour)
{
    struct interface *interface = neighbour->interface;
    struct net *net = interface->net;
    struct packet_queue queue = take_queue(neighbour);
    net_count(net, EVENT_NEIGHBOUR_FAILURES);
    route_gateway_failed(interface, &neighbour->address);
    destination_forget_redirects(interface, &neighbour->address);
    discard(neighbour, DROP_NO_NEIGHBOUR);
    for (const struct packet *packet = queue.head; packet; packet = packet->next)
        icmp_report_host_unreachable(interface, packet);
    packet_queue_drop(net->pool, &queue, DROP_NO_NEIGHBOUR);
}

static void time_out(struct timer *timer)
{
    struct neighbour *neighbour = CONTAINER_OF(timer, struct neighbour, timer);
    const struct interface *interface = neighbour->interface;
    const bool link_is_up = interface->link->device->up;
    /* Solicitations to a paused peer do not count, and none is added behind a stuck queue. */
    const bool is_paused = link_is_up && peer_is_paused(interface, &neighbour->address);
    if (is_paused)
        neighbour->solicitations = 0;
    if (neighbour->awaits_link && !link_is_up)
        discard(neighbour, DROP_LINK_DOWN);
    else if (neighbour->state == NEIGHBOUR_DELAY)
        enter(neighbour, NEIGHBOUR_PROBE);
    else if (is_paused && link_is_sending(link_toward(interface->link, &neighbour->address)))
        net_arm(interface->net, timer, SECOND);
    else if (neighbour->solicitations < SOLICITATIONS_MAX || !link_is_up)
        solicit(neighbour);
    else
        fail(neighbour);
}

struct neighbour *neighbour_find_or_add(struct interface *interface,
                                        const struct ip_address *address)
{
    struct neighbour_table *neighbours = &interface->net->neighbours;
    struct neighbour *neighbour = neighbour_find(interface, address);
    if (neighbour)
        return neighbour;
    neighbour = memory_allocate(&interface->net->runtime->memory, sizeof *neighbour);
    if (!neighbour)
        return NULL;
    if (neighbours->table.count == neighbours->limit)
        evict(interface->net);
    *neighbour = (struct neighbour){
        .state = NEIGHBOUR_INCOMPLETE,
        .address = *address,
        .interface = interface,
        .timer.fire = time_out,
    };
    table_insert(&neighbours->table, &neighbour->entry, hash_of(interface, address));
    list_append(&neighbours->by_age, &neighbour->node);
    return neighbour;
}

bool neighbour_use(struct neighbour *neighbour)
{
    if (neighbour->state == NEIGHBOUR_INCOMPLETE)
        return false;
    if (neighbour->trusted_until <= neighbour->interface->net->runtime->now)
        enter(neighbour, NEIGHBOUR_DELAY);
    return true;
}

bool neighbour_resolve(struct neighbour *neighbour)
{
    if (neighbour->state != NEIGHBOUR_INCOMPLETE)
        return true;
    if (!timer_is_armed(&neighbour->timer))
        solicit(neighbour);
    return false;
}

void neighbour_send(struct neighbour *neighbour, struct packet *packet)
{
    if (!neighbour_use(neighbour)) {
        enqueue(neighbour, packet);
        neighbour_resolve(neighbour);
        return;
    }
    ethernet_set_destination(packet->chain.head->data, &neighbour->mac);
    link_send(link_toward(neighbour->interface->link, &neighbour->address), packet);
}

static void set_link_address(struct neighbour *neighbour, const struct mac_address *mac,
                             enum neighbour_state state)
{
    struct packet_queue queue = take_queue(neighbour);
    /* A router's cached next hops hold the link address itself. */
    if (neighbour->interface->net->is_router)
        net_invalidate_paths(neighbour->interface->net);
    neighbour->mac = *mac;
    enter(neighbour, state);
    while (queue.count > 0)
        neighbour_send(neighbour, packet_queue_pop(&queue));
}

void neighbour_learn(struct interface *interface, const struct ip_address *address,
                     const struct mac_address *mac)
{
    struct neighbour *neighbour = neighbour_find_or_add(interface, address);
    if (neighbour)
        neighbour_advertised(neighbour, mac, false, true);
}

void neighbour_advertised(struct neighbour *neighbour, const struct mac_address *mac,
                          bool solicited, bool override)
{
    const bool is_incomplete = neighbour->state == NEIGHBOUR_INCOMPLETE;
    if (!mac || (!is_incomplete && mac_equal(mac, &neighbour->mac))) {
        if (solicited)
            neighbour_confirm(neighbour);
    } else if (is_incomplete || override) {
        set_link_address(neighbour, mac, solicited ? NEIGHBOUR_REACHABLE : NEIGHBOUR_STALE);
    } else if (neighbour->state == NEIGHBOUR_REACHABLE) {
        enter(neighbour, NEIGHBOUR_STALE);
    }
}

void neighbour_confirm(struct neighbour *neighbour)
{
    if (neighbour->state != NEIGHBOUR_INCOMPLETE)
        enter(neighbour, NEIGHBOUR_REACHABLE);
}

void neighbour_restart_all(struct interface *interface)
{
    LIST_EACH (node, &interface->net->neighbours.by_age) {
        struct neighbour *neighbour = neighbour_of(node);
        if (neighbour->interface != interface)
            continue;
        if (neighbour->queue.count == 0) {
            discard(neighbour, DROP_LINK_DOWN);
            continue;
        }
        enter(neighbour, NEIGHBOUR_INCOMPLETE);
        solicit(neighbour);
    }
}

void neighbour_remove(struct interface *interface, const struct ip_address *address)
{
    struct neighbour *neighbour = neighbour_find(interface, address);
    if (neighbour)
        discard(neighbour, DROP_NO_NEIGHBOUR);
}

void neighbour_remove_all(struct interface *interface)
{
    LIST_EACH (node, &interface->net->neighbours.by_age) {
        if (neighbour_of(node)->interface == interface)
            discard(neighbour_of(node), DROP_LINK_DOWN);
    }
}
