/* The Xen transport's keys, states and retries. */
#include "drivers/xen/end.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "drivers/netif/features.h"
#include "os/clock.h"

#define RETRY_FIRST (10 * MILLISECOND)
#define RETRY_LONGEST SECOND
#define AWAIT_STEP_MILLISECONDS 5

static void store_changed(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct xen_end *end = CONTAINER_OF(watch, struct xen_end, store_watch);
    xenstore_take_news(&end->store);
    netif_schedule_events(&end->netif);
}

static void retry_due(struct timer *timer)
{
    netif_schedule_events(&CONTAINER_OF(timer, struct xen_end, retry)->netif);
}

int xen_end_open(struct xen_end *end, const struct transport_calls *calls,
                 const struct netif_role *role, struct pool *pool, struct poller *poller,
                 const struct link_settings *settings, struct failure *failure)
{
    netif_init(&end->netif, pool, &end->transport, role, settings, 0);
    end->transport.calls = calls;
    end->poller = poller;
    end->store_watch.ready = store_changed;
    end->retry.fire = retry_due;
    end->retry_delay = RETRY_FIRST;
    return xenstore_open(&end->store, failure);
}

int xen_end_watch(struct xen_end *end, struct failure *failure)
{
    const int error =
        xenstore_watch(&end->store, end->peer_folder, KEY_STATE)
            ? poller_set(end->poller, &end->store_watch, end->store.watch_fd, POLLER_READABLE)
            : -errno;
    if (error)
        return error_set(failure, -EIO, "cannot watch %s: %s; raise xenstored's quota of watches",
                         end->peer_folder, strerror(-error));
    netif_schedule_events(&end->netif);
    return 0;
}

void xen_end_close(struct xen_end *end)
{
    timer_cancel(&end->netif.link.pool->runtime->timers, &end->retry);
    poller_remove(end->poller, &end->store_watch);
    channels_close(&end->channels);
    xenstore_close(&end->store);
}

enum netif_state xen_end_peer_state(struct xen_end *end)
{
    const char *text = xenstore_read(&end->store, end->peer_folder, KEY_STATE);
    uint32_t state;
    if (!text)
        return XENBUS_UNKNOWN;

    /* Neither role acts on Initialised, so that stands for all that a netif has no use for. */
    return key_parse(text, &state) && state > XENBUS_UNKNOWN && state <= XENBUS_CLOSED
               ? (enum netif_state)state
               : XENBUS_INITIALISED;
}

void xen_end_retry_later(struct xen_end *end)
{
    struct runtime *runtime = end->netif.link.pool->runtime;
    timer_arm(&runtime->timers, &end->retry, runtime->now + end->retry_delay);
    end->retry_delay = MIN(2 * end->retry_delay, RETRY_LONGEST);
}

void xen_end_part(struct xen_end *end, enum netif_state state, const char *reason)
{
    channels_unbind(&end->channels);
    (void)xen_publish(&end->transport, state);
    if (end->netif.device.up)
        end->retry_delay = RETRY_FIRST;
    if (reason)
        xen_end_retry_later(end);
}

bool xen_end_await(struct xen_end *end, bool (*condition)(struct xen_end *end))
{
    const uint64_t deadline = sheaf_now() + XEN_PARTING_WAIT;
    while (!condition(end)) {
        if (sheaf_now() >= deadline)
            return false;
        poll(NULL, 0, AWAIT_STEP_MILLISECONDS);
    }
    return true;
}

/* On Xen the MTU is no matter between the ends: whoever makes an interface tells the frontend. */
static bool is_mtu(const char *key)
{
    return strcmp(key, KEY_MTU) == 0;
}

void xen_write_key(struct transport *transport, const char *key, uint32_t value)
{
    struct xen_end *end = xen_end_of(transport);
    if (!is_mtu(key) && !xenstore_write_number(&end->store, end->folder, key, value) &&
        !end->write_error)
        end->write_error = errno;
}

const char *xen_read_key(struct transport *transport, const char *key)
{
    struct xen_end *end = xen_end_of(transport);
    if (!is_mtu(key))
        return xenstore_read(&end->store, end->peer_folder, key);
    return end->netif.settings.mtu ? NULL : xenstore_read(&end->store, end->folder, key);
}

/* A write would bring back keys that were removed, and a state that stays wakes the peer in vain.
 */
const char *xen_publish(struct transport *transport, enum netif_state state)
{
    struct xen_end *end = xen_end_of(transport);
    uint32_t present;
    const bool exists = xenstore_read_number(&end->store, end->folder, KEY_STATE, &present);
    if (exists && present != state && !end->write_error)
        xen_write_key(transport, KEY_STATE, state);
    const int error = exists ? end->write_error : ENOENT;
    end->write_error = 0;
    if (!error || state >= XENBUS_CLOSING) /* `reason` may be in use then */
        return NULL;
    (void)snprintf(end->reason, sizeof end->reason, "cannot write to xenstore: %s",
                   strerror(error));
    return end->reason;
}

void xen_notify(struct transport *transport, uint32_t channel)
{
    channels_notify(&xen_end_of(transport)->channels, channel);
}
