/*
 * The ring link: Xen's netif protocol, between two processes or two Xen domains.
 *
 * Rings. A ring is a shared page with 256 slots (ring.h). One end produces requests, and the other
 * answers each with a response. A slot holds no data; it names a page that its owner has granted to
 * the peer. An end asks for a wake-up only just before it sleeps, so two busy ends make no system
 * call. The peer may write to a ring at any time, so each slot is copied, then checked, then used,
 * and a protocol violation closes only this link.
 *
 * On a transmit ring the sender grants the pages that hold a frame, and the receiver reads the
 * frame in place. It answers only when the stack has dropped its last reference (rx_packet.h),
 * which link/rx_budget.h bounds. On Xen's receive ring the frontend posts empty pages, and the
 * backend copies frames into them. To avoid that copy, two Sheaf ends agree on a second transmit
 * ring in its place, the reverse ring. Each end of each kind of ring has its own file:
 *
 *                   sends with     receives with
 *     frontend      tx_producer    rx_frontend
 *     backend       rx_backend     tx_consumer
 *     reverse ring  tx_producer    tx_consumer     (both ends)
 *
 * Two Sheaf processes also agree on run slots, which name any run of bytes in the sender's region
 * and need no grant, and on BIG TCP, which makes those slots and frames longer. Otherwise grants
 * are scarce, and grant_budget.h shares them fairly. A backend on Xen cannot afford to map pages,
 * so it has the hypervisor copy them in batches. Only such a backend has several pairs of rings,
 * which one link_queue serves in turn.
 *
 * Transports. Everything that differs between Xen and a pair of processes lies behind transport.h:
 * exchanging keys, waking the peer, and granting and mapping pages. ring_link.c does that with
 * a Unix socket, eventfds and memfds, and drivers/xen with Xen's libraries. xenbus.c runs the same
 * handshake over both, and netif.c is the link driver on top.
 *
 * A stalled peer is waited for as long as the transport says that it exists. When it leaves, its
 * last frames are delivered before the link goes down. docs/ring.md has the wire format.
 */
#ifndef DRIVERS_NETIF_NETIF_H
#define DRIVERS_NETIF_NETIF_H

#include "drivers/netif/rx_backend.h"
#include "drivers/netif/rx_frontend.h"
#include "drivers/netif/tx_consumer.h"
#include "drivers/netif/tx_producer.h"

enum netif_role {
    NETIF_FRONTEND,
    NETIF_BACKEND,
};

/* Sheaf's additions to Xen's protocol. Each is used if both ends allow it. */
enum netif_extension {
    NETIF_REVERSE_RING = 0x1, /* a second transmit ring in place of the receive ring */
    NETIF_RUN_SLOTS = 0x2,    /* transmit slots that name a run of bytes, and need no grant */
    NETIF_BIG_TCP = 0x4,      /* run slots and large frames of more than 64 KiB */
};

struct netif {
    struct link_device device;
    struct link_queue link;
    struct connection connection; /* there is none while it has no space */
    bool events_pending;
    bool armed; /* events were asked for, and no poll has run since */
    bool hung_up;
    unsigned frames_to_drain;

    enum netif_role role;
    struct link_settings settings;
    unsigned extensions; /* that we allow */
    enum netif_state state;
    struct link_capabilities agreed;
    char hang_up_reason[LINK_REASON_SIZE];

    bool copies;        /* it copies grants, and does not map them */
    size_t queue_count; /* at least 1 */
    size_t next_queue;  /* to be served first */
    struct rx_frontend rx_frontend;
    struct tx_producer producer;
    struct tx_consumer consumers[NETIF_QUEUES_MAX];
    struct rx_backend rx_backends[NETIF_QUEUES_MAX];
};

/* `netif` is zeroed. */
void netif_init(struct netif *netif, struct pool *pool, struct transport *transport,
                enum netif_role role, const struct link_settings *settings, unsigned extensions);

/* Call this at any time, but those below and in xenbus.h only from the transport's `handle_events`.
 */
static inline void netif_schedule_events(struct netif *netif)
{
    netif->events_pending = true;
    link_wake(&netif->link);
}

/* The peer has left. The next polls deliver what it had published, and then close. */
void netif_hang_up(struct netif *netif, const char *reason);

/* Ends the connection at once, if there is one, and reports the reason. */
void netif_close(struct netif *netif, const char *reason);

#endif
