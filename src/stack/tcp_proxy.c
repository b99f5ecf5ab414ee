/* Implements the calls of api/tcp_proxy.h that may send: each goes to TCP, and then flushes. */
#include "api/tcp_proxy.h"

#include "stack/internal.h"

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
