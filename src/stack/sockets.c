/* Implements the public socket calls: each goes to its protocol, and then flushes the output. */
#include "stack/internal.h"

#include <errno.h>

static bool is_tcp(const struct sheaf_socket *socket)
{
    return socket->protocol == SHEAF_TCP;
}

int sheaf_socket_new(struct sheaf_stack *stack, enum sheaf_protocol protocol,
                     struct sheaf_socket **socket)
{
    if (protocol == SHEAF_TCP)
        return tcp_open(stack->tcp, socket);
    return protocol == SHEAF_UDP ? udp_open(&stack->udp, socket) : -EPROTONOSUPPORT;
}

void sheaf_socket_watch(struct sheaf_socket *socket, sheaf_socket_handler *handler, void *context)
{
    socket_clear_handler(socket);
    socket->handler = handler;
    socket->context = context;
    socket_notify(socket, is_tcp(socket) ? tcp_events(socket) : udp_events(socket));
}

int sheaf_socket_error(struct sheaf_socket *socket)
{
    const int error = socket->error;
    if (!is_tcp(socket))
        socket->error = 0;
    return error;
}

void sheaf_socket_endpoints(const struct sheaf_socket *socket, struct sheaf_endpoint *local,
                            struct sheaf_endpoint *remote)
{
    const struct net_path *path = &socket->path;
    if (local)
        *local = endpoint_export(&path->local, socket->local_port, path->scope);
    if (remote)
        *remote = endpoint_export(&path->remote, socket->remote_port, path->scope);
}

int sheaf_bind(struct sheaf_socket *socket, const struct sheaf_endpoint *local)
{
    const struct endpoint own = endpoint_import(local);
    return is_tcp(socket) ? tcp_bind(socket, &own) : udp_bind(socket, &own);
}

int sheaf_listen(struct sheaf_socket *socket, unsigned backlog)
{
    return is_tcp(socket) ? tcp_listen(socket, backlog) : -EOPNOTSUPP;
}

int sheaf_accept(struct sheaf_socket *listener, struct sheaf_socket **socket)
{
    return is_tcp(listener) ? tcp_accept(listener, socket) : -EOPNOTSUPP;
}

int sheaf_connect(struct sheaf_socket *socket, const struct sheaf_endpoint *remote)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    const struct endpoint own = endpoint_import(remote);
    return stack_end_call(stack,
                          is_tcp(socket) ? tcp_connect(socket, &own) : udp_connect(socket, &own));
}

int sheaf_intercept(struct sheaf_socket *socket, unsigned backlog)
{
    return is_tcp(socket) ? tcp_intercept(socket, backlog) : udp_intercept(socket, backlog);
}

int sheaf_admit(struct sheaf_socket *socket)
{
    struct sheaf_stack *stack = stack_begin_call(socket);
    return stack_end_call(stack, is_tcp(socket) ? tcp_admit(socket) : -EOPNOTSUPP);
}

int sheaf_shutdown(struct sheaf_socket *socket)
{
    return is_tcp(socket) ? stack_end_call(stack_of(socket), tcp_shutdown(socket)) : -EOPNOTSUPP;
}

static void close_socket(struct sheaf_socket *socket, bool reset)
{
    if (!socket)
        return;
    struct sheaf_stack *stack = stack_begin_call(socket);
    if (is_tcp(socket))
        tcp_close(socket, reset);
    else
        udp_close(socket);
    stack_flush(stack);
}

void sheaf_close(struct sheaf_socket *socket)
{
    close_socket(socket, false);
}

void sheaf_abort(struct sheaf_socket *socket)
{
    close_socket(socket, true);
}

ptrdiff_t sheaf_send(struct sheaf_socket *socket, const void *data, size_t length)
{
    const ptrdiff_t result = is_tcp(socket) ? tcp_send(socket, data, length) : -EOPNOTSUPP;
    stack_flush(stack_of(socket));
    return result;
}

