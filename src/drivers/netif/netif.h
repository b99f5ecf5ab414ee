/*
 * A netif device: the link driver above a transport. It sends with one ring half and receives with
 * another, and its role picks them:
 *
 *               sends with    receives with
 *   frontend    tx_producer   rx_frontend
 *   backend     rx_backend     tx_consumer
 *   either end  tx_producer   tx_consumer    (once they agree on the reverse ring)
 *
 * A backend whose space copies grants works its two halves through the copier. It may have several
 * queues of them. A peer that stalls is waited for as long as its transport says that it exists.
 */
#ifndef DRIVERS_NETIF_NETIF_H
#define DRIVERS_NETIF_NETIF_H

#include "drivers/netif/rx_backend.h"
#include "drivers/netif/rx_frontend.h"
#include "drivers/netif/tx_consumer.h"
#include "drivers/netif/tx_producer.h"

struct netif;

/* A xenbus state machine. Both calls return NULL, or why the connection must end. */
struct netif_role {
    const char *(*begin)(struct netif *netif);
    const char *(*peer_changed)(struct netif *netif, enum netif_state peer);
};

/* Sheaf's additions to Xen's protocol. Each is used if both ends allow it. */
enum netif_extension {
    NETIF_REVERSE_RING = 0x1, /* a second transmit ring in place of the receive ring */
    NETIF_RUN_SLOTS = 0x2,    /* transmit slots that name a run of bytes, and need no grant */
};

struct netif {
    struct link_device device;
    struct link_queue link;
    struct connection connection; /* there is none while it has no space */
    bool events_pending;
    bool armed; /* events were asked for, and no poll has run since */
    bool hung_up;
    unsigned frames_to_drain;

    const struct netif_role *role;
    struct link_settings settings;
    unsigned extensions; /* that we allow */
    enum netif_state state;
    struct link_capabilities agreed;
    char hang_up_reason[LINK_REASON_SIZE];

    bool copies;
    size_t queue_count; /* at least 1 */
    size_t next_queue;  /* to be served first */
    struct rx_frontend rx_frontend;
    struct tx_producer producer;
    struct tx_consumer consumers[NETIF_QUEUES_MAX];
    struct rx_backend rx_backends[NETIF_QUEUES_MAX];
};

/* `netif` is zeroed. */
void netif_init(struct netif *netif, struct pool *pool, struct transport *transport,
                const struct netif_role *role, const struct link_settings *settings,
                unsigned extensions);

/* May be called at any time; the rest only from the transport's `attend`. */
static inline void netif_schedule_events(struct netif *netif)
{
    netif->events_pending = true;
}

/* Starts a connection, taking the reference to `space`. */
void netif_begin(struct netif *netif, struct grant_space *space);
void netif_peer_changed(struct netif *netif, enum netif_state peer);

/* The peer has left: polls deliver what it had published, and then close. */
void netif_hang_up(struct netif *netif, const char *reason);

/* Ends the connection at once, if there is one, and reports the reason. */
void netif_close(struct netif *netif, const char *reason);

#endif
