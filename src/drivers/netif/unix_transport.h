/*
 * The transport between two processes of one machine. A Unix socket carries the xenbus keys and the
 * descriptors of the shared memory, and an eventfd in each direction, the doorbell, wakes the peer.
 * An end either meets one peer after another through its connector, or is given one socket.
 */
#ifndef DRIVERS_NETIF_UNIX_TRANSPORT_H
#define DRIVERS_NETIF_UNIX_TRANSPORT_H

#include "drivers/netif/memfd_swap.h"
#include "drivers/netif/netif.h"
#include "drivers/netif/ring_link.h"
#include "os/unix_connector.h"

struct unix_transport {
    struct netif netif;
    struct transport transport;
    struct poller *poller;
    struct grant_table *grants;
    struct grant_table own_grants;
    struct data_memfd data;
    char reason[LINK_REASON_SIZE];

    struct unix_connector connector; /* zeroed for an adopted socket */
    int adopted_socket; /* waits for the first poll, by when a stack has attached the link */
    struct ring_observer *observer;

    /* The current connection. Its descriptors are negative while there is none. */
    struct memfd_grants *space;
    struct memfd_swap swap;
    int socket;
    int doorbell;
    int peer_doorbell;
    bool got_message;
    struct poller_watch socket_watch;
    struct poller_watch doorbell_watch;
    struct message keys;
    struct message peer_keys;
};

/* Makes a link that is down and has no peer. It ends with link_destroy(). */
int unix_transport_new(struct pool *pool, struct poller *poller, const struct ring_settings *ring,
                       const struct link_settings *settings, struct unix_transport **end,
                       struct sheaf_error *error);

/* Tries the connector once. Returns 0 if there was a peer, and -EAGAIN if there is none yet. */
int unix_transport_connect(struct unix_transport *end);

#endif
