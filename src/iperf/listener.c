/* A server's port, where connections wait until their cookie is whole. */
#include "iperf/listener.h"

#include <errno.h>
#include <string.h>

#include "session/sockets.h"

static struct sheaf_socket *remove_caller(struct iperf_listener *iperf_listener, size_t index)
{
    struct caller *caller = &iperf_listener->callers[index];
    struct sheaf_socket *socket = caller->socket;
    memmove(caller, caller + 1, (--iperf_listener->count - index) * sizeof *caller);
    sheaf_socket_watch(socket, NULL, NULL);
    return socket;
}

static void deny_if_busy(struct iperf_listener *iperf_listener, size_t index)
{
    const struct caller *caller = &iperf_listener->callers[index];
    if (iperf_listener->test_cookie == NULL || caller->filled < COOKIE_SIZE ||
        memcmp(caller->cookie, iperf_listener->test_cookie, COOKIE_SIZE) == 0)
        return;
    const uint8_t denied = STATE_ACCESS_DENIED;
    sheaf_send(caller->socket, &denied, 1);
    sheaf_close(remove_caller(iperf_listener, index));
}

static void on_caller(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct iperf_listener *iperf_listener = context;
    size_t index = 0;
    while (iperf_listener->callers[index].socket != socket)
        index++;
    struct caller *caller = &iperf_listener->callers[index];
    bool sound = (events & SHEAF_FAILED) == 0;
    while (sound && caller->filled < COOKIE_SIZE) {
        const ptrdiff_t got =
            sheaf_recv(socket, caller->cookie + caller->filled, COOKIE_SIZE - caller->filled);
        if (got == -EAGAIN)
            return;
        sound = got > 0;
        caller->filled += sound ? (size_t)got : 0;
    }
    if (sound && protocol_is_cookie(caller->cookie))
        deny_if_busy(iperf_listener, index);
    else
        sheaf_abort(remove_caller(iperf_listener, index));
}

static void on_listener(struct sheaf_socket *listener, unsigned events, void *context)
{
    (void)events;
    struct iperf_listener *iperf_listener = context;
    struct sheaf_socket *socket = NULL;
    while (sheaf_accept(listener, &socket) == 0) {
        if (iperf_listener->count == ARRAY_LENGTH(iperf_listener->callers))
            sheaf_abort(remove_caller(iperf_listener, 0));
        iperf_listener->callers[iperf_listener->count++] = (struct caller){.socket = socket};
        sheaf_socket_watch(socket, on_caller, iperf_listener);
    }
}

bool iperf_listener_open(struct iperf_listener *iperf_listener, struct session *session,
                         uint16_t port)
{
    *iperf_listener = (struct iperf_listener){
        .listener = sockets_serve(session, SHEAF_TCP, (struct sheaf_endpoint){.port = port})};
    if (iperf_listener->listener != NULL)
        sheaf_socket_watch(iperf_listener->listener, on_listener, iperf_listener);
    return iperf_listener->listener != NULL;
}

void iperf_listener_close(struct iperf_listener *iperf_listener)
{
    while (iperf_listener->count > 0)
        sheaf_abort(remove_caller(iperf_listener, iperf_listener->count - 1));
    sheaf_close(iperf_listener->listener);
}

void iperf_listener_reserve(struct iperf_listener *iperf_listener, const char *cookie)
{
    /* Streams that the last test did not take must not pass for new clients. */
    for (size_t i = iperf_listener->count; iperf_listener->test_cookie != NULL && i > 0; i--) {
        if (iperf_listener->callers[i - 1].filled == COOKIE_SIZE)
            sheaf_abort(remove_caller(iperf_listener, i - 1));
    }
    iperf_listener->test_cookie = cookie;
    for (size_t i = iperf_listener->count; i > 0; i--)
        deny_if_busy(iperf_listener, i - 1);
}

bool iperf_listener_take(struct iperf_listener *iperf_listener, struct caller *caller)
{
    for (size_t i = 0; i < iperf_listener->count; i++) {
        if (iperf_listener->callers[i].filled == COOKIE_SIZE) {
            *caller = iperf_listener->callers[i];
            remove_caller(iperf_listener, i);
            return true;
        }
    }
    return false;
}
