/* The interface between a netif device and what joins it to its peer: Xen, or a Unix socket. */
#ifndef DRIVERS_NETIF_TRANSPORT_H
#define DRIVERS_NETIF_TRANSPORT_H

#include "buf/dma.h"
#include "buf/region.h"
#include "drivers/netif/grant_budget.h"
#include "drivers/netif/ring.h"

/* The states of xenbus that a netif device uses. */
enum netif_state {
    XENBUS_UNKNOWN,
    XENBUS_INITIALISING,
    XENBUS_INIT_WAIT,
    XENBUS_INITIALISED,
    XENBUS_CONNECTED,
    XENBUS_CLOSING,
    XENBUS_CLOSED,
};

struct transport;

/* The calls that return text return NULL on success, or else why the connection must end. */
struct transport_calls {
    /* Sets a key of ours, which the peer sees with our next state. */
    void (*write_key)(struct transport *transport, const char *key, uint32_t value);
    /* The value of a key of the peer's, or NULL. */
    const char *(*read_key)(struct transport *transport, const char *key);
    /* Shows the peer our state and keys, and with XENBUS_CONNECTED our events and grants too. */
    const char *(*publish)(struct transport *transport, enum netif_state state);
    /* Once the peer is connected: listens for its events, and lets its grants be mapped. */
    const char *(*join)(struct transport *transport);
    void (*notify)(struct transport *transport, uint32_t channel);
    /* Runs in the poll after netif_schedule_events(). Returns whether anything happened. */
    bool (*handle_events)(struct transport *transport);
    /* Ends the connection and looks for the next peer. `reason` is NULL if the device closes. */
    void (*disconnect)(struct transport *transport, const char *reason);
    /* Frees the transport and the device. There is no connection. */
    void (*destroy)(struct transport *transport);
    /* Runs as the device closes, before its rings are freed. It may block briefly. May be NULL. */
    void (*leave)(struct transport *transport);
};

struct transport {
    const struct transport_calls *calls;
};

struct grant_space;

/* The limits of one batch. */
#define GRANT_COPIES_MAX 256U
#define GRANT_COPY_FRAMES 64U

/* A copy between our memory and a part of one of the peer's pages. */
struct grant_copy {
    uint8_t *bytes;
    uint32_t reference;
    uint16_t offset;
    uint16_t length;
    bool failed;
};

/* A backend whose space has `copy` uses only that, `map` for its rings, and `destroy`. */
struct grant_calls {
    /* Zeroed pages that may be granted for writing and last as long as the space; or NULL. */
    uint8_t *(*allocate)(struct grant_space *space, size_t pages);
    /*
     * Grants the page of each of up to NETIF_SLOTS_SENT segments, or none. They were taken from
     * the budget. Writable ones are from `allocate`, and others lie in the region.
     */
    bool (*grant)(struct grant_space *space, const struct dma_segment *segments, size_t count,
                  bool writable, uint32_t *references);
    void (*revoke)(struct grant_space *space, const uint32_t *references, size_t count);
    /* Finds the pages that the peer granted. False if it did not grant one of them. */
    bool (*map)(struct grant_space *space, const uint32_t *references, size_t count, bool writable,
                uint8_t **pages);
    /* Prefetches these bytes, and the next `following` entries of the peer's grant table. */
    void (*prefetch)(struct grant_space *space, uint32_t reference, size_t offset,
                     size_t following);
    /* NULL unless mapping is expensive. Makes up to GRANT_COPIES_MAX, and sets each `failed`. */
    void (*copy)(struct grant_space *space, struct grant_copy *copies, size_t count, bool to_peer);
    void (*destroy)(struct grant_space *space);
};

struct connection;
struct link_queue;
struct slot_list;

/* Gives received slots back to their ring once the stack has released them. See rx_packet.h. */
struct slot_tracker {
    struct link_queue *link;             /* NULL once the connection has ended */
    const struct connection *connection; /* valid while `link` is */
    struct pool *pool;
    void (*give_back)(void *owner, const struct slot_list *slots, enum slot_status status);
    void *owner;
    struct slab records;
};

/* The memory of one connection, ours and the peer's. Received packets may keep it for longer. */
struct grant_space {
    const struct grant_calls *calls;
    size_t references; /* the connection's, and one for each packet that the stack holds */
    struct slot_tracker tracker;
    struct region *region; /* what we may grant for reading; only while connected */
    uintptr_t region_start;
    size_t region_size;
    struct grant_budget *budget; /* others may share it; NULL if we grant nothing */

    /* Only where each end maps the other's whole region, which a hypervisor would not allow. */
    bool maps_whole_region;
    bool has_private_buffers; /* the peer cannot see all of the program's buffers in the region */
    bool grants_frozen; /* we are leaving, and revoking lets the peer still read our last frames */
    struct dma_segment peer_region;
    /* Set while the peer may replace its memory. Runs before new slots are read. */
    const char *(*follow)(struct grant_space *space);
};

static inline void grant_space_put(struct grant_space *space)
{
    if (--space->references > 0)
        return;
    slab_destroy(&space->tracker.records);
    space->calls->destroy(space);
}

#endif
