/*
 * Accepts the connections to a server's port. Control and data connections both start with a
 * cookie, so each is pending here until that has arrived. One that stays silent delays no other.
 */
#ifndef IPERF_LISTENER_H
#define IPERF_LISTENER_H

#include "iperf/settings.h"
#include "session/session.h"

/* Past this many, a new connection replaces the oldest. */
#define PENDING_MAX (2 * STREAMS_MAX)

struct pending_connection {
    struct sheaf_socket *socket;
    size_t filled;
    char cookie[COOKIE_SIZE];
};

struct iperf_listener {
    struct sheaf_socket *socket;
    struct pending_connection pending[PENDING_MAX]; /* oldest first */
    size_t count;
    const char *test_cookie; /* NULL between tests */
};

bool iperf_listener_open(struct iperf_listener *listener, struct session *session, uint16_t port);
void iperf_listener_close(struct iperf_listener *listener);

/* Refuses all connections but the streams of the test with this cookie, until it is set to NULL. */
void iperf_listener_reserve(struct iperf_listener *listener, const char *cookie);

/* Hands over the oldest connection whose cookie is complete. */
bool iperf_listener_take(struct iperf_listener *listener, struct pending_connection *connection);

#endif
