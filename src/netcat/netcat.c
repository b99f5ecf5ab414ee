#include "netcat/netcat.h"

#include "base/util.h"
#include "config/address_text.h"
#include "session/sockets.h"

#define CONNECT_TIMEOUT (60 * SECOND)

static struct sheaf_socket *connect_to_peer(struct session *session,
                                            const struct nc_options *options)
{
    const uint64_t timeout = options->idle_limit != 0 ? options->idle_limit : CONNECT_TIMEOUT;
    if (!session_await_link(session, timeout))
        return NULL;
    struct sheaf_socket *socket = sockets_new(session, options->udp ? SHEAF_UDP : SHEAF_TCP);
    return sockets_connect(session, socket, options->endpoint, timeout) ? socket : NULL;
}

static struct sheaf_socket *accept_peer(struct session *session, const struct nc_options *options)
{
    struct sheaf_socket *listener =
        sockets_serve(session, options->udp ? SHEAF_UDP : SHEAF_TCP, options->endpoint);
    if (listener != NULL && options->verbose)
        log_message("listening on port %u", options->endpoint.port);
    if (listener == NULL || options->udp)
        return listener;
    struct sheaf_socket *socket = NULL;
    while (sheaf_accept(listener, &socket) < 0 && session_wait(session, NEVER))
        continue;
    sheaf_close(listener);
    return socket;
}

void nc_run(struct session *session, const struct nc_options *options)
{
    if (!sockets_reach_others(session))
        return;
    struct sheaf_socket *socket =
        options->listen ? accept_peer(session, options) : connect_to_peer(session, options);
    if (socket == NULL)
        return;
    struct sheaf_endpoint remote;
    sheaf_socket_endpoints(socket, NULL, &remote);
    if (options->verbose && remote.port != 0)
        log_message("connected to %s", endpoint_text(&remote).both);
    if (options->udp)
        nc_relay_datagrams(session, socket, options->idle_limit);
    else
        nc_relay_stream(session, socket, options->idle_limit);
}
