#include "session/sockets.h"

#include <errno.h>
#include <string.h>

#include "api/links.h"
#include "base/util.h"
#include "config/address.h"
#include "config/address_text.h"
#include "wire/prefix.h"

#define BACKLOG 256
#define AUTOCONFIGURATION_WAIT (5 * SECOND)

static const char *cure_for(int error)
{
    switch (-error) {
    case ECONNREFUSED:
        return "start a server on that port";
    case ENETUNREACH:
    case EADDRNOTAVAIL:
        return "check addr= and gw= in the link spec";
    case EHOSTUNREACH:
    case ETIMEDOUT:
        return "check the address, and that the other end of the link is up";
    case ECONNRESET:
    case EPIPE:
        return "see why the peer stopped";
    default:
        return "check the link and the peer";
    }
}

static bool is_loopback(const struct sheaf_endpoint *endpoint)
{
    const struct ip_address ip = address_to_ip(&endpoint->address);
    return ip_is_loopback(&ip);
}

bool sockets_fail(struct session *session, const char *action, const struct sheaf_endpoint *remote,
                  int error)
{
    const struct endpoint_text text = endpoint_text(remote);
    const bool lacks_loop = error == -ENETUNREACH && is_loopback(remote);
    return fail_with(
        &session->error, "cannot %s %s: %s; %s%s", action, text.both, strerror(-error),
        lacks_loop ? "that address is this process itself, not Linux, and needs --link loop"
                   : cure_for(error),
        lacks_loop && !sheaf_address_is_ipv4(&remote->address) ? " with an MTU of 1280 or more"
                                                               : "");
}

struct sheaf_socket *sockets_new(struct session *session, enum sheaf_protocol protocol)
{
    struct sheaf_socket *socket = NULL;
    const int result = sheaf_socket_new(session->stack, protocol, &socket);
    if (result == 0)
        return socket;
    fail_with(&session->error, "cannot make a socket: %s", strerror(-result));
    return NULL;
}

static void choose_link(const struct session *session, struct sheaf_endpoint *endpoint)
{
    if (endpoint->link == 0 && address_is_link_local(&endpoint->address))
        endpoint->link = sheaf_link_index(session->links[0].link);
}

struct sheaf_socket *sockets_serve(struct session *session, enum sheaf_protocol protocol,
                                   struct sheaf_endpoint local)
{
    struct sheaf_socket *socket = sockets_new(session, protocol);
    if (socket == NULL)
        return NULL;
    choose_link(session, &local);
    int result = sheaf_bind(socket, &local);
    if (result == 0 && protocol == SHEAF_TCP)
        result = sheaf_listen(socket, BACKLOG);
    if (result == 0)
        return socket;
    sheaf_close(socket);
    sockets_fail(session, "listen on", &local, result);
    return NULL;
}

/* An IPv6 address and route may be yet to come from a router. */
static bool start_connecting(struct session *session, struct sheaf_socket *socket,
                             const struct sheaf_endpoint *remote)
{
    const bool is_final = sheaf_address_is_ipv4(&remote->address) || is_loopback(remote);
    const uint64_t deadline = is_final ? 0 : sheaf_now() + AUTOCONFIGURATION_WAIT;
    int result = sheaf_connect(socket, remote);
    while ((result == -ENETUNREACH || result == -EADDRNOTAVAIL) && sheaf_now() < deadline) {
        if (!session_wait_online(session, MIN(deadline, sheaf_now() + 50 * MILLISECOND)))
            return false;
        result = sheaf_connect(socket, remote);
    }
    return result == 0 || sockets_fail(session, "connect to", remote, result);
}

static void collect_events(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)socket;
    *(unsigned *)context |= events;
}

bool sockets_connect(struct session *session, struct sheaf_socket *socket,
                     struct sheaf_endpoint remote, uint64_t timeout)
{
    choose_link(session, &remote);
    if (socket && start_connecting(session, socket, &remote)) {
        struct timeout wait = timeout_start(session, socket, timeout);
        unsigned events = 0;
        sheaf_socket_watch(socket, collect_events, &events);
        while (events == 0 && !timeout_has_passed(&wait) &&
               session_wait_online(session, timeout_next_check(&wait)))
            continue;
        sheaf_socket_watch(socket, NULL, NULL);
        /* A peer may answer and reset at once. Reads then give its data first, and the error after.
         */
        if ((events != 0 && (events & SHEAF_FAILED) == 0) ||
            sockets_info(socket).bytes_received > 0)
            return true;
        sockets_fail(session, "connect to", &remote,
                     events == 0 ? -ETIMEDOUT : sheaf_socket_error(socket));
    }
    sheaf_abort(socket);
    return false;
}

struct sheaf_tcp_info sockets_info(const struct sheaf_socket *socket)
{
    struct sheaf_tcp_info info = {.size = sizeof info, .state = ""};
    sheaf_tcp_info(socket, &info);
    return info;
}

/* One window is in flight. The second covers slow start and recovery, when no write completes. */
uint64_t sockets_send_target(const struct sheaf_socket *socket)
{
    const struct sheaf_tcp_info info = sockets_info(socket);
    return MIN(2 * info.congestion_window, info.send_window + info.send_window / 2);
}

static bool has_loop_link(const struct session *session)
{
    bool found = false;
    for (size_t i = 0; i < session->link_count; i++)
        found |= stack_link_status(session->links[i].link).is_loopback;
    return found;
}

bool sockets_loop_back(struct session *session, const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    struct sheaf_endpoint local = {.address = *address};
    struct sheaf_socket *probe = NULL;
    choose_link(session, &local);
    const bool is_own = has_loop_link(session) && !ip_is_unspecified(&ip) &&
                        sheaf_socket_new(session->stack, SHEAF_UDP, &probe) == 0 &&
                        sheaf_bind(probe, &local) == 0;
    sheaf_close(probe);
    return is_own;
}

bool sockets_reach_others(struct session *session)
{
    return session->link_count > 1 || !has_loop_link(session) ||
           fail_with(&session->error,
                     "a loop link reaches only this process; add another link, or measure it with "
                     "'sheaf perf -c 127.0.0.1 --link loop', which runs both ends");
}
