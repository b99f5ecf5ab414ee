/* Updates connections when their link learns that the peer has resumed or is gone. */
#include "tcp/internal.h"

#include <errno.h>

static bool has_only_fin_to_deliver(const struct connection *connection)
{
    return connection->receive.fin_received && connection->send_queue.chain.length == 0;
}

/* As on Linux, an application that has read the FIN gets no error unless it writes or probes. */
static bool is_only_being_read(const struct connection *connection)
{
    return has_only_fin_to_deliver(connection) && !connection->send.shut &&
           !connection->options.keepalive;
}

bool tcp_close_for_lost_peer(struct connection *connection)
{
    if (is_only_being_read(connection)) {
        connection->peer_is_gone = true;
        return false;
    }
    /* Only what was queued when the peer vanished counts as lost; a later write just fails. */
    if (!connection->peer_is_gone)
        connection->tcp->runtime->counters.events[EVENT_TCP_BYTES_LOST] +=
            connection->send_queue.chain.length;
    if (has_only_fin_to_deliver(connection) && connection->send.shut)
        connection_close(connection, 0);
    else
        connection_close(connection,
                         connection->state == STATE_SYN_SENT ? -ECONNREFUSED : -ECONNRESET);
    return true;
}

/* Timeouts during a pause say nothing about the path, so the backoff starts afresh. */
static void resume(struct connection *connection)
{
    struct sender *send = &connection->send;
    send->timed_out_in_pause = false;
    if (connection->deadlines[DEADLINE_RETRANSMIT] == NEVER || connection->state == STATE_SYN_HELD)
        return;
    send->backoff = 0;
    if (is_synchronized(connection))
        send->retries = 0;
    if (!connection->options.user_timeout)
        send->waiting_since = tcp_now(connection);
    tcp_restart_retransmit(connection);
}

static void handle_peer_event(struct connection *connection, const struct net_peer *peer,
                              enum peer_event event)
{
    if (connection->state < STATE_SYN_HELD || is_closed(connection) ||
        (event == PEER_RESUMED && !connection->send.timed_out_in_pause) ||
        !net_path_leads_to(connection->tcp->net, &connection->socket.path, peer))
        return;
    if (event == PEER_RESUMED || event == PEER_RETURNED)
        resume(connection);
    else if (event == PEER_GONE || connection->state != STATE_SYN_SENT)
        tcp_close_for_lost_peer(connection);
    /* A restarted peer answers the probe with a reset. A complete stream is spared that. */
    if (event == PEER_RETURNED && is_synchronized(connection) && !connection->peer_is_gone &&
        !is_only_being_read(connection))
        tcp_send_probe(connection);
}

static void notify_all(const struct list *connections, const struct net_peer *peer,
                       enum peer_event event)
{
    LIST_EACH (node, connections)
        handle_peer_event(CONTAINER_OF(node, struct connection, owner_node), peer, event);
}

void tcp_peer_changed(void *context, const struct net_peer *peer, enum peer_event event)
{
    struct tcp *tcp = context;
    LIST_EACH (node, &tcp->owned.list) {
        const struct connection *connection = CONTAINER_OF(node, struct connection, owner_node);
        if (connection->state == STATE_LISTEN) {
            notify_all(&connection->listener->syn_queue.list, peer, event);
            notify_all(&connection->listener->accept_queue.list, peer, event);
        }
    }
    notify_all(&tcp->owned.list, peer, event);
    notify_all(&tcp->orphans.list, peer, event);
    if (event == PEER_GONE)
        tcp_time_wait_purge(tcp, peer);
}
