/* Creates and frees a stack's TCP, and runs the output of the connections that are scheduled. */
#include "tcp/internal.h"

#include <errno.h>

#define IDLE_CONNECTIONS 256
#define IDLE_BURSTS 32768

struct tcp *tcp_new(struct completion_queue *cq, struct net *net)
{
    static const struct net_transport transport = {
        .input = tcp_input, .error = tcp_icmp_error, .peer_changed = tcp_peer_changed};
    struct runtime *runtime = cq->pool->runtime;
    struct memory *memory = &runtime->memory;
    struct tcp *tcp = memory_allocate(memory, sizeof *tcp);
    if (!tcp)
        return NULL;
    *tcp = (struct tcp){.runtime = runtime, .pool = cq->pool, .cq = cq, .net = net};
    list_init(&tcp->due);
    list_init(&tcp->owned.list);
    list_init(&tcp->orphans.list);
    slab_init(&tcp->connection_slab, memory, sizeof(struct connection), IDLE_CONNECTIONS);
    slab_init(&tcp->scoreboards, memory, sizeof(struct scoreboard), IDLE_CONNECTIONS);
    slab_init(&tcp->bursts, memory, sizeof(struct burst), IDLE_BURSTS);
    reassembly_pool_init(&tcp->reassembly, tcp->pool);
    if (tcp_time_wait_init(tcp) || table_init(&tcp->connections, memory) ||
        bind_table_init(&tcp->bind_table, runtime, net)) {
        tcp_free(tcp);
        return NULL;
    }
    net_register(net, PROTOCOL_TCP, &transport, tcp);
    return tcp;
}

/*
 * A reset tells a peer that is still writing that nobody reads. But a peer that has our whole
 * stream may not have read it yet, and programs such as OpenBSD's nc stop reading at POLLERR.
 */
static void stop_connection(struct connection *connection)
{
    if (connection->state == STATE_FIN_WAIT_2 && connection->send.wrote_last)
        connection_close(connection, -ECANCELED);
    else
        connection_abort(connection, -ECANCELED);
}

void tcp_stop(struct tcp *tcp)
{
    tcp->stopped = true;
    LIST_EACH (node, &tcp->owned.list) {
        struct connection *connection = CONTAINER_OF(node, struct connection, owner_node);
        socket_clear_handler(&connection->socket);
        receive_queue_discard(&connection->receive_queue);
        stop_connection(connection);
    }
    LIST_EACH (node, &tcp->orphans.list)
        stop_connection(CONTAINER_OF(node, struct connection, owner_node));
}

void tcp_free(struct tcp *tcp)
{
    if (!tcp)
        return;
    LIST_EACH (node, &tcp->owned.list)
        connection_free(CONTAINER_OF(node, struct connection, owner_node));
    tcp_flush(tcp);
    tcp_time_wait_destroy(tcp);
    if (tcp->used_ports)
        memory_release(&tcp->runtime->memory, tcp->used_ports, sizeof *tcp->used_ports);
    table_destroy(&tcp->connections);
    table_destroy(&tcp->bind_table.table);
    slab_destroy(&tcp->connection_slab);
    slab_destroy(&tcp->scoreboards);
    slab_destroy(&tcp->bursts);
    slab_destroy(&tcp->reassembly.ranges);
    memory_release(&tcp->runtime->memory, tcp, sizeof *tcp);
}

bool tcp_has_output(const struct tcp *tcp)
{
    return !list_is_empty(&tcp->due);
}

void tcp_flush(struct tcp *tcp)
{
    struct list_node *node = NULL;
    while ((node = list_pop(&tcp->due))) {
        struct connection *connection = CONTAINER_OF(node, struct connection, due);
        if (is_synchronized(connection) || is_handshaking(connection))
            tcp_output(connection);
        else if (connection->owner == OWNER_NONE)
            connection_free(connection);
    }
}

bool tcp_is_lingering(const struct tcp *tcp)
{
    LIST_EACH (node, &tcp->orphans.list) {
        if (!CONTAINER_OF(node, struct connection, owner_node)->send.fin_acknowledged)
            return true;
    }
    return false;
}

const struct table *tcp_connections(const struct tcp *tcp)
{
    return &tcp->connections;
}
