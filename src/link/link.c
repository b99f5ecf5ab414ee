/* The life cycle and state of devices and queues, and the receive path from driver to stack. */
#include "link/link.h"

#include "link/internal.h"
#include "link/offload.h"
#include "wire/ethernet.h"

#define MAC_GROUP_BIT 0x1
#define MAC_LOCAL_BIT 0x2

#define PEER_CHECK_INTERVAL (100 * MILLISECOND)

static struct mac_address usable_mac(struct runtime *runtime, struct mac_address mac)
{
    if (!mac_is_zero(&mac))
        return mac;
    const uint64_t random = runtime_random(runtime);
    memcpy(mac.bytes, &random, sizeof mac.bytes);
    mac.bytes[0] = (uint8_t)((mac.bytes[0] & ~MAC_GROUP_BIT) | MAC_LOCAL_BIT);
    return mac;
}

void link_init(struct link_queue *link, struct link_device *device,
               const struct link_driver *driver, struct pool *pool,
               const struct link_settings *settings)
{
    *device = (struct link_device){
        .driver = driver,
        .mac = usable_mac(pool->runtime, settings->mac),
        .caps.mtu = settings->mtu ? settings->mtu : LINK_MTU_DEFAULT,
        .caps.dma = link_dma_limits(1),
    };
    list_init(&device->queues);
    link_add_queue(link, device, pool);
}

void link_add_queue(struct link_queue *link, struct link_device *device, struct pool *pool)
{
    *link =
        (struct link_queue){.device = device, .pool = pool, .backlog_limit = LINK_BACKLOG_BYTES};
    list_init(&link->waiters);
    list_append(&device->queues, &link->node);
}

static struct link_queue *queue_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct link_queue, node);
}

static void check_later(struct link_queue *link, uint64_t delay)
{
    struct runtime *runtime = link->pool->runtime;
    timer_arm(&runtime->timers, &link->peer_check.timer, runtime->now + delay);
}

/* Asks the driver, updates `peer_paused`, and reports a pause or its end. */
static void check_peer(struct timer *timer)
{
    struct link_queue *link = CONTAINER_OF(timer, struct link_queue, peer_check.timer);
    struct peer_check *check = &link->peer_check;
    const bool was_paused = link->peer_paused;
    uint64_t progress = link->received.frames;
    const bool waits = link->device->driver->waits_for_peer(link, &progress);
    link->peer_paused = waits && check->waited && progress == check->progress;
    check->waited = waits;
    check->progress = progress;
    if (waits) {
        link_wake(link); /* its driver may have put off looking at the peer's progress */
        check_later(link, link->peer_paused ? LINK_PAUSE_REPORT_INTERVAL : PEER_CHECK_INTERVAL);
    }
    if ((was_paused || link->peer_paused) && link->upcalls && link->upcalls->paused)
        link->upcalls->paused(link->upper);
}

void link_start_checking_peer(struct link_queue *link)
{
    link->peer_check.timer.fire = check_peer;
    check_later(link, PEER_CHECK_INTERVAL);
}

void link_stop_checking_peer(struct link_queue *link)
{
    timer_cancel(&link->pool->runtime->timers, &link->peer_check.timer);
    link->peer_check.waited = false;
    link->peer_paused = false;
}

static void report_change(struct link_queue *link)
{
    if (link->upcalls)
        link->upcalls->changed(link->upper);
}

void link_set_up(struct link_device *device, const struct link_capabilities *caps)
{
    device->caps = *caps;
    device->up = true;
    device->is_refused = false;
    device->down_reason[0] = '\0';
    LIST_EACH (node, &device->queues) {
        struct link_queue *link = queue_at(node);
        link_stop_checking_peer(link);
        backlog_recheck(link);
        report_change(link);
    }
}

static void stop_sending(struct link_queue *link)
{
    link_stop_checking_peer(link);
    packet_queue_drop(link->pool, &link->backlog, DROP_LINK_DOWN);
    if (link->impairment)
        impairment_drop_all(link->impairment);
}

void link_set_down(struct link_device *device, const char *reason)
{
    size_t length = 0;
    for (; length < LINK_REASON_SIZE - 1 && reason[length]; length++)
        device->down_reason[length] = reason[length];
    device->down_reason[length] = '\0';
    device->up = false;
    LIST_EACH (node, &device->queues) {
        struct link_queue *link = queue_at(node);
        link->has_more = false;
        stop_sending(link);
        if (link_has_peer(device))
            link_await_peer(link);
        report_change(link);
    }
}

