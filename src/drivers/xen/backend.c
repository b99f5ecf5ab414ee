/*
 * The backend (netback) gives a guest a new interface and serves it. It maps the guest's rings, and
 * has the hypervisor copy all frames.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include "drivers/netif/xenbus.h"
#include "drivers/xen/device.h"

/* The toolstack counts interfaces from 0 and knows only its own, so ours start well above. */
#define INDEX_FIRST 100U
#define INDEXES 32U

struct backend {
    struct xen_device device;
    struct grant_space space; /* no buffer refers to it, so it ends with its connection */
    xengnttab_handle *grants;
    uint32_t self; /* this domain */
    uint32_t index;
    bool is_new;         /* if the guest is connected already, its backend was killed */
    uint32_t ring_grant; /* of a ring that the guest will revoke when we close, or 0 */
    size_t ring_count;
    void *rings[2 * NETIF_QUEUES_MAX];
};

static struct backend *backend_of(struct transport *transport)
{
    return CONTAINER_OF(xen_device_of(transport), struct backend, device);
}

/* ---- The guest's interface, for which we write the keys that the toolstack usually does ---- */

/* Whether the index is unused, or ours and unserved. If so, no other Sheaf can take it. */
static bool try_lock_index(struct backend *backend)
{
    struct xen_device *device = &backend->device;
    /* Under backend/, the kernel would hand our directory to xen-netback. */
    (void)snprintf(device->directory, sizeof device->directory,
                   "/local/domain/%u/data/sheaf-vif-%u-%u", backend->self, device->peer_domain,
                   backend->index);
    (void)snprintf(device->peer_directory, sizeof device->peer_directory,
                   "/local/domain/%u/device/vif/%u", device->peer_domain, backend->index);
    if (!xenstore_lock(&device->store, (device->peer_domain + 1) << 16 | backend->index))
        return false;
    const char *owner = xenstore_read(&device->store, device->peer_directory, KEY_BACKEND);
    return !owner || strcmp(owner, device->directory) == 0;
}

/* The first entry names the owner. The last keeps our access to keys that the guest makes. */
static bool make_directory(struct backend *backend, const char *directory, unsigned guest_may)
{
    struct xs_handle *store = backend->device.store.handle;
    struct xs_permissions permissions[] = {{backend->self, XS_PERM_NONE},
                                           {backend->device.peer_domain, guest_may},
                                           {backend->self, XS_PERM_READ | XS_PERM_WRITE}};
    return xen.xs_mkdir(store, XBT_NULL, directory) &&
           xen.xs_set_permissions(store, XBT_NULL, directory, permissions,
                                  ARRAY_LENGTH(permissions));
}

/* A generated address has Xen's own prefix. */
static bool write_mac(struct xen_device *device, const struct xen_settings *settings,
                      const char *directory)
{
    const uint64_t random = runtime_random(device->netif.link.pool->runtime);
    const uint8_t generated[MAC_SIZE] = {
        0x00, 0x16, 0x3e, (uint8_t)(random >> 16 & 0x7f), (uint8_t)(random >> 8), (uint8_t)random};
    const uint8_t *bytes = settings->guest_mac ? settings->guest_mac->bytes : generated;
    char text[3 * MAC_SIZE];
    if (!settings->guest_mac && xenstore_read(&device->store, directory, KEY_MAC))
        return true;
    (void)snprintf(text, sizeof text, "%02x:%02x:%02x:%02x:%02x:%02x", bytes[0], bytes[1], bytes[2],
                   bytes[3], bytes[4], bytes[5]);
    return xenstore_write(&device->store, directory, KEY_MAC, text);
}

/* The guest's state comes last, since it acts on that. An existing one is the guest's, and stays.
 */
static bool write_keys(struct backend *backend, const struct xen_settings *settings)
{
    struct xen_device *device = &backend->device;
    struct xenstore *store = &device->store;
    const char *back = device->directory;
    const char *front = device->peer_directory;
    return make_directory(backend, back, XS_PERM_READ) &&
           xenstore_write(store, back, "frontend", front) &&
           xenstore_write_number(store, back, "frontend-id", device->peer_domain) &&
           xenstore_write_number(store, back, KEY_ONLINE, 1) &&
           xenstore_write_number(store, back, KEY_STATE, XENBUS_INITIALISING) &&
           make_directory(backend, front, XS_PERM_READ | XS_PERM_WRITE) &&
           xenstore_write(store, front, KEY_BACKEND, back) &&
           xenstore_write_number(store, front, KEY_BACKEND_ID, backend->self) &&
           xenstore_write_number(store, front, "handle", backend->index) &&
           xenstore_write_number(store, front, KEY_MTU, device->netif.device.caps.mtu) &&
           write_mac(device, settings, front) &&
           (xenstore_read(store, front, KEY_STATE) ||
            xenstore_write_number(store, front, KEY_STATE, XENBUS_INITIALISING));
}

