/*
 * The frontend (netfront) drives one of this guest's interfaces in place of the kernel. It has one
 * queue, with one event channel.
 */
#include <errno.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <unistd.h>

#include "drivers/netif/xenbus.h"
#include "drivers/xen/device.h"
#include "os/shared_memory.h"
#include "wire/ethernet.h"

/*
 * Its memory comes from the kernel's gntalloc, since a process cannot grant its own pages. They
 * stay granted until they are unmapped, so a slot's grant is only looked up.
 */
#define GNTALLOC_LIMIT 1024U /* the pages that the kernel hands out in all, by default */
#define CONNECTION_PAGES (2 + RING_SLOTS) /* two rings, and the receive buffers */
#define REGION_PAGES 752U                 /* whole clusters, with a few pages to spare for others */
#define REGION_SIZE (REGION_PAGES * NETIF_PAGE)

_Static_assert(REGION_PAGES + CONNECTION_PAGES <= GNTALLOC_LIMIT, "gntalloc's default");

struct frontend {
    struct xen_device device;
    uint32_t index;
    bool owns_keys; /* false while the kernel's driver or another link has the interface */
    xengntshr_handle *gntalloc;
    struct region *region; /* which the backend can read, for all connections */
    uint8_t *region_start;
    struct grant_budget budget;
    uint32_t region_grants[REGION_PAGES];
};

/* The writable pages of one connection. Buffers that are in use keep them beyond its end. */
struct shared_pages {
    struct grant_space space;
    const struct frontend *frontend; /* only while connected */
    struct memory *memory;
    uint8_t *pages;
    size_t pages_allocated;
    uint32_t grants[CONNECTION_PAGES];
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
    (void)snprintf(path, sizeof path, "/sys/bus/xen/devices/vif-%u/driver", index);
    return access(path, F_OK) == 0;
}

/* ---- Grants ---- */

static int share_region(struct frontend *frontend, struct sheaf_error *error)
{
    struct link_queue *link = &frontend->device.netif.link;
    grant_budget_init(&frontend->budget, REGION_PAGES + CONNECTION_PAGES);
    frontend->gntalloc = xen.xengntshr_open(&xen.null_logger, 0);
    if (!frontend->gntalloc)
        return xen_explain_open_failure(error, "gntalloc", "xen-gntalloc");
    uint8_t *start = xen.xengntshr_share_pages(frontend->gntalloc, frontend->device.peer_domain,
                                               REGION_PAGES, frontend->region_grants, false);
    if (!start)
        return error_set(error, -ENOSPC,
                         "cannot grant pages: %s; allow %u for each xen-front link in "
                         "/sys/module/xen_gntalloc/parameters/limit",
                         strerror(errno), GNTALLOC_LIMIT);
    frontend->region_start = start;
    /* Unmapping is all that the library's own call does, and the region may outlive the handle. */
    link->region = frontend->region =
        region_new(link->pool, start, REGION_SIZE, shared_memory_unmap);
    if (frontend->region)
        return 0;
    shared_memory_unmap(start, REGION_SIZE);
    return error_set(error, -ENOMEM, "there is no memory for a xen- link");
}

static uint8_t *allocate(struct grant_space *space, size_t pages)
{
    struct shared_pages *shared = CONTAINER_OF(space, struct shared_pages, space);
    if (pages > CONNECTION_PAGES - shared->pages_allocated)
        return NULL;
    uint8_t *first = shared->pages + shared->pages_allocated * NETIF_PAGE;
    shared->pages_allocated += pages;
    return first;
}

static bool grant(struct grant_space *space, const struct dma_segment *segments, size_t count,
                  bool writable, uint32_t *references)
{
    const struct shared_pages *shared = CONTAINER_OF(space, struct shared_pages, space);
    const uint8_t *start = writable ? shared->pages : shared->frontend->region_start;
    const uint32_t *grants = writable ? shared->grants : shared->frontend->region_grants;
    for (size_t i = 0; i < count; i++)
        references[i] = grants[(size_t)(segments[i].data - start) / NETIF_PAGE];
    return true;
}

