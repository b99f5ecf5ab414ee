#include "drivers/xen/device.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "drivers/netif/xenbus.h"
#include "os/clock.h"

#define RETRY_FIRST (10 * MILLISECOND)
#define RETRY_LONGEST SECOND
#define WAIT_STEP_MILLISECONDS 5

static void store_changed(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct xen_device *device = CONTAINER_OF(watch, struct xen_device, store_watch);
    char message[XENSTORE_PAYLOAD_MAX]; /* which only says that something changed */
    const ssize_t ignored = read(device->store.watch_fd, message, sizeof message);
    (void)ignored;
    netif_schedule_events(&device->netif);
}

static void retry_due(struct timer *timer)
{
    netif_schedule_events(&CONTAINER_OF(timer, struct xen_device, retry)->netif);
}

/* An event only ends the poller's sleep. The kernel masks a port as it reports it. */
static void take_event(struct poller_watch *watch, unsigned events)
{
    (void)events;
    const struct xen_device *device = CONTAINER_OF(watch, struct xen_device, event_watch);
    const xenevtchn_port_or_error_t port = xen.xenevtchn_pending(device->events);
    if (port >= 0)
        xen.xenevtchn_unmask(device->events, (evtchn_port_t)port);
}

static int open_event_channels(struct xen_device *device, struct sheaf_error *error)
{
    device->events = xen.xenevtchn_open(&xen.null_logger, 0);
    if (!device->events)
        return xen_explain_open_failure(error, "evtchn", "xen-evtchn");
    const int fd = xen.xenevtchn_fd(device->events);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    const int result = poller_set(device->poller, &device->event_watch, fd, POLLER_READABLE);
    if (result < 0)
        error_set(error, result, "cannot watch /dev/xen/evtchn: %s; free memory",
                  strerror(-result));
    return result;
}

bool xen_device_add_channel(struct xen_device *device, xenevtchn_port_or_error_t port)
{
    if (port >= 0)
        device->ports[device->channel_count++] = (evtchn_port_t)port;
    return port >= 0;
}

void xen_device_unbind_channels(struct xen_device *device)
{
    for (size_t i = 0; i < device->channel_count; i++)
        if (i == 0 || device->ports[i] != device->ports[i - 1])
            xen.xenevtchn_unbind(device->events, device->ports[i]);
    device->channel_count = 0;
}

/* From now on a change of the peer's state runs the role's `handle_events`. */
static int watch_peer(struct xen_device *device, struct sheaf_error *error)
{
    const int result = xenstore_watch(&device->store, device->peer_directory, KEY_STATE)
                           ? poller_set(device->poller, &device->store_watch,
                                        device->store.watch_fd, POLLER_READABLE)
                           : -errno;
    if (result)
        return error_set(error, -EIO, "cannot watch %s: %s; raise xenstored's quota of watches",
                         device->peer_directory, strerror(-result));
    netif_schedule_events(&device->netif);
    return 0;
}

void xen_device_free(struct xen_device *device)
{
    timer_cancel(&device->netif.link.pool->runtime->timers, &device->retry);
    poller_remove(device->poller, &device->store_watch);
    poller_remove(device->poller, &device->event_watch);
    if (device->events)
        xen.xenevtchn_close(device->events);
    xenstore_close(&device->store);
    memory_release(xen_device_memory(device), device, device->role->size);
}

enum netif_state xen_device_peer_state(struct xen_device *device)
{
    const char *text = xenstore_read(&device->store, device->peer_directory, KEY_STATE);
    uint32_t state;
    if (!text)
        return XENBUS_UNKNOWN;

    /* Neither role acts on Initialised, so it stands for every state that netif does not use. */
    return key_parse(text, &state) && state > XENBUS_UNKNOWN && state <= XENBUS_CLOSED
               ? (enum netif_state)state
               : XENBUS_INITIALISED;
}

bool xen_device_peer_has_left(struct xen_device *device)
{
    return xen_device_peer_state(device) != XENBUS_CONNECTED;
}

