/* The link driver of a netif device: it polls and feeds the rings, and ends connections. */
#include "drivers/netif/netif.h"

#include <stdio.h>

#include "link/multipoint.h"

static struct netif *netif_of(struct link_queue *link)
{
    return CONTAINER_OF(link, struct netif, link);
}

static struct ring *receiving_ring(struct netif *netif, size_t queue)
{
    return netif->rx_frontend.connection ? &netif->rx_frontend.ring : &netif->consumers[queue].ring;
}

/* The ring on which our frames wait for the peer, or NULL if none does. */
static struct ring *sending_ring(struct netif *netif, size_t queue)
{
    if (netif->producer.connection && tx_producer_awaits_responses(&netif->producer))
        return &netif->producer.ring;
    return netif->rx_backends[queue].wanted ? &netif->rx_backends[queue].ring : NULL;
}

static bool waits_for_peer(struct link_queue *link, uint64_t *progress)
{
    const struct netif *netif = netif_of(link);
    if (!link->device->up) {
        *progress += netif->state;
        return netif->connection.space != NULL;
    }
    if (netif->producer.connection) {
        *progress += netif->producer.ring.consumed;
        return ring_unanswered(&netif->producer.ring) > 0;
    }
    bool waits = false;
    for (size_t queue = 0; queue < netif->queue_count; queue++)
        waits |= rx_backend_waits(&netif->rx_backends[queue], progress);
    return waits;
}

static void end_connection(struct netif *netif, const char *reason)
{
    struct connection *connection = &netif->connection;
    if (!connection->space)
        return;
    /* The stack may hold packets for longer. Their pages stay mapped, but no slot is answered. */
    connection->space->tracker.link = NULL;
    netif->link.rx_budget.borrowed = 0;
    memset(netif->consumers, 0, sizeof netif->consumers);
    memset(netif->rx_backends, 0, sizeof netif->rx_backends);
    netif->queue_count = 1;
    netif->next_queue = 0;
    rx_frontend_stop(&netif->rx_frontend);
    tx_producer_stop(&netif->producer);
    connection->transport->calls->disconnect(connection->transport, reason);
    grant_space_put(connection->space);
    connection->space = NULL;
    connection->fault = NULL;
    netif->state = XENBUS_CLOSED;
    netif->armed = false;
    netif->hung_up = false;
    netif->link.has_more = false;
}

void netif_close(struct netif *netif, const char *reason)
{
    end_connection(netif, reason);
    if (netif->device.up || link_has_peer(&netif->device) ||
        strcmp(reason, netif->device.down_reason) != 0)
        link_lose_peer(&netif->device, reason);
}

void netif_hang_up(struct netif *netif, const char *reason)
{
    if (!netif->device.up) {
        netif_close(netif, reason);
        return;
    }
    (void)snprintf(netif->hang_up_reason, sizeof netif->hang_up_reason, "%s", reason);
    netif->hung_up = true;
    netif->frames_to_drain = RING_SLOTS * (unsigned)netif->queue_count;
}

static void transmit(struct link_queue *link, struct packet_queue *queue)
{
    struct netif *netif = netif_of(link);
    if (netif->producer.connection)
        tx_producer_send(&netif->producer, queue);
    else if (netif->rx_backends[0].connection)
        rx_backend_send(netif->rx_backends, netif->queue_count, queue);
}

static size_t reserve_burst(struct link_queue *link, struct dma_segment *buffers, size_t count)
{
    return tx_producer_reserve_burst(&netif_of(link)->producer, buffers, count);
}

/* Responses that came due after the poll go with the same wake-up. */
static void release_wake_up(struct link_queue *link)
{
    struct netif *netif = netif_of(link);
    if (netif->consumers[0].connection)
        connection_publish(&netif->connection, &netif->consumers[0].ring);
    connection_wake_if_owed(&netif->connection);
}

static uint8_t *reserve_frame(struct link_queue *link, size_t length)
{
    return tx_producer_reserve_frame(&netif_of(link)->producer, length);
}

/* While we are awake, the peer need not wake us. */
static void disarm(struct netif *netif)
{
    for (size_t queue = 0; queue < netif->queue_count; queue++) {
        struct ring *sending = sending_ring(netif, queue);
        if (sending)
            ring_disarm(sending);
        ring_disarm(receiving_ring(netif, queue));
    }
    netif->armed = false;
}

