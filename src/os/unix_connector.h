/* Meets one peer after another at a Unix socket's path, as its listener or as a caller. */
#ifndef OS_UNIX_CONNECTOR_H
#define OS_UNIX_CONNECTOR_H

#include "base/runtime.h"
#include "os/poller.h"
#include "os/unix_socket.h"

struct unix_connector;

struct unix_connector_settings {
    const char *path;
    bool calls;    /* the peer is the one who listens */
    bool messages; /* SOCK_SEQPACKET in place of SOCK_STREAM */
    /* Called when `is_due` turns true after the opening, for an owner that does not poll it. */
    void (*became_due)(struct unix_connector *unix_connector);
};

struct unix_connector {
    struct runtime *runtime;
    struct poller *poller;
    struct sockaddr_un address;
    int type;
    struct unix_listener listener; /* a caller has no descriptor here */
    struct poller_watch watch;
    struct timer retry;
    uint64_t retry_delay;
    bool is_due; /* unix_connector_next() is worth calling */
    void (*became_due)(struct unix_connector *unix_connector);
};

/* unix_connector_close() follows, whatever this returns, and copes with a zeroed one. */
int unix_connector_open(struct unix_connector *unix_connector, struct runtime *runtime,
                        struct poller *poller, const struct unix_connector_settings *settings,
                        struct sheaf_error *error);
void unix_connector_close(struct unix_connector *unix_connector);

/*
 * The socket of the next peer, or a negated errno: -EAGAIN if there is none. It tries again by
 * itself. While the owner is `busy`, peers are hung up on.
 */
int unix_connector_next(struct unix_connector *unix_connector, bool busy);

/* The latest peer was of use, so the wait between tries starts short again. */
void unix_connector_reset_backoff(struct unix_connector *unix_connector);

/* The peer has gone, so a caller tries again. */
void unix_connector_reconnect(struct unix_connector *unix_connector);

#endif