void xen_device_retry_later(struct xen_device *device)
{
    struct runtime *runtime = device->netif.link.pool->runtime;
    timer_arm(&runtime->timers, &device->retry, runtime->now + device->retry_delay);
    device->retry_delay = MIN(2 * device->retry_delay, RETRY_LONGEST);
}

void xen_device_disconnect(struct xen_device *device, enum netif_state state, const char *reason)
{
    xen_device_unbind_channels(device);
    (void)xen_publish(&device->transport, state);
    if (device->netif.device.up)
        device->retry_delay = RETRY_FIRST;
    if (reason)
        xen_device_retry_later(device);
}

bool xen_device_wait_for(struct xen_device *device, bool (*condition)(struct xen_device *device))
{
    const uint64_t deadline = sheaf_now() + XEN_CLOSE_TIMEOUT;
    while (!condition(device)) {
        if (sheaf_now() >= deadline)
            return false;
        poll(NULL, 0, WAIT_STEP_MILLISECONDS);
    }
    return true;
}

/* On Xen the ends do not negotiate the MTU. Whoever makes an interface tells the frontend. */
static bool is_mtu(const char *key)
{
    return strcmp(key, KEY_MTU) == 0;
}

void xen_write_key(struct transport *transport, const char *key, uint32_t value)
{
    struct xen_device *device = xen_device_of(transport);
    if (!is_mtu(key) && !xenstore_write_number(&device->store, device->directory, key, value) &&
        !device->write_error)
        device->write_error = errno;
}

static const char *read_key(struct transport *transport, const char *key)
{
    struct xen_device *device = xen_device_of(transport);
    if (!is_mtu(key))
        return xenstore_read(&device->store, device->peer_directory, key);
    return device->netif.settings.mtu ? NULL
                                      : xenstore_read(&device->store, device->directory, key);
}

/*
 * It writes nothing if our directory was removed, which a write would bring back, or if the state
 * is unchanged, which would wake the peer for nothing.
 */
const char *xen_publish(struct transport *transport, enum netif_state state)
{
    struct xen_device *device = xen_device_of(transport);
    uint32_t present;
    const bool exists =
        xenstore_read_number(&device->store, device->directory, KEY_STATE, &present);
    if (exists && present != state && !device->write_error)
        xen_write_key(transport, KEY_STATE, state);
    const int error = exists ? device->write_error : ENOENT;
    device->write_error = 0;
    if (!error || state >= XENBUS_CLOSING) /* `reason` may be in use then */
        return NULL;
    (void)snprintf(device->reason, sizeof device->reason, "cannot write to xenstore: %s",
                   strerror(error));
    return device->reason;
}

void xen_notify(struct transport *transport, uint32_t channel)
{
    const struct xen_device *device = xen_device_of(transport);
    xen.xenevtchn_notify(device->events, device->ports[channel]);
}

int xen_link_open(struct pool *pool, struct poller *poller, const struct xen_settings *settings,
                  struct link_queue **link, struct sheaf_error *error)
{
    const struct xen_role *role = settings->is_backend ? &xen_backend_role : &xen_frontend_role;
    int result = xen_libraries_load(error);
    if (result < 0)
        return result;
    struct xen_device *device = memory_allocate(&pool->runtime->memory, role->size);
    if (!device)
        return error_set(error, -ENOMEM, "there is no memory for a xen- link");
    netif_init(&device->netif, pool, &device->transport, role->netif, settings->link, 0);
    device->role = role;
    device->calls = role->calls;
    device->calls.write_key = xen_write_key;
    device->calls.read_key = read_key;
    device->calls.publish = xen_publish;
    device->calls.notify = xen_notify;
    device->transport.calls = &device->calls;
    device->poller = poller;
    device->store_watch.ready = store_changed;
    device->event_watch.ready = take_event;
    device->retry.fire = retry_due;
    device->retry_delay = RETRY_FIRST;
    result = xenstore_open(&device->store, error);
    if (result == 0)
        result = open_event_channels(device, error);
    if (result == 0)
        result = role->start(device, settings, error);
    if (result == 0)
        result = watch_peer(device, error);
    if (result < 0)
        link_destroy(&device->netif.link);
    else
        *link = &device->netif.link;
    return result;
}
