/* A proxy's calls: each goes to TCP, and then sends what that left to send. */
#include "stack/proxy.h"

#include "stack/stack.h"

struct syn_marks stack_syn_marks(const struct sheaf_socket *socket)
{
    return tcp_syn_marks(socket);
}

void stack_turn_down_as(struct sheaf_socket *socket, int error,
                        const struct sheaf_address *reporter)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    const struct ip_address address =
        endpoint_import(&(struct sheaf_endpoint){.address = *reporter}).address;
    tcp_turn_down_as(socket, error, &address);
    stack_end_call(stack);
}

void stack_defer_keepalives(struct sheaf_socket *socket)
{
    tcp_defer_keepalives(socket);
}

void stack_answer_keepalive(struct sheaf_socket *socket)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    tcp_answer_keepalive(socket);
    stack_end_call(stack);
}

void stack_pause_window(struct sheaf_socket *socket, bool paused)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    tcp_pause_window(socket, paused);
    stack_end_call(stack);
}

void stack_drop_unacknowledged(struct sheaf_socket *socket)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    tcp_drop_unacknowledged(socket);
    stack_end_call(stack);
}
