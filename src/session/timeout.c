#include "session/timeout.h"

#include "api/sockets.h"
#include "base/util.h"

/* Time is counted in steps of at most this, and each is counted or not by itself. */
#define STEP SECOND

struct timeout timeout_start(const struct session *session, struct sheaf_socket *socket,
                             uint64_t duration)
{
    return (struct timeout){session, socket, duration, sheaf_now()};
}

bool timeout_has_passed(struct timeout *timeout)
{
    const uint64_t now = sheaf_now();
    const uint64_t step = now - timeout->checked_at;
    const bool is_paused = timeout->socket ? stack_peer_is_paused(timeout->socket)
                                           : session_peer_is_paused(timeout->session);
    timeout->checked_at = now;
    if (timeout->session->has_own_timeout || (!is_paused && step <= 2 * STEP))
        timeout->left -= MIN(step, timeout->left);
    return timeout->left == 0;
}

/* The lower limit keeps a timeout that has nearly passed from spinning on a paused peer. */
uint64_t timeout_next_check(const struct timeout *timeout)
{
    return timeout->checked_at + MIN(MAX(timeout->left, STEP / 100), STEP);
}
