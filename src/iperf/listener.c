#include "iperf/listener.h"

#include <errno.h>
#include <string.h>

#include "session/sockets.h"

static struct sheaf_socket *remove_pending(struct iperf_listener *listener, size_t index)
{
    struct pending_connection *connection = &listener->pending[index];
    struct sheaf_socket *socket = connection->socket;
    memmove(connection, connection + 1, (--listener->count - index) * sizeof *connection);
    sheaf_socket_watch(socket, NULL, NULL);
    return socket;
}

static void deny_if_busy(struct iperf_listener *listener, size_t index)
{
    const struct pending_connection *connection = &listener->pending[index];
    if (listener->test_cookie == NULL || connection->filled < COOKIE_SIZE ||
        memcmp(connection->cookie, listener->test_cookie, COOKIE_SIZE) == 0)
        return;
    const uint8_t denied = STATE_ACCESS_DENIED;
    sheaf_send(connection->socket, &denied, 1);
    sheaf_close(remove_pending(listener, index));
}

static void on_pending(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct iperf_listener *listener = context;
    size_t index = 0;
    while (listener->pending[index].socket != socket)
        index++;
    struct pending_connection *connection = &listener->pending[index];
    bool is_valid = (events & SHEAF_FAILED) == 0;
    while (is_valid && connection->filled < COOKIE_SIZE) {
        const ptrdiff_t got = sheaf_recv(socket, connection->cookie + connection->filled,
                                         COOKIE_SIZE - connection->filled);
        if (got == -EAGAIN)
            return;
        is_valid = got > 0;
        connection->filled += is_valid ? (size_t)got : 0;
    }
    if (is_valid && protocol_is_cookie(connection->cookie))
        deny_if_busy(listener, index);
    else
        sheaf_abort(remove_pending(listener, index));
}

static void on_listener(struct sheaf_socket *listening, unsigned events, void *context)
{
    (void)events;
    struct iperf_listener *listener = context;
    struct sheaf_socket *socket = NULL;
    while (sheaf_accept(listening, &socket) == 0) {
        if (listener->count == ARRAY_LENGTH(listener->pending))
            sheaf_abort(remove_pending(listener, 0));
        listener->pending[listener->count++] = (struct pending_connection){.socket = socket};
        sheaf_socket_watch(socket, on_pending, listener);
    }
}

bool iperf_listener_open(struct iperf_listener *listener, struct session *session, uint16_t port)
{
    *listener = (struct iperf_listener){
        .socket = sockets_serve(session, SHEAF_TCP, (struct sheaf_endpoint){.port = port})};
    if (listener->socket != NULL)
        sheaf_socket_watch(listener->socket, on_listener, listener);
    return listener->socket != NULL;
}

void iperf_listener_close(struct iperf_listener *listener)
{
    while (listener->count > 0)
        sheaf_abort(remove_pending(listener, listener->count - 1));
    sheaf_close(listener->socket);
}

void iperf_listener_reserve(struct iperf_listener *listener, const char *cookie)
{
    /* Streams that the last test did not take must not pass for new clients. */
    for (size_t i = listener->count; listener->test_cookie != NULL && i > 0; i--) {
        if (listener->pending[i - 1].filled == COOKIE_SIZE)
            sheaf_abort(remove_pending(listener, i - 1));
    }
    listener->test_cookie = cookie;
    for (size_t i = listener->count; i > 0; i--)
        deny_if_busy(listener, i - 1);
}

bool iperf_listener_take(struct iperf_listener *listener, struct pending_connection *connection)
{
    for (size_t i = 0; i < listener->count; i++) {
        if (listener->pending[i].filled == COOKIE_SIZE) {
            *connection = listener->pending[i];
            remove_pending(listener, i);
            return true;
        }
    }
    return false;
}
