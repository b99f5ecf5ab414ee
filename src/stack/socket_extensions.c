/* Implements the socket calls of api/ that send or concern both protocols. */
#include "api/socket_options.h"
#include "api/tcp_proxy.h"
#include "stack/internal.h"

enum stack_route_type stack_route_type(struct sheaf_stack *stack,
                                       const struct sheaf_endpoint *endpoint)
{
    const struct endpoint remote = endpoint_import(endpoint);
    struct net_path path = {.remote = remote.address, .scope = remote.scope};
    if (net_has_address(stack->net, &remote.address))
        return ROUTE_TYPE_LOCAL;
    if (net_path_resolve(stack->net, &path) < 0)
        return ROUTE_TYPE_UNREACHABLE;
    return path.non_unicast ? ROUTE_TYPE_NON_UNICAST : ROUTE_TYPE_UNICAST;
}

bool stack_route_has_gateway(struct sheaf_stack *stack, const struct sheaf_endpoint *endpoint)
{
    const struct endpoint remote = endpoint_import(endpoint);
    struct net_path path = {.remote = remote.address, .scope = remote.scope};
    return net_path_resolve(stack->net, &path) == 0 && net_path_has_gateway(stack->net, &path);
}

void stack_set_ipv6_only(struct sheaf_socket *socket)
{
    socket->ipv6_only = true;
}

void stack_set_reuse_address(struct sheaf_socket *socket, bool reuses)
{
    socket->reuse_address = reuses;
}

void stack_set_reuse_port(struct sheaf_socket *socket, bool reuses)
{
    socket->reuse_port = reuses;
}

void stack_set_ip_fields(struct sheaf_socket *socket, bool ipv6, uint8_t traffic_class,
                         uint8_t hop_limit)
{
    socket->ip_options[ipv6].params = (struct ip_params){traffic_class, hop_limit};
}

int stack_set_option(struct sheaf_socket *socket, enum stack_option option, uint64_t value)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    int error = 0;
    if (option <= STACK_FRAGMENTATION_IPV6)
        socket->ip_options[option - STACK_FRAGMENTATION_IPV4].fragmentation = value & 0xf;
    else if (option <= STACK_ICMP_ERRORS_IPV6)
        socket->ip_options[option - STACK_ICMP_ERRORS_IPV4].icmp_errors = value & 0x3;
    else if (option == STACK_PRIORITY)
        socket->has_priority = value != 0;
    else if (socket->protocol == SHEAF_TCP)
        error = tcp_set_stack_option(socket, option, value);
    else
        error = udp_set_stack_option(socket, option, value);
    return stack_end_call(stack, error);
}

int stack_mark_urgent(struct sheaf_socket *socket)
{
    return stack_end_call(stack_of(socket), tcp_mark_urgent(socket));
}

struct socket_status stack_status(const struct sheaf_socket *socket)
{
    if (socket->protocol == SHEAF_TCP)
        return tcp_status(socket);
    return (struct socket_status){.readable = (udp_events(socket) & SHEAF_READABLE) != 0,
                                  .error = socket->error};
}

unsigned stack_path_mtu(const struct sheaf_socket *socket)
{
    struct net_path path = socket->path;
    /* An ICMP error may have lowered it since the socket last sent. */
    if (socket->remote_port && net_path_resolve(stack_of(socket)->net, &path) == 0)
        return path.mtu;
    return socket->path.mtu;
}

bool stack_is_writable(struct sheaf_socket *socket)
{
    if (socket->protocol == SHEAF_TCP)
        return tcp_is_writable(socket);
    return (udp_events(socket) & SHEAF_WRITABLE) != 0;
}

size_t stack_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length)
{
    if (socket->protocol == SHEAF_TCP)
        return tcp_copy_queued(socket, offset, to, length);
    return udp_copy_queued(socket, offset, to, length);
}

bool stack_port_may_be_used(struct sheaf_stack *stack, uint16_t port)
{
    return tcp_port_may_be_used(stack->tcp, port);
}

bool stack_connection_holds_port(const struct sheaf_socket *socket,
                                 const struct sheaf_endpoint *local)
{
    const struct endpoint own = endpoint_import(local);
    return tcp_connection_holds_port(socket, &own);
}

void stack_cork(struct sheaf_socket *socket, bool corked)
{
    tcp_cork(socket, corked);
    stack_flush(stack_of(socket));
}

int stack_send_datagram(struct sheaf_socket *socket, const struct outgoing_datagram *outgoing)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    return stack_end_call(stack, udp_send(socket, outgoing));
}

bool stack_peer_is_paused(struct sheaf_socket *socket)
{
    return net_path_is_paused(stack_of(socket)->net, &socket->path);
}

/* ---- For a TCP proxy ---- */

void stack_reject(struct sheaf_socket *socket, int error, const struct sheaf_address *reporter)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    const struct ip_address address = reporter ? address_to_ip(reporter) : (struct ip_address){0};
    tcp_reject(socket, error, &address);
    stack_flush(stack);
}

int stack_connect_as(struct sheaf_socket *socket, const struct sheaf_endpoint *local,
                     const struct sheaf_endpoint *remote)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    const struct endpoint from = endpoint_import(local);
    const struct endpoint to = endpoint_import(remote);
    return stack_end_call(stack, tcp_connect_as(socket, &from, &to));
}

size_t stack_peer_window_room(struct sheaf_socket *socket, size_t most)
{
    const size_t room = tcp_peer_window_room(socket, most);
    stack_flush(stack_of(socket));
    return room;
}

void stack_answer_keepalive(struct sheaf_socket *socket)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    tcp_answer_keepalive(socket);
    stack_flush(stack);
}

void stack_pause_window(struct sheaf_socket *socket, bool paused)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    tcp_pause_window(socket, paused);
    stack_flush(stack);
}

void stack_drop_unacknowledged(struct sheaf_socket *socket)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    tcp_drop_unacknowledged(socket);
    stack_flush(stack);
}
