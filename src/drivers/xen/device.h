/* What a frontend and a backend on Xen share: two folders of keys, and event channels. */
#ifndef DRIVERS_XEN_DEVICE_H
#define DRIVERS_XEN_DEVICE_H

#include "drivers/netif/netif.h"
#include "drivers/xen/event_channels.h"
#include "drivers/xen/xenstore.h"

/* How long a closing link waits for each step of its peer's. */
#define XEN_CLOSE_TIMEOUT (2 * SECOND)

#define KEY_STATE "state"
#define KEY_ONLINE "online"
#define KEY_BACKEND "backend"
#define KEY_BACKEND_ID "backend-id"
#define KEY_MAC "mac"
#define KEY_CHANNEL "event-channel"
#define KEY_TX_CHANNEL "event-channel-tx"
#define KEY_RX_CHANNEL "event-channel-rx"

struct xen_device {
    struct netif netif;
    struct transport transport;
    struct xenstore store;
    struct channels channels;
    struct poller *poller;
    struct poller_watch store_watch;
    struct timer retry;
    uint64_t retry_delay;
    int write_error; /* the first since our last state */
    char directory[XENSTORE_DIRECTORY_SIZE];
    char peer_directory[XENSTORE_DIRECTORY_SIZE];
    char reason[LINK_REASON_SIZE];
};

static inline struct xen_device *xen_device_of(struct transport *transport)
{
    return CONTAINER_OF(transport, struct xen_device, transport);
}

static inline struct memory *xen_device_memory(const struct xen_device *device)
{
    return &device->netif.link.pool->runtime->memory;
}

/* `end` is zeroed. Even after a failure it is a link, which is to be destroyed. */
int xen_device_open(struct xen_device *device, const struct transport_calls *calls,
                    const struct netif_role *role, struct pool *pool, struct poller *poller,
                    const struct link_settings *settings, struct sheaf_error *error);

/* With both folders known: from now on `attend` runs whenever the peer's state may have changed. */
int xen_device_watch(struct xen_device *device, struct sheaf_error *error);
void xen_device_close(struct xen_device *device);

/* XENBUS_UNKNOWN if the peer's keys are gone. */
enum netif_state xen_device_peer_state(struct xen_device *device);

/* Unbinds the channels and enters `state`. If there is a reason, `attend` runs again soon. */
void xen_device_disconnect(struct xen_device *device, enum netif_state state, const char *reason);
void xen_device_retry_later(struct xen_device *device);

/* Blocks, for at most XEN_CLOSE_TIMEOUT. Returns whether the condition came true. */
bool xen_device_wait_for(struct xen_device *device, bool (*condition)(struct xen_device *device));

/* For transport_calls. */
void xen_write_key(struct transport *transport, const char *key, uint32_t value);
const char *xen_read_key(struct transport *transport, const char *key);
const char *xen_publish(struct transport *transport, enum netif_state state);
void xen_notify(struct transport *transport, uint32_t channel);

#endif