static unsigned reap(struct netif *netif)
{
    if (netif->producer.connection)
        return tx_producer_awaits_responses(&netif->producer) || netif->producer.account.woken
                   ? tx_producer_reap(&netif->producer)
                   : 0;
    unsigned work = 0;
    for (size_t queue = 0; queue < netif->queue_count; queue++)
        work += rx_backend_poll(&netif->rx_backends[queue]);
    return work;
}

/* The queues are served round robin, so that a busy one starves no other. */
static unsigned receive_copies(struct netif *netif, unsigned budget)
{
    unsigned frames = 0;
    bool has_more = false;
    for (size_t i = 0; i < netif->queue_count && !netif->connection.fault; i++) {
        struct tx_consumer *consumer =
            &netif->consumers[(netif->next_queue + i) % netif->queue_count];
        frames += grant_copy_receive(consumer, budget - frames);
        has_more |= ring_unread(&consumer->ring) > 0;
    }
    if (frames > 0)
        netif->next_queue = (netif->next_queue + 1) % netif->queue_count;
    netif->link.has_more = has_more;
    return frames;
}

static unsigned receive(struct netif *netif, unsigned budget)
{
    if (netif->copies)
        return receive_copies(netif, budget);
    const unsigned frames = netif->rx_frontend.connection
                                ? rx_frontend_receive(&netif->rx_frontend, budget)
                                : tx_consumer_receive(&netif->consumers[0], budget);
    netif->link.has_more = ring_unread(receiving_ring(netif, 0)) > 0;
    return frames;
}

/* The link goes down in a poll of its own, so that the stack has acted on the last frames. */
static unsigned drain(struct netif *netif, unsigned budget)
{
    const unsigned frames = receive(netif, MIN(budget, netif->frames_to_drain));
    netif->frames_to_drain -= frames;
    if (frames == 0 && (!netif->link.has_more || netif->frames_to_drain == 0))
        connection_fail(&netif->connection, netif->hang_up_reason);
    return frames;
}

static unsigned poll_device(struct link_queue *link, unsigned budget)
{
    struct netif *netif = netif_of(link);
    struct connection *connection = &netif->connection;
    unsigned work = 0;
    if (netif->events_pending && !netif->hung_up) {
        netif->events_pending = false;
        work += connection->transport->calls->handle_events(connection->transport);
    }
    if (link->device->up) {
        if (netif->armed)
            disarm(netif);
        work += reap(netif);
        if (!connection->fault)
            work += netif->hung_up ? drain(netif, budget) : receive(netif, budget);
    }
    if (connection->fault && !link->is_lent) {
        netif_close(netif, connection->fault);
        work++;
    }
    return work;
}

static bool has_input(const struct ring *ring)
{
    return ring &&
           atomic_load_explicit(&ring->in->produced, memory_order_relaxed) != ring->consumed;
}

static bool is_quiet(struct link_queue *link)
{
    struct netif *netif = netif_of(link);
    bool has_work = netif->events_pending || netif->hung_up;
    for (size_t queue = 0; link->device->up && queue < netif->queue_count; queue++)
        has_work |=
            has_input(receiving_ring(netif, queue)) || has_input(sending_ring(netif, queue));
    /* The poll that follows needs these lines, and so does a reply. */
    if (has_work && link->device->up && netif->connection.uses_runs) {
        tx_consumer_prefetch(&netif->consumers[0]);
        if (netif->producer.connection)
            ring_prefetch_tx(&netif->producer.ring, netif->producer.ring.produced, 1);
    }
    return !has_work;
}

/* False if there is work already. */
static bool arm(struct netif *netif, size_t queue)
{
    struct ring *receiving = receiving_ring(netif, queue);
    if (netif->rx_frontend.connection)
        rx_frontend_refill(&netif->rx_frontend);
    else
        connection_publish(&netif->connection, receiving);
    if (ring_unread(receiving) > 0)
        return false;
    struct ring *sending = sending_ring(netif, queue);
    /* A port that sleeps would not notice that TCP has let go. */
    if (!link_is_one_of_many(&netif->link) && tx_producer_awaits_ack_first(&netif->producer))
        sending = NULL;
    netif->armed = true;
    return ring_arm(receiving) && (!sending || ring_arm(sending));
}

