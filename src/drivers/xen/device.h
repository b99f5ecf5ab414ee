/*
 * A Xen network device, at either end. It has its own directory in xenstore, watches its peer's,
 * and has event channels to the peer. What differs between the ends is in a struct xen_role.
 */
#ifndef DRIVERS_XEN_DEVICE_H
#define DRIVERS_XEN_DEVICE_H

#include "drivers/netif/netif.h"
#include "drivers/xen/xen.h"
#include "drivers/xen/xenstore.h"

/* How long a closing link waits for each of its peer's steps. */
#define XEN_CLOSE_TIMEOUT (2 * SECOND)

#define KEY_STATE "state"
#define KEY_ONLINE "online"
#define KEY_BACKEND "backend"
#define KEY_BACKEND_ID "backend-id"
#define KEY_MAC "mac"
#define KEY_CHANNEL "event-channel"
#define KEY_TX_CHANNEL "event-channel-tx"
#define KEY_RX_CHANNEL "event-channel-rx"

struct xen_device;

struct xen_role {
    size_t size; /* of the role's own struct, which starts with the device */
    enum netif_role netif;
    struct transport_calls calls; /* except for keys, states and events, which both ends share */
    /* Names both directories, and opens whatever the role needs. */
    int (*start)(struct xen_device *device, const struct xen_settings *settings,
                 struct sheaf_error *error);
};

extern const struct xen_role xen_backend_role;
extern const struct xen_role xen_frontend_role;

struct xen_device {
    const struct xen_role *role;
    struct netif netif;
    struct transport transport;
    struct transport_calls calls;
    struct xenstore store;
    struct poller *poller;
    struct poller_watch store_watch;
    xenevtchn_handle *events;
    struct poller_watch event_watch;
    uint32_t peer_domain;
    size_t channel_count;
    evtchn_port_t ports[2 * NETIF_QUEUES_MAX]; /* by ring_channel(); a queue's two may be equal */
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

/* For the role's `destroy`, which also runs after a failed `start`. It frees the role's struct. */
void xen_device_free(struct xen_device *device);

/* Returns XENBUS_UNKNOWN if the peer's keys are gone. */
enum netif_state xen_device_peer_state(struct xen_device *device);
bool xen_device_peer_has_left(struct xen_device *device);

/* Makes the result of a bind the next event channel. Returns false if the bind failed. */
bool xen_device_add_channel(struct xen_device *device, xenevtchn_port_or_error_t port);
void xen_device_unbind_channels(struct xen_device *device);

/* Unbinds the channels and enters `state`. With a reason, `handle_events` runs again soon. */
void xen_device_disconnect(struct xen_device *device, enum netif_state state, const char *reason);
void xen_device_retry_later(struct xen_device *device);

/* Blocks, for at most XEN_CLOSE_TIMEOUT. Returns whether the condition came true. */
bool xen_device_wait_for(struct xen_device *device, bool (*condition)(struct xen_device *device));

/* The roles also use these calls of the transport themselves. */
void xen_write_key(struct transport *transport, const char *key, uint32_t value);
const char *xen_publish(struct transport *transport, enum netif_state state);
void xen_notify(struct transport *transport, uint32_t channel);

#endif