ptrdiff_t sheaf_recv(struct sheaf_socket *socket, void *data, size_t length)
{
    const ptrdiff_t result = is_tcp(socket) ? tcp_recv(socket, data, length) : -EOPNOTSUPP;
    stack_flush(stack_of(socket));
    return result;
}

int sheaf_peek(struct sheaf_socket *socket, struct sheaf_span *spans, size_t count)
{
    return is_tcp(socket) ? tcp_peek(socket, spans, count) : -EOPNOTSUPP;
}

int sheaf_consume(struct sheaf_socket *socket, size_t length)
{
    return is_tcp(socket) ? stack_end_call(stack_of(socket), tcp_consume(socket, length))
                          : -EOPNOTSUPP;
}

int sheaf_post_read(struct sheaf_socket *socket, void *buffer, size_t length,
                    sheaf_completion_handler *handler, void *context)
{
    if (!is_tcp(socket))
        return -EOPNOTSUPP;
    struct sheaf_stack *stack = stack_begin_call(socket);
    return stack_end_call(stack, tcp_post_read(socket, buffer, length, handler, context));
}

int sheaf_post_write(struct sheaf_socket *socket, const void *buffer, size_t length,
                     sheaf_completion_handler *handler, void *context)
{
    if (!is_tcp(socket))
        return -EOPNOTSUPP;
    return stack_end_call(stack_of(socket),
                          tcp_post_write(socket, buffer, length, handler, context));
}

int stack_cancel(struct sheaf_socket *socket, const void *buffer, const void *context)
{
    return stack_end_call(stack_of(socket), tcp_cancel(socket, buffer, context));
}

int sheaf_cancel(struct sheaf_socket *socket, const void *buffer)
{
    return is_tcp(socket) ? stack_cancel(socket, buffer, NULL) : -EOPNOTSUPP;
}

static int send_datagram(struct sheaf_socket *socket, const struct sheaf_datagram *datagram)
{
    const struct sheaf_span span = {datagram->data, datagram->length};
    if (!is_all_zeros(datagram->reserved, sizeof datagram->reserved))
        return -E2BIG;
    const struct outgoing_datagram outgoing = {
        .spans = &span,
        .span_count = 1,
        .peer = datagram->peer,
        .source = datagram->local.port ? &datagram->local.address : NULL,
        .source_port = datagram->local.port,
    };
    return udp_send(socket, &outgoing);
}

int sheaf_send_datagrams(struct sheaf_socket *socket, const struct sheaf_datagram *datagrams,
                         size_t count)
{
    if (is_tcp(socket))
        return -EOPNOTSUPP;
    struct sheaf_stack *stack = stack_begin_call(socket);
    int sent = 0;
    int error = 0;
    while ((size_t)sent < MIN(count, INT32_MAX) &&
           !(error = send_datagram(socket, &datagrams[sent])))
        sent++;
    return stack_end_call(stack, sent ? sent : error);
}

int sheaf_recv_datagrams(struct sheaf_socket *socket, struct sheaf_datagram *datagrams,
                         size_t count)
{
    if (is_tcp(socket))
        return -EOPNOTSUPP;
    int received = 0;
    int error = 0;
    while ((size_t)received < MIN(count, INT32_MAX) &&
           !(error = udp_recv(socket, &datagrams[received])))
        received++;
    return received ? received : error;
}

int sheaf_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value)
{
    if (!is_tcp(socket))
        return udp_set_option(socket, option, value);
    struct sheaf_stack *stack = stack_begin_call(socket);
    return stack_end_call(stack, tcp_set_option(socket, option, value));
}

int sheaf_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value)
{
    return is_tcp(socket) ? tcp_get_option(socket, option, value)
                          : udp_get_option(socket, option, value);
}

int sheaf_tcp_info(const struct sheaf_socket *socket, struct sheaf_tcp_info *info)
{
    struct sheaf_tcp_info own;
    if (!is_tcp(socket))
        return -EOPNOTSUPP;
    tcp_get_info(socket, &own);
    return versioned_write(info, SIZE_THROUGH(struct sheaf_tcp_info, undos), &own, sizeof own);
}
