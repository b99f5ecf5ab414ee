/* Opens a connection actively, and chooses its ephemeral port. */
#include "tcp/internal.h"

#include <errno.h>

static bool is_tuple_free(struct tcp *tcp, const struct tuple *tuple, uint32_t *sequence)
{
    if (connection_find(tcp, tuple))
        return false;
    *sequence = tcp_initial_sequence(tcp, tuple);
    return tcp_time_wait_allows_reuse(tcp, tuple, sequence);
}

/* RFC 6056's double hash: each destination walks the ports from a secret start of its own. */
static bool choose_port(struct tcp *tcp, const struct link_queue *link, struct tuple *tuple,
                        uint32_t *sequence)
{
    const uint64_t hash = tuple_hash(tcp, tuple, HASH_PORT);
    uint16_t *counter = &tcp->port_counters[(hash >> 32) % PORT_COUNTERS];
    for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
        tuple->local_port = (uint16_t)(EPHEMERAL_FIRST + (hash + (*counter)++) % EPHEMERAL_COUNT);
        const struct endpoint local = {*tuple->local, tuple->local_port, tuple->scope};
        if (!link_has_foreign_port(link, tuple->local_port) &&
            !bind_table_find(&tcp->bind_table, &local, NULL) && is_tuple_free(tcp, tuple, sequence))
            return true;
    }
    return false;
}

/* `port` is 0 for any. */
static int start_connect(struct connection *connection, const struct net_path *path, uint16_t port,
                         uint16_t remote_port)
{
    struct tcp *tcp = connection->tcp;
    struct sheaf_socket *socket = &connection->socket;
    struct tuple tuple = {&path->local, &path->remote, port, remote_port, path->scope};
    uint32_t sequence = 0;
    if (path->non_unicast)
        return -ENETUNREACH;
    if (port && !is_tuple_free(tcp, &tuple, &sequence))
        return -EADDRINUSE;
    if (!port && !choose_port(tcp, path->link, &tuple, &sequence))
        return -EADDRNOTAVAIL;
    if (connection->state == STATE_BOUND)
        bind_table_remove(&tcp->bind_table, socket);
    socket->path = *path;
    socket->local_port = tuple.local_port;
    socket->remote_port = remote_port;
    tcp_begin_handshake(connection, STATE_SYN_SENT, sequence);
    return 0;
}

int tcp_connect(struct sheaf_socket *socket, const struct endpoint *remote)
{
    struct connection *connection = connection_of(socket);
    if (connection->state > STATE_BOUND) {
        if (is_synchronized(connection))
            return -EISCONN;
        return is_handshaking(connection) ? -EALREADY : -EINVAL;
    }
    struct net_path path;
    const int error = socket_route(socket, connection->tcp->net, remote, &path);
    return error ? error : start_connect(connection, &path, socket->local_port, remote->port);
}

int tcp_connect_as(struct sheaf_socket *socket, const struct endpoint *local,
                   const struct endpoint *remote)
{
    struct connection *connection = connection_of(socket);
    struct net_path path = {
        .local = local->address, .remote = remote->address, .scope = remote->scope};
    if (connection->state != STATE_NEW || !remote->port)
        return -EINVAL;
    const int error = net_path_resolve(connection->tcp->net, &path);
    return error ? error : start_connect(connection, &path, local->port, remote->port);
}
