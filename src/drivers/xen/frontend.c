/* The frontend's transport: one queue, with one event channel. */
#include "drivers/xen/frontend.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "config/address_text.h"
#include "drivers/netif/xenbus.h"
#include "drivers/xen/end.h"
#include "drivers/xen/shares.h"
#include "wire/ethernet.h"

struct frontend {
    struct xen_end end;
    struct shares shares;
    uint32_t index;
    bool owns_keys; /* and not the kernel's driver, or another link */
};

/* A driver's keys outlive it, and the backend would take them for those of the next. */
static void remove_drivers_keys(struct xen_end *end)
{
    static const char *const keys[] = {
        KEY_TX_CHANNEL,  KEY_RX_CHANNEL, "multi-queue-num-queues",   "feature-no-csum-offload",
        "ctrl-ring-ref", "xdp-headroom", "request-multicast-control"};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        xenstore_remove(&end->store, end->folder, keys[i]);
}

static struct frontend *frontend_of(struct transport *transport)
{
    return CONTAINER_OF(xen_end_of(transport), struct frontend, end);
}

static bool is_held_by_kernel(uint32_t index)
{
    char path[64];
    struct stat ignored;
    (void)snprintf(path, sizeof path, "/sys/bus/xen/devices/vif-%u/driver", index);
    return stat(path, &ignored) == 0;
}

/* ---- Connections ---- */

/* It is the backend that binds and maps. As a rule it leads to a bridge, and ends no connection. */
static const char *join(struct transport *transport)
{
    xen_end_of(transport)->netif.agreed.peer = LINK_PEER_SWITCH;
    xen_notify(transport, 0);
    return NULL;
}

static void disconnect(struct transport *transport, const char *reason)
{
    struct frontend *frontend = frontend_of(transport);
    if (frontend->owns_keys)
        xen_end_part(&frontend->end, XENBUS_CLOSED, reason);
    else
        channels_unbind(&frontend->end.channels);
}

static void begin(struct frontend *frontend)
{
    struct xen_end *end = &frontend->end;
    struct grant_space *space = channels_offer(&end->channels)
                                    ? shares_new_space(&frontend->shares, xen_end_memory(end))
                                    : NULL;
    if (!space) {
        channels_unbind(&end->channels);
        netif_close(&end->netif, "there is no event channel, or no room under gntalloc's limit");
        xen_end_retry_later(end);
        return;
    }
    remove_drivers_keys(end);
    xen_write_key(&end->transport, KEY_CHANNEL, end->channels.ports[0]);
    netif_begin(&end->netif, space);
}

/* A backend that is not online is being detached, and waits for us to close. */
static void court(struct frontend *frontend, enum netif_state peer)
{
    struct xen_end *end = &frontend->end;
    uint32_t online = 1;
    (void)xenstore_read_number(&end->store, end->peer_folder, KEY_ONLINE, &online);
    if (!online)
        (void)xen_publish(&end->transport, XENBUS_CLOSED);
    else if (peer == XENBUS_INIT_WAIT)
        begin(frontend);
    else
        (void)xen_publish(&end->transport, XENBUS_INITIALISING);
}

/* The kernel's driver, if it is loaded, takes an interface that is attached anew. */
static bool handle_events(struct transport *transport)
{
    struct frontend *frontend = frontend_of(transport);
    struct xen_end *end = &frontend->end;
    frontend->owns_keys = !is_held_by_kernel(frontend->index);
    if (!frontend->owns_keys) {
        netif_close(&end->netif, "the kernel's xen-netfront has taken the interface; unbind it");
        xen_end_retry_later(end);
        return true;
    }
    const enum netif_state peer = xen_end_peer_state(end);
    if (peer == XENBUS_UNKNOWN) {
        netif_close(&end->netif, "the interface was removed");
        return true;
    }
    if (!end->netif.connection.space && !timer_is_armed(&end->retry))
        court(frontend, peer);
    if (end->netif.connection.space)
        netif_peer_changed(&end->netif, peer);
    return true;
}

/* ---- The link's life ---- */

static bool are_frames_sent(struct xen_end *end)
{
    struct netif *netif = &end->netif;
    tx_producer_reap(&netif->producer);
    return ring_unanswered(&netif->producer.ring) == 0 || netif->connection.fault || netif->hung_up;
}

