/* Checks the invariants of every connection between two polls, for SHEAF_STACK_SELF_CHECK. */
#include "tcp/internal.h"

static const char *audit_timers(const struct connection *connection)
{
    const struct receiver *receive = &connection->receive;
    const uint64_t *deadlines = connection->deadlines;
    const bool is_scheduled = list_is_linked(&connection->due);
    for (size_t i = 0; i < DEADLINE_COUNT; i++) {
        if (deadlines[i] != NEVER &&
            (!timer_is_armed(&connection->timer) || connection->timer.deadline > deadlines[i]))
            return "a deadline has no timer";
    }
    if (deadlines[DEADLINE_RETRANSMIT] == NEVER &&
        (is_handshaking(connection) || connection->scoreboard ||
         (tcp_has_unsent(connection) && !is_scheduled)))
        return "the retransmission timer is needed and not armed";
    if (receive->acknowledged != receive->next && deadlines[DEADLINE_DELAYED_ACK] == NEVER &&
        !(receive->ack_pending && is_scheduled))
        return "an acknowledgement is due and not scheduled";
    if (connection->state == STATE_FIN_WAIT_2 && connection->owner == OWNER_ORPHAN_LIST &&
        deadlines[DEADLINE_KEEPALIVE] == NEVER)
        return "an orphan waits without end";
    return NULL;
}

static const char *audit_sender(const struct connection *connection)
{
    const struct sender *send = &connection->send;
    const struct send_queue *queue = &connection->send_queue;
    const bool fin_outstanding = send->fin_sent && !send->fin_acknowledged;
    const char *fault = send_queue_audit(queue);
    if (fault || !is_synchronized(connection))
        return fault;
    if (send->next - send->unacknowledged != queue->sent + fin_outstanding)
        return "the send queue disagrees with the sequence numbers";
    if ((send->next != send->unacknowledged) != (connection->scoreboard != NULL))
        return "there must be a scoreboard exactly while something is outstanding";
    if (!connection->scoreboard)
        return NULL;
    return scoreboard_audit(connection->scoreboard, send->unacknowledged, send->next,
                            &queue->chain);
}

static const char *audit_receiver(const struct connection *connection)
{
    const char *fault = receive_queue_audit(&connection->receive_queue);
    if (after(connection->receive.next, connection->receive.window_end))
        return "the receive window is negative";
    return fault || !connection->reassembly
               ? fault
               : reassembly_audit(connection->reassembly, connection->receive.next);
}

const char *tcp_audit(const struct tcp *tcp)
{
    const struct table_node *node = NULL;
    while ((node = table_walk(&tcp->connections, node))) {
        const struct connection *connection = CONTAINER_OF(node, struct connection, socket.entry);
        const char *fault = audit_timers(connection);
        if (fault || (fault = audit_sender(connection)) || (fault = audit_receiver(connection)))
            return fault;
    }
    return NULL;
}
