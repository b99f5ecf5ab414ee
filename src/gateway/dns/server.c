#include "gateway/dns/server.h"

#include <errno.h>
#include <stdlib.h>

#include "gateway/dns/forwarder.h"
#include "gateway/dns/query.h"
#include "gateway/dns/tcp_server.h"

#define BACKLOG 256

/* Small, since a client that stops reading would otherwise pin megabytes. */
#define STREAM_BUFFER (64 * KIB)

/* The sockets at one resolver address. */
struct server_sockets {
    struct dns_origin origin;
    struct dns_server *server;
    struct sheaf_socket *datagrams;
    struct sheaf_socket *listener;
};

struct dns_server {
    struct guest *guest;
    struct server_sockets sockets[FAMILY_COUNT];
    struct dns_streams streams;
};

/* A reply that the link has no room for is lost, and the client asks again. */
static void send_reply(struct dns_origin *origin, const struct sheaf_endpoint *client,
                       const uint8_t *reply, size_t length)
{
    const struct sheaf_datagram datagram = {
        .data = (void *)reply, .length = length, .peer = *client};
    sheaf_send_datagrams(CONTAINER_OF(origin, struct server_sockets, origin)->datagrams, &datagram,
                         1);
}

static void read_queries(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct server_sockets *sockets = context;
    uint8_t query[DNS_QUERY_MAX];
    if (events & SHEAF_FAILED)
        sheaf_socket_error(socket);
    for (;;) {
        struct sheaf_datagram datagram = {.data = query, .length = sizeof query};
        if (sheaf_recv_datagrams(socket, &datagram, 1) < 1)
            return;
        forwarder_query(sockets->server->guest->gateway->forwarder, &sockets->origin,
                        &datagram.peer, query, MIN(datagram.length, sizeof query));
    }
}

static void accept_streams(struct sheaf_socket *listener, unsigned events, void *context)
{
    const struct server_sockets *sockets = context;
    (void)events;
    for (struct sheaf_socket *socket; sheaf_accept(listener, &socket) == 0;)
        dns_streams_add(&sockets->server->streams, socket);
}

static int open_socket(const struct guest *guest, enum sheaf_protocol protocol, enum family family,
                       struct sheaf_socket **socket)
{
    const struct sheaf_endpoint local = {
        .address = guest->gateway->settings.network.subnets[family].resolver,
        .port = DNS_PORT,
    };
    const int result = sheaf_socket_new(guest->stack, protocol, socket);
    return result < 0 ? result : sheaf_bind(*socket, &local);
}

static int open_sockets(struct dns_server *server, enum family family)
{
    struct server_sockets *sockets = &server->sockets[family];
    if (!address_is_set(&server->guest->network.subnets[family].resolver))
        return 0;
    int result = open_socket(server->guest, SHEAF_UDP, family, &sockets->datagrams);
    if (!result)
        result = open_socket(server->guest, SHEAF_TCP, family, &sockets->listener);
    if (!result)
        result = sheaf_set_option(sockets->listener, SHEAF_NO_DELAY, 1);
    if (!result)
        result = sheaf_set_option(sockets->listener, SHEAF_SEND_BUFFER, STREAM_BUFFER);
    if (!result)
        result = sheaf_set_option(sockets->listener, SHEAF_RECEIVE_BUFFER, STREAM_BUFFER);
    if (!result)
        result = sheaf_listen(sockets->listener, BACKLOG);
    if (result < 0)
        return result;
    sheaf_socket_watch(sockets->datagrams, read_queries, sockets);
    sheaf_socket_watch(sockets->listener, accept_streams, sockets);
    return 0;
}

int dns_server_new(struct guest *guest, struct dns_server **server)
{
    struct dns_server *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    dns_streams_init(&made->streams, guest);
    for (struct server_sockets *sockets = made->sockets; sockets < made->sockets + FAMILY_COUNT;
         sockets++) {
        sockets->server = made;
        sockets->origin = (struct dns_origin){.reply = send_reply, .guest_number = guest->number};
        list_init(&sockets->origin.waiting);
    }
    int result = open_sockets(made, FAMILY_IPV4);
    if (!result)
        result = open_sockets(made, FAMILY_IPV6);
    if (result < 0) {
        dns_server_free(made);
        return result;
    }
    *server = made;
    return 0;
}

void dns_server_forget(struct dns_server *server)
{
    dns_streams_reset(&server->streams);
    for (struct server_sockets *sockets = server->sockets; sockets < server->sockets + FAMILY_COUNT;
         sockets++)
        forwarder_cancel(&sockets->origin);
}

void dns_server_free(struct dns_server *server)
{
    if (!server)
        return;
    dns_server_forget(server);
    for (struct server_sockets *sockets = server->sockets; sockets < server->sockets + FAMILY_COUNT;
         sockets++) {
        sheaf_close(sockets->datagrams);
        sheaf_abort(sockets->listener);
    }
    free(server);
}