void link_lose_peer(struct link_device *device, const char *reason)
{
    LIST_EACH (node, &device->queues) {
        struct link_queue *link = queue_at(node);
        gro_flush(link);
        link->lost_peer = MAX(link->lost_peer, device->caps.peer);
    }
    device->caps.peer = LINK_PEER_UNKNOWN;
    link_set_down(device, reason);
}

/* Only a stack's own TCP knows BIG TCP, so whatever else is above the link gets smaller frames. */
static void deliver_in_pieces(struct link_queue *link, struct packet *frame)
{
    const bool bare_ip = link->device->bare_ip;
    if (!offload_locate(link->pool, frame, bare_ip)) {
        packet_drop(link->pool, frame, DROP_BAD_OFFLOAD);
        return;
    }
    struct packet_queue pieces = gso_split(link->pool, frame, bare_ip, LINK_FRAME_MAX);
    while (pieces.head)
        link_deliver(link, packet_queue_pop(&pieces));
}

void link_deliver_big(struct link_queue *link, struct packet *frame)
{
    if (link->find_flow)
        link_deliver(link, frame);
    else
        deliver_in_pieces(link, frame);
}

void link_deliver(struct link_queue *link, struct packet *packet)
{
    if (link->steering && link->steering->takes(link->steering, packet))
        return;
    uint64_t *events = link->pool->runtime->counters.events;
    events[EVENT_FRAMES_RECEIVED]++;
    events[EVENT_LARGE_FRAMES_RECEIVED] += packet->segment_size != 0;
    events[EVENT_FRAME_BYTES_RECEIVED] += packet->chain.length;
    link->received.frames++;
    link->received.bytes += packet->chain.length;
    if (link->capture && !link->device->is_loopback) {
        link->capture->copy(link->capture, packet);
        link->capture->record(link->capture, true);
    }
    if (link->gro_enabled)
        gro_receive(link, packet);
    else if (link->upcalls)
        link->upcalls->receive(link->upper, packet);
    else
        packet_drop(link->pool, packet, DROP_LINK_DOWN);
    if (rx_budget_should_stop_poll(&link->rx_budget))
        link->stop_polling = true;
}

static void resume_first(struct link_queue *link)
{
    struct link_waiter *waiter = CONTAINER_OF(list_pop(&link->waiters), struct link_waiter, node);
    waiter->resume(waiter);
}

void link_resume_all(struct link_queue *link)
{
    while (!list_is_empty(&link->waiters))
        resume_first(link);
}

void link_flush(struct link_queue *link)
{
    if (link->has_unpublished_burst && link->device->up) {
        link->device->driver->transmit(link, &(struct packet_queue){0});
        link_await_peer(link);
    }
    link->has_unpublished_burst = false;
    if (link->impairment)
        impairment_flush(link->impairment);
    else if (link->backlog.head)
        backlog_transmit(link);
    if (!list_is_empty(&link->waiters) && link_has_room(link))
        resume_first(link);
}

void link_release_wake_up(struct link_queue *link)
{
    if (link->holds_wake_up && link->device->up && link->device->driver->release_wake_up)
        link->device->driver->release_wake_up(link);
    link->holds_wake_up = false;
}

void link_begin_batch(struct link_queue *link)
{
    link->stop_polling = false;
    link->gro_enabled =
        link->find_flow && !(link->device->caps.offloads & (LINK_TSO_IPV4 | LINK_TSO_IPV6));
}

void link_end_batch(struct link_queue *link)
{
    link->gro_enabled = false;
    if (link->gro.held)
        gro_flush(link);
}

unsigned link_poll(struct link_queue *link, unsigned budget)
{
    if (!link->device->driver->poll)
        return 0;
    link_begin_batch(link);
    const unsigned work = link->device->driver->poll(link, budget);
    link_end_batch(link);
    if (link->peer_paused && work)
        check_peer(&link->peer_check.timer);
    return work;
}

bool link_prepare_sleep(struct link_queue *link)
{
    return !link->device->driver->prepare_sleep || link->device->driver->prepare_sleep(link);
}

bool link_is_sending(const struct link_queue *link)
{
    return link->backlog.head || (link->impairment && impairment_holds_frames(link->impairment));
}

void link_destroy(struct link_queue *link)
{
    list_remove(&link->node);
    if (list_is_empty(&link->device->queues))
        link->device->up = false;
    stop_sending(link);
    link_resume_all(link);
    if (link->impairment)
        impairment_free(link->impairment);
    link->impairment = NULL;
    link->upcalls = NULL;
    link->device->driver->destroy(link);
}
