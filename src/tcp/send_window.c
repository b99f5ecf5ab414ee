/* The sender's avoidance of silly windows (RFC 9293, section 3.8.6.2.1). */
#include "tcp/internal.h"

#define USEFUL_WINDOW (4 * KIB) /* however large a full segment is */

/* After this many waits in a row have brought nothing, the peer's buffer must have shrunk. */
#define OVERRIDES_MAX 3

static bool is_useful(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    const uint32_t segment = MIN(connection->congestion.segment_size, USEFUL_WINDOW);
    return send->window >= MIN(send->largest_window / 2, segment);
}

bool tcp_awaits_larger_window(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    return !send->overridden && send->overrides < OVERRIDES_MAX && !is_useful(connection);
}

void tcp_silly_window_update(struct connection *connection)
{
    if (connection->send.overrides && is_useful(connection))
        connection->send.overrides = 0;
}

void tcp_override_silly_window(struct connection *connection)
{
    struct sender *send = &connection->send;
    if (!tcp_awaits_larger_window(connection))
        return;
    send->overridden = true;
    send->overrides++;
    if (send->wants_window)
        tcp_notify_peer_window(connection);
}
