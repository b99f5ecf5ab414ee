/*
 * The frontend (netfront) drives one of this guest's interfaces in place of the kernel. It has one
 * queue, with one event channel.
 */
#include <errno.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <sys/stat.h>

#include "drivers/netif/xenbus.h"
#include "drivers/xen/device.h"
#include "drivers/xen/gntalloc.h"
#include "wire/ethernet.h"

struct frontend {
    struct xen_device device;
    struct gntalloc gntalloc;
    uint32_t index;
    bool owns_keys; /* false while the kernel's driver or another link has the interface */
};

/* A driver's keys outlive it, and the backend would take them for those of the next. */
static void remove_drivers_keys(struct xen_device *device)
{
    static const char *const keys[] = {
        KEY_TX_CHANNEL,  KEY_RX_CHANNEL, "multi-queue-num-queues",   "feature-no-csum-offload",
        "ctrl-ring-ref", "xdp-headroom", "request-multicast-control"};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        xenstore_remove(&device->store, device->directory, keys[i]);
}

static struct frontend *frontend_of(struct transport *transport)
{
    return CONTAINER_OF(xen_device_of(transport), struct frontend, device);
}

static bool is_held_by_kernel(uint32_t index)
{
    char path[64];
    struct stat ignored;
    (void)snprintf(path, sizeof path, "/sys/bus/xen/devices/vif-%u/driver", index);
    return stat(path, &ignored) == 0;
}

/* ---- Connections ---- */

/* The backend binds and maps. It usually leads to a bridge, so connections do not end in it. */
static const char *join(struct transport *transport)
{
    struct xen_device *device = xen_device_of(transport);
    device->netif.agreed.peer = LINK_PEER_SWITCH;
    channels_notify(&device->channels, 0);
    return NULL;
}

static void disconnect(struct transport *transport, const char *reason)
{
    struct frontend *frontend = frontend_of(transport);
    if (frontend->owns_keys)
        xen_device_disconnect(&frontend->device, XENBUS_CLOSED, reason);
    else
        channels_unbind(&frontend->device.channels);
}

static void begin_connection(struct frontend *frontend)
{
    struct xen_device *device = &frontend->device;
    struct grant_space *space =
        channels_allocate_unbound(&device->channels)
            ? gntalloc_new_space(&frontend->gntalloc, xen_device_memory(device))
            : NULL;
    if (!space) {
        channels_unbind(&device->channels);
        netif_close(&device->netif, "there is no event channel, or no room under gntalloc's limit");
        xen_device_retry_later(device);
        return;
    }
    remove_drivers_keys(device);
    xen_write_key(&device->transport, KEY_CHANNEL, device->channels.ports[0]);
    netif_begin(&device->netif, space);
}

/* A backend that is not online is being detached, and waits for us to close. */
static void start_handshake(struct frontend *frontend, enum netif_state peer)
{
    struct xen_device *device = &frontend->device;
    uint32_t online = 1;
    (void)xenstore_read_number(&device->store, device->peer_directory, KEY_ONLINE, &online);
    if (!online)
        (void)xen_publish(&device->transport, XENBUS_CLOSED);
    else if (peer == XENBUS_INIT_WAIT)
        begin_connection(frontend);
    else
        (void)xen_publish(&device->transport, XENBUS_INITIALISING);
}

/* The kernel's driver, if it is loaded, takes an interface that is attached anew. */
static bool handle_events(struct transport *transport)
{
    struct frontend *frontend = frontend_of(transport);
    struct xen_device *device = &frontend->device;
    frontend->owns_keys = !is_held_by_kernel(frontend->index);
    if (!frontend->owns_keys) {
        netif_close(&device->netif, "the kernel's xen-netfront has taken the interface; unbind it");
        xen_device_retry_later(device);
        return true;
    }
    const enum netif_state peer = xen_device_peer_state(device);
    if (peer == XENBUS_UNKNOWN) {
        netif_close(&device->netif, "the interface was removed");
        return true;
    }
    if (!device->netif.connection.space && !timer_is_armed(&device->retry))
        start_handshake(frontend, peer);
    if (device->netif.connection.space)
        netif_peer_changed(&device->netif, peer);
    return true;
}

