/*
 * The backend (netback) gives a guest a new interface and serves it. It maps the guest's rings, and
 * has the hypervisor copy all frames.
 */
#include <sys/mman.h>

#include "drivers/netif/xenbus.h"
#include "drivers/xen/vif.h"

struct backend {
    struct xen_device device;
    struct grant_space space; /* no buffer refers to it, so it ends with its connection */
    xengnttab_handle *grants;
    uint16_t guest;
    bool is_new;         /* if the guest is connected already, its backend was killed */
    uint32_t ring_grant; /* of a ring that the guest will revoke when we close, or 0 */
    size_t ring_count;
    void *rings[2 * NETIF_QUEUES_MAX];
};

static struct backend *backend_of(struct transport *transport)
{
    return CONTAINER_OF(xen_device_of(transport), struct backend, device);
}

/* ---- Grants ---- */

static bool map(struct grant_space *space, const uint32_t *references, size_t count, bool writable,
                uint8_t **pages)
{
    struct backend *backend = CONTAINER_OF(space, struct backend, space);
    for (size_t i = 0; i < count; i++) {
        pages[i] = xen.xengnttab_map_grant_ref(backend->grants, backend->guest, references[i],
                                               writable ? PROT_READ | PROT_WRITE : PROT_READ);
        if (!pages[i])
            return false;
        backend->rings[backend->ring_count++] = pages[i];
        backend->ring_grant = references[i];
    }
    return true;
}

/* The call succeeds even if every segment fails. */
static void copy(struct grant_space *space, struct grant_copy *copies, size_t count, bool to_peer)
{
    const struct backend *backend = CONTAINER_OF(space, struct backend, space);
    xengnttab_grant_copy_segment_t segments[GRANT_COPIES_MAX];
    for (size_t i = 0; i < count; i++) {
        const union xengnttab_copy_ptr ours = {.virt = copies[i].bytes};
        const union xengnttab_copy_ptr theirs = {
            .foreign = {copies[i].reference, copies[i].offset, backend->guest}};
        segments[i] = (xengnttab_grant_copy_segment_t){
            .source = to_peer ? ours : theirs,
            .dest = to_peer ? theirs : ours,
            .len = copies[i].length,
            .flags = to_peer ? GNTCOPY_dest_gref : GNTCOPY_source_gref,
        };
    }
    const bool tried = xen.xengnttab_grant_copy(backend->grants, (uint32_t)count, segments) == 0;
    for (size_t i = 0; i < count; i++)
        copies[i].failed = !tried || segments[i].status != GNTST_okay;
}

static void unmap_rings(struct grant_space *space)
{
    struct backend *backend = CONTAINER_OF(space, struct backend, space);
    while (backend->ring_count > 0)
        xen.xengnttab_unmap(backend->grants, backend->rings[--backend->ring_count], 1);
}

/* ---- Connections ---- */

static bool read_port(struct xen_device *device, const char *key, size_t queue, uint32_t *port)
{
    char room[KEY_SIZE];
    return xenstore_read_number(&device->store, device->peer_directory,
                                key_of_queue(room, key, queue, device->netif.queue_count), port);
}

static bool bind_queue(struct xen_device *device, size_t queue)
{
    uint32_t first;
    uint32_t second;
    if (read_port(device, KEY_TX_CHANNEL, queue, &first) &&
        read_port(device, KEY_RX_CHANNEL, queue, &second))
        return channels_bind(&device->channels, first) && channels_bind(&device->channels, second);
    if (!read_port(device, KEY_CHANNEL, queue, &first) || !channels_bind(&device->channels, first))
        return false;
    channels_reuse_last(&device->channels);
    return true;
}

/* A backend that was killed may not have sent its last event, so every channel gets one. */
static const char *join(struct transport *transport)
{
    struct xen_device *device = xen_device_of(transport);
    for (size_t queue = 0; queue < device->netif.queue_count; queue++)
        if (!bind_queue(device, queue))
            return "the frontend did not offer a required event channel";
    for (uint32_t channel = 0; channel < device->channels.count; channel++)
        channels_notify(&device->channels, channel);
    device->netif.agreed.peer = LINK_PEER_HOST;
    return NULL;
}

