/*
 * Tells which local ports the connections use, for an application that binds as on Linux. The bind
 * table cannot, since a connection leaves it. A bitmap, made at the first question, saves
 * searching.
 */
#include "tcp/internal.h"

/* Bits stay set when connections end. The bitmap is made anew after this many hits, at least. */
#define HITS_BEFORE_REFRESH 1024U

static void refresh(struct tcp *tcp)
{
    memset(tcp->used_ports, 0, sizeof *tcp->used_ports);
    for (const struct table_node *node = NULL; (node = table_walk(&tcp->connections, node));)
        tcp_mark_port_used(tcp, CONTAINER_OF(node, struct sheaf_socket, entry)->local_port);
    tcp_time_wait_mark_ports(tcp);
}

bool tcp_port_may_be_used(struct tcp *tcp, uint16_t port)
{
    const size_t count = tcp->connections.count + tcp->time_waits.table.count;
    if (!count)
        return false;
    const bool is_new = !tcp->used_ports;
    if (is_new &&
        !(tcp->used_ports = memory_allocate(&tcp->runtime->memory, sizeof *tcp->used_ports)))
        return true;
    if (is_new || tcp->used_ports->hits > MAX(count, HITS_BEFORE_REFRESH))
        refresh(tcp);
    const bool is_set = tcp->used_ports->bits[port / 8] >> port % 8 & 1;
    tcp->used_ports->hits += is_set;
    return is_set;
}

bool tcp_connection_holds_port(const struct sheaf_socket *socket, const struct endpoint *local)
{
    struct tcp *tcp = connection_of(socket)->tcp;
    if (!tcp_port_may_be_used(tcp, local->port))
        return false;
    for (const struct table_node *node = NULL; (node = table_walk(&tcp->connections, node));) {
        const struct sheaf_socket *other = CONTAINER_OF(node, struct sheaf_socket, entry);
        if (other->local_port == local->port && ip_equal(&other->path.local, &local->address) &&
            !bind_table_can_share(socket, other))
            return true;
    }
    return false;
}
