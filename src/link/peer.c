#include "link/peer.h"

#include "link/link.h"

#define CHECK_INTERVAL (100 * MILLISECOND)

static void check_later(struct link_queue *link, uint64_t delay)
{
    struct runtime *runtime = link->pool->runtime;
    timer_arm(&runtime->timers, &link->peer_check.timer, runtime->now + delay);
}

static void check_due(struct timer *timer)
{
    link_check_peer(CONTAINER_OF(timer, struct link_queue, peer_check.timer));
}

void link_check_peer(struct link_queue *link)
{
    struct peer_check *check = &link->peer_check;
    const bool was_paused = link->peer_paused;
    uint64_t progress = link->received.frames;
    const bool waits = link->device->driver->waits_for_peer(link, &progress);
    link->peer_paused = waits && check->waited && progress == check->progress;
    check->waited = waits;
    check->progress = progress;
    if (waits)
        check_later(link, link->peer_paused ? LINK_PAUSE_REPORT_INTERVAL : CHECK_INTERVAL);
    if ((was_paused || link->peer_paused) && link->upcalls && link->upcalls->paused)
        link->upcalls->paused(link->upper);
}

void link_start_checking_peer(struct link_queue *link)
{
    link->peer_check.timer.fire = check_due;
    check_later(link, CHECK_INTERVAL);
}

void link_stop_checking_peer(struct link_queue *link)
{
    timer_cancel(&link->pool->runtime->timers, &link->peer_check.timer);
    link->peer_check.waited = false;
    link->peer_paused = false;
}