/* The guest revokes its grants as soon as it reads our state, and cannot while they are mapped. */
static void disconnect(struct transport *transport, const char *reason)
{
    struct backend *backend = backend_of(transport);
    unmap_rings(&backend->space);
    if (reason)
        backend->ring_grant = 0;
    else
        xen_write_key(transport, KEY_ONLINE, 0);
    xen_device_disconnect(&backend->device, XENBUS_CLOSING, reason);
}

static void begin_connection(struct backend *backend)
{
    static const struct grant_calls calls = {.map = map, .copy = copy, .destroy = unmap_rings};
    backend->space = (struct grant_space){.calls = &calls, .references = 1};
    xen_write_key(&backend->device.transport, "feature-split-event-channels", 1);
    netif_begin(&backend->device.netif, &backend->space);
}

static bool handle_events(struct transport *transport)
{
    struct backend *backend = backend_of(transport);
    struct xen_device *device = &backend->device;
    if (!device->directory[0])
        return false;
    const enum netif_state peer = xen_device_peer_state(device);
    if (peer == XENBUS_UNKNOWN) {
        netif_close(&device->netif, "the guest is gone");
        xen_vif_remove(device);
        return true;
    }
    if (!device->netif.connection.space) {
        if (peer == XENBUS_INITIALISING || (peer == XENBUS_CONNECTED && backend->is_new))
            begin_connection(backend);
        else if (peer >= XENBUS_CLOSING)
            (void)xen_publish(transport, peer);
    }
    backend->is_new = false;
    if (device->netif.connection.space)
        netif_peer_changed(&device->netif, peer);
    return true;
}

/* ---- The link's life ---- */

static bool has_guest_closed(struct xen_device *device)
{
    return xen_device_peer_state(device) != XENBUS_CONNECTED;
}

static bool has_guest_revoked_grants(struct xen_device *device)
{
    struct backend *backend = backend_of(&device->transport);
    uint8_t byte;
    struct grant_copy probe = {&byte, backend->ring_grant, 0, sizeof byte, false};
    copy(&backend->space, &probe, 1, false);
    return probe.failed;
}

/* Linux would miss the removal if the keys came back before it looked, as after a restart. */
static void destroy(struct transport *transport)
{
    struct backend *backend = backend_of(transport);
    struct xen_device *device = &backend->device;
    const bool guest_has_closed = device->directory[0] && backend->ring_grant &&
                                  xen_device_wait_for(device, has_guest_closed);
    xen_vif_remove(device);
    if (guest_has_closed)
        xen_device_wait_for(device, has_guest_revoked_grants);
    if (backend->grants)
        xen.xengnttab_close(backend->grants);
    xen_device_free(device);
}

static int start(struct xen_device *device, const struct xen_settings *settings,
                 struct sheaf_error *error)
{
    struct backend *backend = backend_of(&device->transport);
    backend->guest = (uint16_t)settings->number;
    backend->is_new = true;
    backend->grants = xen.xengnttab_open(&xen.null_logger, 0);
    if (!backend->grants)
        return xen_explain_open_failure(error, "gntdev", "xen-gntdev");
    int result = channels_open(&device->channels, device->poller, backend->guest, error);
    if (!result)
        result = xen_vif_create(device, settings, error);
    if (!result)
        result = xen_device_watch(device, error);
    link_set_down(&device->netif.device, "the guest's driver has not connected; load xen-netfront");
    return result;
}

const struct xen_role xen_backend_role = {
    .size = sizeof(struct backend),
    .netif = NETIF_BACKEND,
    .calls = {.join = join,
              .handle_events = handle_events,
              .disconnect = disconnect,
              .destroy = destroy},
    .start = start,
};
