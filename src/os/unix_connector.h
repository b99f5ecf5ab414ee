/*
 * Connects to one peer after another at the path of a Unix socket: either by listening there, or by
 * connecting with exponential backoff.
 */
#ifndef OS_UNIX_CONNECTOR_H
#define OS_UNIX_CONNECTOR_H

#include "base/timer_wheel.h"
#include "os/poller.h"
#include "os/unix_socket.h"

struct unix_connector;

struct unix_connector_settings {
    const char *path;
    bool connects;  /* the peer listens, and we do not */
    bool seqpacket; /* SOCK_SEQPACKET in place of SOCK_STREAM */
    /* Called when `is_due` turns true after the opening, for an owner that does not poll it. */
    void (*became_due)(struct unix_connector *connector);
};

struct unix_connector {
    struct timer_wheel *timers;
    const uint64_t *now; /* the time of whoever runs `timers`: a stack or a loop */
    struct poller *poller;
    struct sockaddr_un address;
    int type;
    struct unix_listener listener; /* without a descriptor if the peer listens */
    struct poller_watch watch;
    struct timer retry;
    uint64_t retry_delay;
    bool is_due; /* unix_connector_next() is worth calling */
    void (*became_due)(struct unix_connector *connector);
};

/* unix_connector_close() must follow, whatever this returns. That also accepts a zeroed one. */
int unix_connector_open(struct unix_connector *connector, struct timer_wheel *timers,
                        const uint64_t *now, struct poller *poller,
                        const struct unix_connector_settings *settings, struct sheaf_error *error);
void unix_connector_close(struct unix_connector *connector);

/*
 * The socket of the next peer, or a negated errno: -EAGAIN if there is none. It tries again by
 * itself. While the owner is `busy`, new connections are closed at once.
 */
int unix_connector_next(struct unix_connector *connector, bool busy);

/* Call it once a peer has proved to work, so that the next retry comes soon. */
void unix_connector_reset_backoff(struct unix_connector *connector);

/* Call it when the peer has gone. If we are the side that connects, we try again. */
void unix_connector_reconnect(struct unix_connector *connector);

#endif