/* Makes an interface in the guest, or takes over one whose backend was killed. */
static int create_interface(struct backend *backend, const struct xen_settings *settings,
                            struct sheaf_error *error)
{
    struct xenstore *store = &backend->device.store;
    const uint32_t guest = settings->number;
    char home[XENSTORE_DIRECTORY_SIZE];
    (void)snprintf(home, sizeof home, "/local/domain/%u", guest);
    if (!xenstore_read_number(store, "", "domid", &backend->self))
        return error_set(error, -EIO,
                         "xenstore does not know this domain's number; run xen-init-dom0");
    if (guest == backend->self)
        return error_set(error, -EINVAL,
                         "domain %u is this one; give a guest's number, from 'xl list'", guest);
    if (!xenstore_read(store, home, "domid") && errno == ENOENT)
        return error_set(error, -ESRCH,
                         "there is no domain %u; give a guest's number, from 'xl list'", guest);
    for (backend->index = INDEX_FIRST; !try_lock_index(backend);) {
        if (++backend->index < INDEX_FIRST + INDEXES)
            continue;
        backend->device.directory[0] = '\0'; /* it is another backend's */
        return error_set(error, -ENOSPC, "domain %u has %u interfaces from Sheaf; close one", guest,
                         INDEXES);
    }
    if (write_keys(backend, settings))
        return 0;
    if (errno != EACCES)
        return error_set(error, -EIO, "cannot write to xenstore: %s; raise xenstored's quotas",
                         strerror(errno));
    return error_set(error, -EACCES,
                     "domain %u may not give domain %u an interface; in dom0, run 'key=/local/"
                     "domain/%u/device/vif; xenstore-write $key \"\"; xenstore-chmod $key n0 "
                     "r%u b%u'",
                     backend->self, guest, guest, guest, backend->self);
}

static void remove_interface(struct xen_device *device)
{
    if (!device->directory[0])
        return;
    xenstore_remove(&device->store, device->peer_directory, "");
    xenstore_remove(&device->store, device->directory, "");
    device->directory[0] = '\0';
}

/* ---- Grants ---- */

static bool map(struct grant_space *space, const uint32_t *references, size_t count, bool writable,
                uint8_t **pages)
{
    struct backend *backend = CONTAINER_OF(space, struct backend, space);
    for (size_t i = 0; i < count; i++) {
        pages[i] =
            xen.xengnttab_map_grant_ref(backend->grants, backend->device.peer_domain, references[i],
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
        const union xengnttab_copy_ptr theirs = {.foreign = {copies[i].reference, copies[i].offset,
                                                             (domid_t)backend->device.peer_domain}};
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

static bool bind_port(struct xen_device *device, uint32_t port)
{
    return xen_device_add_channel(
        device, xen.xenevtchn_bind_interdomain(device->events, device->peer_domain, port));
}

static bool bind_queue(struct xen_device *device, size_t queue)
{
    uint32_t first;
    uint32_t second;
    if (read_port(device, KEY_TX_CHANNEL, queue, &first) &&
        read_port(device, KEY_RX_CHANNEL, queue, &second))
        return bind_port(device, first) && bind_port(device, second);
    return read_port(device, KEY_CHANNEL, queue, &first) && bind_port(device, first) &&
           xen_device_add_channel(device, (int)device->ports[device->channel_count - 1]);
}

/* A backend that was killed may not have sent its last event, so every channel gets one. */
static const char *join(struct transport *transport)
{
    struct xen_device *device = xen_device_of(transport);
    for (size_t queue = 0; queue < device->netif.queue_count; queue++)
        if (!bind_queue(device, queue))
            return "the frontend did not offer a required event channel";
    for (uint32_t channel = 0; channel < device->channel_count; channel++)
        xen_notify(transport, channel);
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
        remove_interface(device);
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
                                  xen_device_wait_for(device, xen_device_peer_has_left);
    remove_interface(device);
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
    device->peer_domain = settings->number;
    backend->is_new = true;
    backend->grants = xen.xengnttab_open(&xen.null_logger, 0);
    if (!backend->grants)
        return xen_explain_open_failure(error, "gntdev", "xen-gntdev");
    link_set_down(&device->netif.device, "the guest's driver has not connected; load xen-netfront");
    return create_interface(backend, settings, error);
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