static bool has_backend_let_go(struct xen_end *end)
{
    return xen_end_peer_state(end) != XENBUS_CONNECTED;
}

/*
 * Our last frames go first. Then the backend must unmap our pages, before the caller reuses them
 * and before we revoke them.
 */
static void leave(struct transport *transport)
{
    struct xen_end *end = xen_end_of(transport);
    xen_end_await(end, are_frames_sent);
    (void)xen_publish(transport, XENBUS_CLOSED);
    xen_end_await(end, has_backend_let_go);
}

static void destroy(struct transport *transport)
{
    struct frontend *frontend = frontend_of(transport);
    struct xen_end *end = &frontend->end;
    if (frontend->owns_keys) {
        (void)xen_publish(transport, XENBUS_CLOSED);
        remove_drivers_keys(end);
    }
    shares_close(&frontend->shares);
    xen_end_close(end);
    memory_release(xen_end_memory(end), frontend, sizeof *frontend);
}

static int find_interface(struct xen_end *end, uint32_t index, uint32_t *backend,
                          struct failure *failure)
{
    (void)snprintf(end->folder, sizeof end->folder, "device/vif/%u", index);
    const char *peer = xenstore_read_number(&end->store, end->folder, KEY_BACKEND_ID, backend)
                           ? xenstore_read(&end->store, end->folder, KEY_BACKEND)
                           : NULL;
    if (!peer || strlen(peer) >= sizeof end->peer_folder)
        return error_set(failure, -ENODEV,
                         "this domain has no interface %u; choose one from 'xenstore-list "
                         "device/vif', or add one in dom0 with 'xl network-attach'",
                         index);
    memcpy(end->peer_folder, peer, strlen(peer) + 1);

    if (is_held_by_kernel(index))
        return error_set(failure, -EBUSY,
                         "the kernel's xen-netfront holds interface %u; run 'echo vif-%u "
                         ">/sys/bus/xen/drivers/vif/unbind'",
                         index, index);
    if (!xenstore_claim(&end->store, index))
        return error_set(failure, -EBUSY,
                         "another Sheaf link holds interface %u; end it, or choose another", index);
    return 0;
}

/* A bridge or a filter in the backend's domain may expect the address that the toolstack chose. */
static void adopt_mac(struct xen_end *end)
{
    struct mac_address mac;
    const char *text = xenstore_read(&end->store, end->folder, KEY_MAC);
    if (text && mac_is_zero(&end->netif.settings.mac) && !mac_parse(text, &mac))
        end->netif.device.mac = mac;
}

static int start(struct frontend *frontend, const struct spec *spec, struct failure *failure)
{
    struct xen_end *end = &frontend->end;
    uint32_t backend = 0;
    int result = find_interface(end, spec->number, &backend, failure);
    if (!result)
        result = channels_open(&end->channels, end->poller, backend, failure);
    if (!result)
        result = shares_open(&frontend->shares, end->netif.link.pool, backend, failure);
    if (!result)
        result = xen_end_watch(end, failure);
    if (result < 0)
        return result;
    frontend->index = spec->number;
    frontend->owns_keys = true;
    adopt_mac(end);
    end->netif.link.region = frontend->shares.region;
    link_set_down(&end->netif.device, "the backend has not connected; check its domain");
    return 0;
}

int xen_frontend_open(struct pool *pool, struct poller *poller, const struct spec *spec,
                      struct link_queue **link, struct failure *failure)
{
    static const struct transport_calls calls = {
        .write_key = xen_write_key,
        .read_key = xen_read_key,
        .publish = xen_publish,
        .join = join,
        .notify = xen_notify,
        .handle_events = handle_events,
        .disconnect = disconnect,
        .destroy = destroy,
        .leave = leave,
    };
    struct frontend *frontend = memory_allocate(&pool->runtime->memory, sizeof *frontend);
    if (!frontend)
        return error_set(failure, -ENOMEM, "there is no memory for a xen- link");
    int result = xen_end_open(&frontend->end, &calls, &netif_frontend, pool, poller,
                              &spec->settings, failure);
    if (!result)
        result = start(frontend, spec, failure);
    if (result < 0)
        link_destroy(&frontend->end.netif.link);
    else
        *link = &frontend->end.netif.link;
    return result;
}
