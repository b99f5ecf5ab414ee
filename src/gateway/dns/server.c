/* The DNS server's sockets in a guest's stack. */
#include <errno.h>
#include <stdlib.h>

#include "gateway/dns/forwarder.h"
#include "gateway/dns/query.h"
#include "gateway/dns/server.h"
#include "gateway/dns/tcp_server.h"

#define BACKLOG 256

/* Small, since a client that stops reading would otherwise pin megabytes. */
#define STREAM_BUFFER (64 * KIB)

/* The sockets at one resolver address. */
struct door {
    struct dns_client dns_client;
    struct resolver *resolver;
    struct sheaf_socket *datagrams;
    struct sheaf_socket *listener;
};

struct resolver {
    struct guest *guest;
    struct door doors[FAMILY_COUNT];
    struct dns_streams streams;
};

/* A reply that the link has no room for is lost, and the client asks again. */
static void send_reply(struct dns_client *dns_client, const struct sheaf_endpoint *client,
                       const uint8_t *reply, size_t length)
{
    const struct sheaf_datagram datagram = {
        .data = (void *)reply, .length = length, .peer = *client};
    sheaf_send_datagrams(CONTAINER_OF(dns_client, struct door, dns_client)->datagrams, &datagram,
                         1);
}

static void read_queries(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct door *door = context;
    uint8_t query[DNS_QUERY_MAX];
    if (events & SHEAF_FAILED)
        sheaf_socket_error(socket);
    for (;;) {
        struct sheaf_datagram datagram = {.data = query, .length = sizeof query};
        if (sheaf_recv_datagrams(socket, &datagram, 1) < 1)
            return;
        forwarder_query(door->resolver->guest->gateway->forwarder, &door->dns_client,
                        &datagram.peer, query, MIN(datagram.length, sizeof query));
    }
}

static void accept_streams(struct sheaf_socket *listener, unsigned events, void *context)
{
    const struct door *door = context;
    (void)events;
    for (struct sheaf_socket *socket; sheaf_accept(listener, &socket) == 0;)
        dns_streams_add(&door->resolver->streams, socket);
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

static int open_listener(struct resolver *resolver, enum family family)
{
    struct door *door = &resolver->doors[family];
    if (!address_is_set(&resolver->guest->network.subnets[family].resolver))
        return 0;
    int result = open_socket(resolver->guest, SHEAF_UDP, family, &door->datagrams);
    if (!result)
        result = open_socket(resolver->guest, SHEAF_TCP, family, &door->listener);
    if (!result)
        result = sheaf_set_option(door->listener, SHEAF_NO_DELAY, 1);
    if (!result)
        result = sheaf_set_option(door->listener, SHEAF_SEND_BUFFER, STREAM_BUFFER);
    if (!result)
        result = sheaf_set_option(door->listener, SHEAF_RECEIVE_BUFFER, STREAM_BUFFER);
    if (!result)
        result = sheaf_listen(door->listener, BACKLOG);
    if (result < 0)
        return result;
    sheaf_socket_watch(door->datagrams, read_queries, door);
    sheaf_socket_watch(door->listener, accept_streams, door);
    return 0;
}

int dns_server_new(struct guest *guest, struct resolver **resolver)
{
    struct resolver *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->guest = guest;
    dns_streams_init(&made->streams, guest);
    for (struct door *door = made->doors; door < made->doors + FAMILY_COUNT; door++) {
        door->resolver = made;
        door->dns_client = (struct dns_client){.reply = send_reply, .guest_number = guest->number};
        list_init(&door->dns_client.waiting);
    }
    int result = open_listener(made, FAMILY_IPV4);
    if (!result)
        result = open_listener(made, FAMILY_IPV6);
    if (result < 0) {
        dns_server_free(made);
        return result;
    }
    *resolver = made;
    return 0;
}

void dns_server_forget(struct resolver *resolver)
{
    dns_streams_reset(&resolver->streams);
    for (struct door *door = resolver->doors; door < resolver->doors + FAMILY_COUNT; door++)
        forwarder_cancel(&door->dns_client);
}

void dns_server_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    dns_server_forget(resolver);
    for (struct door *door = resolver->doors; door < resolver->doors + FAMILY_COUNT; door++) {
        sheaf_close(door->datagrams);
        sheaf_abort(door->listener);
    }
    free(resolver);
}
