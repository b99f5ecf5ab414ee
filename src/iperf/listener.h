/*
 * A server's port. Control and data connections both arrive there and start with a cookie, so each
 * waits here until its cookie is whole. A caller that stays silent holds up nobody.
 */
#ifndef IPERF_LISTENER_H
#define IPERF_LISTENER_H

#include "iperf/settings.h"
#include "session/session.h"

/* Past this many, a newcomer pushes out the oldest. */
#define CALLERS_MAX (2 * STREAMS_MAX)

struct caller {
    struct sheaf_socket *socket;
    size_t filled;
    char cookie[COOKIE_SIZE];
};

struct iperf_listener {
    struct sheaf_socket *listener;
    struct caller callers[CALLERS_MAX]; /* oldest first */
    size_t count;
    const char *test_cookie; /* NULL between tests */
};

bool iperf_listener_open(struct iperf_listener *iperf_listener, struct session *session,
                         uint16_t port);
void iperf_listener_close(struct iperf_listener *iperf_listener);

/* Turns away all callers but the streams of the test with this cookie, until it is set to NULL. */
void iperf_listener_reserve(struct iperf_listener *iperf_listener, const char *cookie);

/* Hands over the oldest caller that has shown its cookie. */
bool iperf_listener_take(struct iperf_listener *iperf_listener, struct caller *caller);

#endif