static bool prepare_sleep(struct link_queue *link)
{
    struct netif *netif = netif_of(link);
    if (netif->events_pending || netif->hung_up || netif->connection.fault)
        return false;
    if (!link->device->up)
        return true;
    if (netif->producer.account.woken)
        return false;
    if (netif->producer.connection && !tx_producer_awaits_responses(&netif->producer))
        tx_producer_reap(&netif->producer);
    if (netif->connection.fault)
        return false;
    if (!link->peer_paused && !waits_for_peer(link, &(uint64_t){0}))
        link_stop_checking_peer(link);
    for (size_t queue = 0; queue < netif->queue_count; queue++)
        if (!arm(netif, queue))
            return false;
    return true;
}

/* Page slots take grants from a budget that all links share, so only run slots can be lent. */
static bool change_pool(struct link_queue *link, struct pool *pool)
{
    struct netif *netif = netif_of(link);
    struct grant_space *space = netif->connection.space;
    if (!link->is_lent &&
        (netif->events_pending || netif->hung_up || netif->connection.fault ||
         !netif->connection.uses_runs || !netif->producer.connection ||
         !netif->consumers[0].connection || !tx_producer_is_private(&netif->producer)))
        return false;
    tx_producer_change_pool(&netif->producer, pool);
    region_change_pool(space->region, pool);
    space->tracker.pool = pool;
    slab_move(&space->tracker.records, &pool->runtime->memory);
    return true;
}

static void destroy(struct link_queue *link)
{
    struct netif *netif = netif_of(link);
    struct grant_space *space = netif->connection.space;
    struct transport *transport = netif->connection.transport;
    if (space && transport->calls->leave)
        transport->calls->leave(transport);
    if (space && space->maps_whole_region) {
        tx_producer_recall(&netif->producer);
        space->grants_frozen = true;
    }
    end_connection(netif, NULL);
    transport->calls->destroy(transport);
}

/* The peer's index is only reported here, so one that is out of range is clamped. */
static uint32_t slots_published(const struct ring *ring)
{
    return MIN(atomic_load(&ring->in->produced) - ring->consumed, RING_SLOTS);
}

static struct link_usage usage(struct link_queue *link)
{
    struct netif *netif = netif_of(link);
    const struct grant_budget *budget = netif->connection.space->budget;
    struct link_usage used = {
        .ring_slots = RING_SLOTS * (uint32_t)netif->queue_count,
        .sending_slots = ring_unanswered(&netif->producer.ring),
        .arriving_slots = (uint32_t)link->rx_budget.borrowed,
        .grants = budget ? budget->capacity : 0,
        .grants_held = budget ? budget->held : 0,
    };
    for (size_t queue = 0; queue < netif->queue_count; queue++) {
        used.arriving_slots += slots_published(receiving_ring(netif, queue));
        if (netif->rx_backends[queue].connection)
            used.sending_slots += RING_SLOTS - slots_published(&netif->rx_backends[queue].ring);
    }
    used.arriving_slots = MIN(used.arriving_slots, used.ring_slots);
    return used;
}

void netif_init(struct netif *netif, struct pool *pool, struct transport *transport,
                enum netif_role role, const struct link_settings *settings, unsigned extensions)
{
    static const struct link_driver driver = {
        .transmit = transmit,
        .poll = poll_device,
        .is_quiet = is_quiet,
        .prepare_sleep = prepare_sleep,
        .destroy = destroy,
        .usage = usage,
        .reserve_burst = reserve_burst,
        .reserve_frame = reserve_frame,
        .waits_for_peer = waits_for_peer,
        .change_pool = change_pool,
        .release_wake_up = release_wake_up,
    };
    link_init(&netif->link, &netif->device, &driver, pool, settings);
    netif->device.worth_spinning = true;
    rx_budget_set_ring_size(&netif->link.rx_budget, RING_SLOTS);
    netif->connection.transport = transport;
    netif->queue_count = 1;
    netif->role = role;
    netif->settings = *settings;
    netif->extensions = extensions;
}
