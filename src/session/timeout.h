/*
 * Times a wait for a peer. Unless the user chose the timeout, it does not count time in which the
 * peer is paused or this process is stopped.
 */
#ifndef SESSION_TIMEOUT_H
#define SESSION_TIMEOUT_H

#include "session/session.h"

struct timeout {
    const struct session *session;
    struct sheaf_socket *socket; /* that leads to the peer; NULL for the peer of any link */
    uint64_t left;
    uint64_t checked_at;
};

struct timeout timeout_start(const struct session *session, struct sheaf_socket *socket,
                             uint64_t duration);
bool timeout_has_passed(struct timeout *timeout);

/* When to ask again. A longer gap is taken for a stop of this process. */
uint64_t timeout_next_check(const struct timeout *timeout);

#endif