static void keep_granted(struct grant_space *space, const uint32_t *references, size_t count)
{
    (void)space;
    (void)references;
    (void)count;
}

static void free_space(struct grant_space *space)
{
    struct shared_pages *shared = CONTAINER_OF(space, struct shared_pages, space);
    shared_memory_unmap(shared->pages, CONNECTION_PAGES * NETIF_PAGE);
    memory_release(shared->memory, shared, sizeof *shared);
}

/* Returns it with one reference, or NULL. */
static struct grant_space *new_space(struct frontend *frontend)
{
    static const struct grant_calls calls = {
        .allocate = allocate, .grant = grant, .revoke = keep_granted, .destroy = free_space};
    struct memory *memory = xen_device_memory(&frontend->device);
    struct shared_pages *shared = memory_allocate(memory, sizeof *shared);
    if (!shared)
        return NULL;
    shared->space = (struct grant_space){.calls = &calls,
                                         .references = 1,
                                         .region = frontend->region,
                                         .region_start = (uintptr_t)frontend->region_start,
                                         .region_size = REGION_SIZE,
                                         .budget = &frontend->budget};
    shared->frontend = frontend;
    shared->memory = memory;
    shared->pages = xen.xengntshr_share_pages(frontend->gntalloc, frontend->device.peer_domain,
                                              CONNECTION_PAGES, shared->grants, true);
    if (shared->pages)
        return &shared->space;
    memory_release(memory, shared, sizeof *shared);
    return NULL;
}

/* ---- Connections ---- */

/* The backend binds and maps. It usually leads to a bridge, so connections do not end in it. */
static const char *join(struct transport *transport)
{
    xen_device_of(transport)->netif.agreed.peer = LINK_PEER_SWITCH;
    xen_notify(transport, 0);
    return NULL;
}

static void disconnect(struct transport *transport, const char *reason)
{
    struct frontend *frontend = frontend_of(transport);
    if (frontend->owns_keys)
        xen_device_disconnect(&frontend->device, XENBUS_CLOSED, reason);
    else
        xen_device_unbind_channels(&frontend->device);
}

static void begin_connection(struct frontend *frontend)
{
    struct xen_device *device = &frontend->device;
    const int port = xen.xenevtchn_bind_unbound_port(device->events, device->peer_domain);
    struct grant_space *space = xen_device_add_channel(device, port) ? new_space(frontend) : NULL;
    if (!space) {
        xen_device_unbind_channels(device);
        netif_close(&device->netif, "there is no event channel, or no room under gntalloc's limit");
        xen_device_retry_later(device);
        return;
    }
    remove_drivers_keys(device);
    xen_write_key(&device->transport, KEY_CHANNEL, device->ports[0]);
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

/*
 * Our last frames go first. Then the backend must unmap our pages, before the caller reuses them
 * and before we revoke them.
 */
static void leave(struct transport *transport)
{
    struct xen_device *device = xen_device_of(transport);
    xen_device_wait_for(device, are_frames_sent);
    (void)xen_publish(transport, XENBUS_CLOSED);
    xen_device_wait_for(device, xen_device_peer_has_left);
}

static void destroy(struct transport *transport)
{
    struct frontend *frontend = frontend_of(transport);
    struct xen_device *device = &frontend->device;
    if (frontend->owns_keys) {
        (void)xen_publish(transport, XENBUS_CLOSED);
        remove_drivers_keys(device);
    }
    if (frontend->region)
        region_put(frontend->region);
    if (frontend->gntalloc)
        xen.xengntshr_close(frontend->gntalloc);
    xen_device_free(device);
}

static int find_interface(struct xen_device *device, uint32_t index, struct sheaf_error *error)
{
    (void)snprintf(device->directory, sizeof device->directory, "device/vif/%u", index);
    const char *peer = xenstore_read_number(&device->store, device->directory, KEY_BACKEND_ID,
                                            &device->peer_domain)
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
    int result = find_interface(device, settings->number, error);
    if (result == 0)
        result = share_region(frontend, error);
    if (result < 0)
        return result;
    frontend->index = settings->number;
    frontend->owns_keys = true;
    adopt_mac(device);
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
