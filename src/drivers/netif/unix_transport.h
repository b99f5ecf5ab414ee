/* The local transport's connection, whichever way its socket was come by. */
#ifndef DRIVERS_NETIF_UNIX_TRANSPORT_H
#define DRIVERS_NETIF_UNIX_TRANSPORT_H

#include "drivers/netif/memfd_grants.h"
#include "drivers/netif/memfd_swap.h"
#include "drivers/netif/netif.h"
#include "drivers/netif/ring_link.h"

struct local;

/* How an end comes by its peers. */
struct local_seeker {
    /* Runs while the socket, if there is one, is quiet. Returns whether anything happened. */
    bool (*seek)(struct local *local);
    /* A connection has ended, and the link stays. */
    void (*parted)(struct local *local);
    /* Frees what holds `local`. There is no connection. */
    void (*destroy)(struct local *local);
};

struct local {
    struct netif netif;
    struct transport transport;
    const struct local_seeker *seeker;
    struct poller *poller;
    struct grant_table *grants;
    struct grant_table own_grants;
    struct data_memfd data;
    char reason[LINK_REASON_SIZE];

    /* Of the connection. Descriptors are negative while there is none. */
    struct memfd_grants *space;
    struct swap swap;
    int socket;
    int doorbell;
    int peer_doorbell;
    bool heard; /* any message */
    struct poller_watch socket_watch;
    struct poller_watch doorbell_watch;
    struct message keys;
    struct message peer_keys;
};

/* `local` is zeroed. Even after a failure it is a link, to be ended with link_destroy(). */
int local_init(struct local *local, const struct local_seeker *seeker, struct pool *pool,
               struct poller *poller, const struct ring_settings *ring,
               const struct link_settings *settings, struct sheaf_error *error);

/* Starts a connection, taking the socket. */
void local_begin(struct local *local, int socket);

/* Gives the link a region that no peer has seen. */
int local_refresh_region(struct local *local);

/* Joins two texts into one, which lasts until the next call. */
const char *local_explain(struct local *local, const char *what, const char *why);

static inline struct runtime *local_runtime(const struct local *local)
{
    return local->netif.link.pool->runtime;
}

#endif