/* ---- The link's life ---- */

static bool are_frames_sent(struct xen_device *device)
{
    struct netif *netif = &device->netif;
    tx_producer_reap(&netif->producer);
    return ring_unanswered(&netif->producer.ring) == 0 || netif->connection.fault || netif->hung_up;
}

static bool has_backend_disconnected(struct xen_device *device)
{
    return xen_device_peer_state(device) != XENBUS_CONNECTED;
}

/*
 * Our last frames go first. Then the backend must unmap our pages, before the caller reuses them
 * and before we revoke them.
 */
static void leave(struct transport *transport)
{
    struct xen_device *device = xen_device_of(transport);
    xen_device_wait_for(device, are_frames_sent);
    (void)xen_publish(transport, XENBUS_CLOSED);
    xen_device_wait_for(device, has_backend_disconnected);
}

static void destroy(struct transport *transport)
{
    struct frontend *frontend = frontend_of(transport);
    struct xen_device *device = &frontend->device;
    if (frontend->owns_keys) {
        (void)xen_publish(transport, XENBUS_CLOSED);
        remove_drivers_keys(device);
    }
    gntalloc_close(&frontend->gntalloc);
    xen_device_free(device);
}

static int find_interface(struct xen_device *device, uint32_t index, uint32_t *backend,
                          struct sheaf_error *error)
{
    (void)snprintf(device->directory, sizeof device->directory, "device/vif/%u", index);
    const char *peer =
        xenstore_read_number(&device->store, device->directory, KEY_BACKEND_ID, backend)
            ? xenstore_read(&device->store, device->directory, KEY_BACKEND)
            : NULL;
    if (!peer || strlen(peer) >= sizeof device->peer_directory)
        return error_set(error, -ENODEV,
                         "this domain has no interface %u; choose one from 'xenstore-list "
                         "device/vif', or add one in dom0 with 'xl network-attach'",
                         index);
    memcpy(device->peer_directory, peer, strlen(peer) + 1);

    if (is_held_by_kernel(index))
        return error_set(error, -EBUSY,
                         "the kernel's xen-netfront holds interface %u; run 'echo vif-%u "
                         ">/sys/bus/xen/drivers/vif/unbind'",
                         index, index);
    if (!xenstore_lock(&device->store, index))
        return error_set(error, -EBUSY,
                         "another Sheaf link holds interface %u; end it, or choose another", index);
    return 0;
}

/* A bridge or a filter in the backend's domain may expect the address that the toolstack chose. */
static void adopt_mac(struct xen_device *device)
{
    struct ether_addr parsed;
    const char *text = xenstore_read(&device->store, device->directory, KEY_MAC);
    if (!text || !mac_is_zero(&device->netif.settings.mac) || !ether_aton_r(text, &parsed))
        return;
    const struct mac_address mac = mac_load(parsed.ether_addr_octet);
    if (!mac_is_zero(&mac) && !mac_is_group(&mac))
        device->netif.device.mac = mac;
}

static int start(struct xen_device *device, const struct xen_settings *settings,
                 struct sheaf_error *error)
{
    struct frontend *frontend = frontend_of(&device->transport);
    uint32_t backend = 0;
    int result = find_interface(device, settings->number, &backend, error);
    if (!result)
        result = channels_open(&device->channels, device->poller, backend, error);
    if (!result)
        result = gntalloc_open(&frontend->gntalloc, device->netif.link.pool, backend, error);
    if (!result)
        result = xen_device_watch(device, error);
    if (result < 0)
        return result;
    frontend->index = settings->number;
    frontend->owns_keys = true;
    adopt_mac(device);
    device->netif.link.region = frontend->gntalloc.region;
    link_set_down(&device->netif.device, "the backend has not connected; check its domain");
    return 0;
}

const struct xen_role xen_frontend_role = {
    .size = sizeof(struct frontend),
    .netif = NETIF_FRONTEND,
    .calls = {.join = join,
              .handle_events = handle_events,
              .disconnect = disconnect,
              .destroy = destroy,
              .leave = leave},
    .start = start,
};
