/* A link's life and state, and the calls between its driver and the layer above. */
#include "link/link.h"

#include "link/backlog.h"
#include "link/impairment.h"
#include "link/peer.h"
#include "wire/ethernet.h"

#define MAC_GROUP_BIT 0x1
#define MAC_LOCAL_BIT 0x2

static struct mac_address usable_mac(struct runtime *runtime, struct mac_address mac)
{
    if (!mac_is_zero(&mac))
        return mac;
    const uint64_t random = runtime_random(runtime);
    memcpy(mac.bytes, &random, sizeof mac.bytes);
    mac.bytes[0] = (uint8_t)((mac.bytes[0] & ~MAC_GROUP_BIT) | MAC_LOCAL_BIT);
    return mac;
}

void link_init(struct link *link, const struct link_driver *driver, struct pool *pool,
               const struct link_settings *settings)
{
    *link = (struct link){
        .driver = driver,
        .pool = pool,
        .mac = usable_mac(pool->runtime, settings->mac),
        .backlog_bytes = LINK_BACKLOG_BYTES,
        .abilities.mtu = settings->mtu ? settings->mtu : LINK_MTU_DEFAULT,
        .abilities.dma = {.segments = 1, .segment_size = LINK_FRAME_MAX, .total = LINK_FRAME_MAX},
    };
    list_init(&link->waiters);
}

static void report_change(struct link *link)
{
    if (link->upcalls)
        link->upcalls->changed(link->upper);
}

void link_set_up(struct link *link, const struct link_abilities *abilities)
{
    link->abilities = *abilities;
    link->up = true;
    link->down_reason[0] = '\0';
    link_stop_checking_peer(link);
    backlog_refit(link);
    report_change(link);
}

static void stop_sending(struct link *link)
{
    link->up = false;
    link_stop_checking_peer(link);
    packet_queue_drop(link->pool, &link->backlog, DROP_LINK_DOWN);
    if (link->impairment)
        impairment_drop_all(link->impairment);
}

void link_set_down(struct link *link, const char *reason)
{
    size_t length = 0;
    for (; length < LINK_REASON_SIZE - 1 && reason[length]; length++)
        link->down_reason[length] = reason[length];
    link->down_reason[length] = '\0';
    link->has_more = false;
    stop_sending(link);
    if (link->abilities.peer != LINK_PEER_UNKNOWN)
        link_await_peer(link);
    report_change(link);
}

void link_lose_peer(struct link *link, const char *reason)
{
    if (link->coalescer.held)
        coalesce_flush(link);
    link->lost_peer = MAX(link->lost_peer, link->abilities.peer);
    link->abilities.peer = LINK_PEER_UNKNOWN;
    link_set_down(link, reason);
}

void link_deliver(struct link *link, struct packet *packet)
{
    uint64_t *events = link->pool->runtime->counters.events;
    events[EVENT_FRAMES_RECEIVED]++;
    events[EVENT_LARGE_FRAMES_RECEIVED] += packet->segment_size != 0;
    events[EVENT_FRAME_BYTES_RECEIVED] += packet->chain.length;
    link->received.frames++;
    link->received.bytes += packet->chain.length;
    if (link->capture && !link->is_loopback) {
        link->capture->copy(link->capture, packet);
        link->capture->record(link->capture);
    }
    if (link->coalescing)
        coalesce(link, packet);
    else if (link->upcalls)
        link->upcalls->receive(link->upper, packet);
    else
        packet_drop(link->pool, packet, DROP_LINK_DOWN);
}

void link_send(struct link *link, struct packet *packet)
{
    if (!link->up) {
        packet_drop(link->pool, packet, DROP_LINK_DOWN);
        return;
    }
    if (!backlog_admit(link, packet))
        return;
    link_wake(link);
    if (link->impairment)
        impairment_add(link->impairment, packet);
    else
        backlog_add(link, packet);
}

static void resume_first(struct link *link)
{
    struct link_waiter *waiter = CONTAINER_OF(list_pop(&link->waiters), struct link_waiter, node);
    waiter->resume(waiter);
}

void link_flush(struct link *link)
{
    if (link->has_claims && link->up) {
        link->driver->transmit(link, &(struct packet_queue){0});
        link_await_peer(link);
    }
    link->has_claims = false;
    if (link->impairment)
        impairment_flush(link->impairment);
    else if (link->backlog.head)
        backlog_transmit(link);
    if (!list_is_empty(&link->waiters) && link_has_room(link))
        resume_first(link);
}

void link_begin_batch(struct link *link)
{
    link->batch_cut = false;
    link->coalescing =
        link->find_stream && !(link->abilities.offloads & (LINK_TSO_IPV4 | LINK_TSO_IPV6));
}

void link_end_batch(struct link *link)
{
    link->coalescing = false;
    if (link->coalescer.held)
        coalesce_flush(link);
}

unsigned link_poll(struct link *link, unsigned budget)
{
    if (!link->driver->poll)
        return 0;
    link_begin_batch(link);
    const unsigned work = link->driver->poll(link, budget);
    link_end_batch(link);
    if (link->peer_paused && work)
        link_check_peer(link);
    return work;
}

bool link_prepare_sleep(struct link *link)
{
    return !link->driver->prepare_sleep || link->driver->prepare_sleep(link);
}

bool link_is_sending(const struct link *link)
{
    return link->backlog.head || (link->impairment && impairment_holds_frames(link->impairment));
}

void link_destroy(struct link *link)
{
    stop_sending(link);
    while (!list_is_empty(&link->waiters))
        resume_first(link);
    if (link->impairment)
        impairment_free(link->impairment);
    link->impairment = NULL;
    link->upcalls = NULL;
    link->driver->destroy(link);
}
