/* Opens a ring link between two processes of one machine. netif.h explains how it works. */
#ifndef DRIVERS_NETIF_RING_LINK_H
#define DRIVERS_NETIF_RING_LINK_H

#include "api/links.h"
#include "drivers/netif/grant_table.h"
#include "os/error.h"
#include "os/poller.h"

struct data_memfd;

struct ring_settings {
    const char *path;  /* of the Unix socket */
    bool listen;       /* be the backend */
    bool receive_copy; /* use Xen's receive ring even if the peer offers a second transmit ring */
    bool page_slots;   /* keep to Xen's slots, a page and a grant each */
    struct grant_table *grants; /* shared with other links, and outlives them; NULL for its own */
    struct data_memfd *data;    /* if this has a region, the link takes it and leaves zeros */
};

/* The link comes up once a peer is there, and again whenever one returns. */
int ring_link_open(struct pool *pool, struct poller *poller, const struct ring_settings *ring,
                   const struct link_settings *settings, struct link_queue **link,
                   struct sheaf_error *error);

/* Tells the code that gave a backend its socket what becomes of the link. Embed it. */
struct ring_observer {
    /* Neither may use the link. `ended` is called at most once, and `destroyed` last. */
    void (*ended)(struct ring_observer *observer);
    void (*destroyed)(struct ring_observer *observer);
};

/* Opens a backend for one accepted connection. On success it has taken over the socket. */
int ring_link_adopt(struct pool *pool, struct poller *poller, const struct ring_settings *ring,
                    const struct link_settings *settings, int socket, struct link_queue **link,
                    struct sheaf_error *error);

/* For a link from ring_link_adopt(), until it is set to NULL or the link is destroyed. */
void ring_link_set_observer(struct link_queue *link, struct ring_observer *observer);

/* Ends the link's connection in its next poll, and tells the peer why. `reason` is copied. */
void ring_link_disconnect(struct link_queue *link, const char *reason);

/* Hides these pages of the link's region from its peer. Sending from them then costs a copy. */
int ring_link_make_private(struct link_queue *link, void *pages, size_t size);

/* Sets `error` for a failure to make a link's region, and returns `result`. */
int ring_explain_no_memory(struct sheaf_error *error, int result, const char *path);

/* Tells a frontend why it is not served, and closes its socket. */
void ring_refuse(int socket, const char *reason);

#endif
