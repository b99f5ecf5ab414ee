/* Opens, binds and closes UDP sockets, and keeps their options. */
#include "udp/udp.h"

#include <errno.h>

#define RECEIVE_BUFFER_MIN (2 * KIB)
#define RECEIVE_BUFFER_MAX (1024 * MIB)
#define IDLE_DATAGRAMS 1024

int udp_init(struct udp *udp, struct completion_queue *cq, struct net *net)
{
    static const struct net_transport transport = {.input = udp_input, .error = udp_icmp_error};
    struct runtime *runtime = cq->pool->runtime;
    *udp = (struct udp){.cq = cq, .net = net};
    list_init(&udp->sockets);
    slab_init(&udp->datagrams, &runtime->memory, sizeof(struct datagram), IDLE_DATAGRAMS);
    net_register(net, PROTOCOL_UDP, &transport, udp);
    return bind_table_init(&udp->bind_table, runtime, net);
}

void udp_stop(struct udp *udp)
{
    LIST_EACH (node, &udp->sockets)
        socket_clear_handler(&CONTAINER_OF(node, struct udp_socket, node)->socket);
}

void udp_destroy(struct udp *udp)
{
    if (!udp->cq)
        return;
    LIST_EACH (node, &udp->sockets)
        udp_close(&CONTAINER_OF(node, struct udp_socket, node)->socket);
    table_destroy(&udp->bind_table.table);
    slab_destroy(&udp->datagrams);
}

static void link_has_room_again(struct link_waiter *waiter)
{
    socket_notify(&CONTAINER_OF(waiter, struct udp_socket, waiter)->socket, SHEAF_WRITABLE);
}

static void may_send_again(struct timer *timer)
{
    socket_notify(&CONTAINER_OF(timer, struct udp_socket, retry)->socket, SHEAF_WRITABLE);
}

int udp_open(struct udp *udp, struct sheaf_socket **socket)
{
    struct udp_socket *opened = memory_allocate(&udp->cq->pool->runtime->memory, sizeof *opened);
    if (!opened)
        return -ENOMEM;
    opened->socket.protocol = PROTOCOL_UDP;
    opened->socket.cq = udp->cq;
    opened->udp = udp;
    opened->waiter.resume = link_has_room_again;
    opened->retry.fire = may_send_again;
    list_init(&opened->queue);
    list_init(&opened->errors);
    list_append(&udp->sockets, &opened->node);
    *socket = &opened->socket;
    return 0;
}

void stack_unbind_datagrams(struct sheaf_socket *socket)
{
    struct udp_socket *own = udp_socket_of(socket);
    if (socket->local_port)
        table_remove(&own->udp->bind_table.table, &socket->entry);
    socket->local_port = 0;
    socket->remote_port = 0;
    socket->path = (struct net_path){0};
    own->last_path = socket->path;
}

void udp_close(struct sheaf_socket *socket)
{
    struct udp_socket *closed = udp_socket_of(socket);
    struct runtime *runtime = socket->cq->pool->runtime;
    socket_clear_handler(socket);
    stack_unbind_datagrams(socket);
    if (closed->udp->interceptor == socket)
        closed->udp->interceptor = NULL;
    udp_clear_queue(closed);
    while (stack_peek_error(socket))
        stack_consume_error(socket);
    timer_cancel(&runtime->timers, &closed->retry);
    list_remove(&closed->waiter.node);
    list_remove(&closed->node);
    memory_release(&runtime->memory, closed, sizeof *closed);
}

unsigned udp_events(const struct sheaf_socket *socket)
{
    const struct udp_socket *own = udp_socket_of(socket);
    return (own->queued_cost ? SHEAF_READABLE : 0) |
           (list_is_linked(&own->waiter.node) ||
                    (own->max_pacing_rate && timer_is_armed(&own->retry))
                ? 0
                : SHEAF_WRITABLE) |
           (socket->error ? SHEAF_FAILED : 0);
}

int udp_bind(struct sheaf_socket *socket, const struct endpoint *local)
{
    struct udp *udp = udp_socket_of(socket)->udp;
    if (socket->local_port || socket == udp->interceptor)
        return -EINVAL;
    return bind_table_add(&udp->bind_table, socket, local);
}

int udp_intercept(struct sheaf_socket *socket, unsigned backlog)
{
    struct udp *udp = udp_socket_of(socket)->udp;
    if (backlog || socket->local_port)
        return -EINVAL;
    if (udp->interceptor)
        return -EADDRINUSE;
    udp->interceptor = socket;
    net_set_transparent(udp->net);
    return 0;
}

int udp_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value)
{
    if (option != SHEAF_RECEIVE_BUFFER)
        return -ENOPROTOOPT;
    if (value && (value < RECEIVE_BUFFER_MIN || value > RECEIVE_BUFFER_MAX))
        return -EINVAL;
    udp_socket_of(socket)->receive_buffer = (size_t)value;
    return 0;
}

int udp_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value)
{
    if (option != SHEAF_RECEIVE_BUFFER)
        return -ENOPROTOOPT;
    *value = udp_socket_of(socket)->receive_buffer;
    return 0;
}

int udp_set_stack_option(struct sheaf_socket *socket, enum stack_option option, uint64_t value)
{
    struct udp_socket *own = udp_socket_of(socket);
    struct runtime *runtime = socket->cq->pool->runtime;
    switch (option) {
    case STACK_MAX_PACING_RATE:
        own->max_pacing_rate = value;
        own->paced_until = 0;
        if (timer_is_armed(&own->retry))
            timer_arm(&runtime->timers, &own->retry, runtime->now);
        return 0;
    case STACK_MTU_IPV6:
        own->ipv6_mtu = value ? (uint16_t)MIN(MAX(value, IPV6_MTU_MIN), UINT16_MAX) : 0;
        return 0;
    case STACK_NO_CHECKSUM_IPV4:
    case STACK_NO_CHECKSUM_IPV6:
        socket->ip_options[option - STACK_NO_CHECKSUM_IPV4].no_checksum = value != 0;
        return 0;
    case STACK_ACCEPT_NO_CHECKSUM_IPV6:
        socket->ip_options[1].accepts_no_checksum = value != 0;
        return 0;
    default:
        return -ENOPROTOOPT;
    }
}
