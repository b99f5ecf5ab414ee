/* Meets one peer after another at a Unix socket's path, as its listener or as a caller. */
#ifndef OS_RENDEZVOUS_H
#define OS_RENDEZVOUS_H

#include "base/runtime.h"
#include "os/poller.h"
#include "os/unix_socket.h"

struct rendezvous;

struct rendezvous_settings {
    const char *path;
    bool calls;    /* the peer is the one who listens */
    bool messages; /* SOCK_SEQPACKET in place of SOCK_STREAM */
    /* Called when `is_due` turns true after the opening, for an owner that does not poll it. */
    void (*became_due)(struct rendezvous *rendezvous);
};

struct rendezvous {
    struct runtime *runtime;
    struct poller *poller;
    struct sockaddr_un address;
    int type;
    struct unix_listener listener; /* a caller has no descriptor here */
    struct poller_watch watch;
    struct timer retry;
    uint64_t retry_delay;
    bool is_due; /* rendezvous_next() is worth calling */
    void (*became_due)(struct rendezvous *rendezvous);
};

/* rendezvous_close() follows, whatever this returns, and copes with a zeroed one. */
int rendezvous_open(struct rendezvous *rendezvous, struct runtime *runtime, struct poller *poller,
                    const struct rendezvous_settings *settings, struct sheaf_error *error);
void rendezvous_close(struct rendezvous *rendezvous);

/*
 * The socket of the next peer, or a negated errno: -EAGAIN if there is none. It tries again by
 * itself. While the owner is `busy`, peers are hung up on.
 */
int rendezvous_next(struct rendezvous *rendezvous, bool busy);

/* The latest peer was of use, so the wait between tries starts short again. */
void rendezvous_hurry(struct rendezvous *rendezvous);

/* The peer has gone, so a caller tries again. */
void rendezvous_parted(struct rendezvous *rendezvous);

#endif
