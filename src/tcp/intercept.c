/*
 * Implements sheaf_intercept(): a listener for every address and port, whose SYNs wait unanswered
 * until the application admits or rejects them.
 */
#include "tcp/internal.h"

#include <errno.h>

#include "net/transparent.h"
#include "wire/ip.h"

int tcp_intercept(struct sheaf_socket *socket, unsigned backlog)
{
    struct connection *connection = connection_of(socket);
    struct tcp *tcp = connection->tcp;
    if (!backlog || backlog > BACKLOG_MAX || connection->state != STATE_NEW)
        return -EINVAL;
    if (tcp->interceptor)
        return -EADDRINUSE;
    const int error = tcp_start_listening(connection, backlog);
    if (error)
        return error;
    tcp->interceptor = connection;
    net_set_transparent(tcp->net);
    return 0;
}

static struct held_syn held_syn_of(const struct ip_info *ip_info)
{
    const uint16_t id = ip_is_v4(&ip_info->source) ? load16(ip_info->header + IPV4_ID_OFFSET) : 0;
    return (struct held_syn){id, ip_info_params(ip_info)};
}

struct ip_params stack_syn_params(const struct sheaf_socket *socket)
{
    return connection_of(socket)->held_syn.params;
}

/* No SYN cookie is sent, because that would answer before the application has decided. */
void tcp_hold_syn(struct connection *parent, const struct segment *segment,
                  const struct net_path *path, uint32_t sequence)
{
    struct tcp *tcp = parent->tcp;
    if (tcp->held_syn_count >= parent->listener->backlog) {
        tcp_count_drop(tcp, DROP_TCP_BACKLOG);
        return;
    }
    struct connection *child = tcp_create_child(parent, path, &segment->header, sequence);
    if (!child) {
        tcp_count_drop(tcp, DROP_NO_MEMORY);
        return;
    }
    child->state = STATE_SYN_HELD;
    child->held_syn = held_syn_of(segment->ip_info);
    tcp->held_syn_count++;
    tcp_set_deadline(child, DEADLINE_RETRANSMIT, tcp_now(child) + CONNECT_TIMEOUT);
    connection_set_owner(child, OWNER_ACCEPT_QUEUE, parent);
    socket_notify(&parent->socket, SHEAF_READABLE);
}

/*
 * A client that gives up sends nothing, so the first sign is a SYN with another sequence number. A
 * SYN that differs only in its hop limit is also a new attempt, by a traceroute.
 */
void tcp_syn_held_input(struct connection *connection, const struct segment *segment)
{
    const struct tcp_header *header = &segment->header;
    struct receiver *receive = &connection->receive;
    const bool is_syn = handshake_flags(header) == TCP_SYN;
    const struct held_syn syn = held_syn_of(segment->ip_info);
    if (is_syn && header->sequence + 1 == receive->next &&
        syn.params.hop_limit == connection->held_syn.params.hop_limit) {
        /* A repeated SYN may ask for less, and its timestamp is the one to echo. */
        tcp_process_syn(connection, header);
        connection->held_syn = syn;
    } else if (is_syn || (segment_has(segment, TCP_RST) && header->sequence == receive->next)) {
        connection_close(connection, -ECONNRESET);
        if (is_syn)
            tcp_input_without_socket(connection->tcp, segment);
    } else {
        tcp_count_drop(connection->tcp, DROP_TCP_UNEXPECTED);
    }
}

int tcp_admit(struct sheaf_socket *socket)
{
    struct connection *connection = connection_of(socket);
    struct receiver *receive = &connection->receive;
    if (connection->state != STATE_SYN_HELD)
        return socket->error ? socket->error : -EINVAL;
    connection->tcp->held_syn_count--;
    connection->state = STATE_SYN_RECEIVED;
    connection->send.waiting_since = tcp_now(connection);
    /* The application may have set the buffer size meanwhile. */
    receive->window_end = receive->next + MIN(receive->buffer, UINT16_MAX);
    tcp_restart_retransmit(connection);
    tcp_schedule(connection);
    return 0;
}

static void send_icmp_error(const struct connection *connection, int error,
                            const struct ip_address *reporter)
{
    const struct sheaf_socket *socket = &connection->socket;
    struct icmp_error_info info = {.source = socket->path.remote,
                                   .destination = socket->path.local,
                                   .reporter = *reporter,
                                   .protocol = PROTOCOL_TCP,
                                   .ip_id = connection->held_syn.ip_id,
                                   .error = error};
    store16(info.quoted, socket->remote_port);
    store16(info.quoted + 2, socket->local_port);
    store32(info.quoted + TCP_SEQUENCE_OFFSET, connection->receive.next - 1);
    transparent_send_icmp_error(connection->tcp->net, &info);
}

void tcp_reject(struct sheaf_socket *socket, int error, const struct ip_address *reporter)
{
    struct connection *connection = connection_of(socket);
    if (connection->state == STATE_SYN_HELD && error != -ECONNREFUSED) {
        if (error != -ETIMEDOUT)
            send_icmp_error(connection, error, reporter);
        connection_close(connection, -ECONNABORTED);
    }
    tcp_close(socket, true);
}

void stack_defer_keepalives(struct sheaf_socket *socket)
{
    connection_of(socket)->options.defers_keepalives = true;
}

void tcp_answer_keepalive(struct sheaf_socket *socket)
{
    struct connection *connection = connection_of(socket);
    if (is_synchronized(connection))
        tcp_schedule_ack(connection);
}
