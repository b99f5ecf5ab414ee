/* Implements the calls of api/sockets.h that concern both protocols, or that send. */
#include "api/sockets.h"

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

void stack_set_ipv6_only(struct sheaf_socket *socket)
{
    socket->ipv6_only = true;
}

void stack_set_reuse_address(struct sheaf_socket *socket)
{
    socket->reuse_address = true;
}

void stack_set_ip_fields(struct sheaf_socket *socket, bool ipv6, uint8_t traffic_class,
                         uint8_t hop_limit)
{
    socket->ip_params[ipv6] = (struct ip_params){traffic_class, hop_limit};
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
