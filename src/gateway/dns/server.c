/* Queries are always read in the gateway's own loop, since one may evict another guest's. */
#include "gateway/dns/server.h"

#include <errno.h>
#include <stdlib.h>

#include "gateway/dns/message.h"
#include "gateway/expiry_list.h"

#define BACKLOG 256
#define IDLE_STREAMS_MAX 256
#define BUSY_STREAMS_MAX 4096
#define IDLE_TIME (30 * SECOND)
#define QUERIES_PER_ROUND 32

/* Limits unread replies. No query is read while any wait, but some may already be upstream. */
#define UNSENT_MAX (16 * MIB)

/* Small, since a client that stops reading would otherwise pin megabytes. */
#define STREAM_BUFFER (64 * KIB)

/* The sockets at one resolver address. */
struct server_sockets {
    struct dns_origin origin;
    struct dns_server *server;
    struct sheaf_socket *datagrams;
    struct sheaf_socket *listener;
    struct deferred_work work;
};

struct dns_server {
    struct gateway *gateway;
    uint8_t guest_number;
    struct server_sockets sockets[FAMILY_COUNT];
    struct expiry_list idle; /* TCP connections */
    struct expiry_list busy; /* those that are owed a reply */
    size_t unsent_bytes;
};

/* ---- TCP (RFC 7766). Queries may be pipelined, and each reply goes out when it is ready. ---- */

/* A reply with its length, until the socket has taken all of it. */
struct piece {
    struct list_node node;
    size_t length;
    size_t sent;
    uint8_t bytes[];
};

struct stream {
    struct dns_origin origin;
    struct dns_server *server;
    struct expiry_list *list; /* the server's `idle` or `busy` */
    struct expiry_entry expiry;
    struct sheaf_socket *socket;
    struct deferred_work work;
    struct list unsent;
    bool has_ended;
    bool is_broken;
    struct dns_framer framer;
};

static void free_piece(struct stream *stream, struct piece *piece)
{
    list_remove(&piece->node);
    stream->server->unsent_bytes -= piece->length;
    gateway_release(stream->server->gateway, piece, sizeof *piece + piece->length);
}

static void free_stream(struct stream *stream, void (*close_socket)(struct sheaf_socket *socket))
{
    forwarder_cancel(&stream->origin);
    close_socket(stream->socket);
    deferred_work_cancel(&stream->work);
    expiry_list_remove(stream->list, &stream->expiry);
    dns_framer_clear(&stream->framer);
    LIST_EACH (node, &stream->unsent)
        free_piece(stream, CONTAINER_OF(node, struct piece, node));
    gateway_release(stream->server->gateway, stream, sizeof *stream);
}

static void reset_oldest(const struct expiry_list *list)
{
    free_stream(CONTAINER_OF(expiry_list_victim(list, 0), struct stream, expiry), sheaf_abort);
}

static void report_out_of_memory(struct gateway *gateway)
{
    gateway_report_once(gateway,
                        "reset a guest's DNS connection: out of memory; make sure that the guest "
                        "reads its replies, and check the limits in 'ulimit -a'");
}

static bool is_busy(const struct stream *stream)
{
    return !list_is_empty(&stream->origin.waiting) || !list_is_empty(&stream->unsent);
}

/* Only a connection that is owed nothing can time out. */
static void note_use(struct stream *stream)
{
    struct dns_server *server = stream->server;
    if (stream->list)
        expiry_list_remove(stream->list, &stream->expiry);
    stream->list = is_busy(stream) ? &server->busy : &server->idle;
    if (expiry_list_is_full(stream->list)) {
        if (is_busy(stream))
            gateway_report_once(
                server->gateway,
                "a guest has %d DNS connections that are waiting for an answer, which is the "
                "limit, so the oldest are reset; check the host's resolvers",
                BUSY_STREAMS_MAX);
        reset_oldest(stream->list);
    }
    expiry_list_touch(stream->list, &stream->expiry, EVICTION_SHORT_LIVED, sheaf_now());
}

static void send_unsent(struct stream *stream)
{
    for (struct piece *piece;
         !stream->is_broken && (piece = LIST_FIRST_OF(&stream->unsent, struct piece, node));) {
        const ptrdiff_t result =
            sheaf_send(stream->socket, piece->bytes + piece->sent, piece->length - piece->sent);
        stream->is_broken |= result < 0 && result != -EAGAIN;
        piece->sent += (size_t)MAX(result, 0);
        if (piece->sent < piece->length)
            return;
        free_piece(stream, piece);
    }
}

static void send_stream_reply(struct dns_origin *origin, const struct sheaf_endpoint *client,
                              const uint8_t *reply, size_t length)
{
    struct stream *stream = CONTAINER_OF(origin, struct stream, origin);
    struct dns_server *server = stream->server;
    (void)client;
    if (stream->is_broken)
        return;
    struct piece *piece =
        memory_allocate(&server->gateway->memory, sizeof *piece + DNS_LENGTH_SIZE + length);
    if (piece) {
        piece->length = DNS_LENGTH_SIZE + length;
        store16(piece->bytes, (uint16_t)length);
        memcpy(piece->bytes + DNS_LENGTH_SIZE, reply, length);
        list_append(&stream->unsent, &piece->node);
        server->unsent_bytes += piece->length;
        send_unsent(stream);
    }
    if (!piece || (server->unsent_bytes > UNSENT_MAX && !list_is_empty(&stream->unsent))) {
        report_out_of_memory(server->gateway);
        stream->is_broken = true;
    }
    loop_defer(server->gateway->loop, &stream->work);
}

static ptrdiff_t read_socket(struct dns_framer *framer, uint8_t *bytes, size_t length)
{
    return sheaf_recv(CONTAINER_OF(framer, struct stream, framer)->socket, bytes, length);
}

/* True once a whole query is there. */
static bool read_query(struct stream *stream)
{
    if (stream->is_broken || stream->has_ended || !list_is_empty(&stream->unsent))
        return false;
    const int result = dns_framer_read(&stream->framer);
    stream->has_ended = result == 0;
    stream->is_broken = result < 0 && result != -EAGAIN;
    if (result == -ENOMEM)
        report_out_of_memory(stream->server->gateway);
    return result > 0;
}

static void serve(struct deferred_work *work)
{
    struct stream *stream = CONTAINER_OF(work, struct stream, work);
    struct gateway *gateway = stream->server->gateway;
    struct sheaf_endpoint client;
    size_t count = 0;
    sheaf_socket_endpoints(stream->socket, NULL, &client);
    send_unsent(stream);
    for (; count < QUERIES_PER_ROUND && read_query(stream); count++) {
        forwarder_query(gateway->forwarder, &stream->origin, &client, stream->framer.message,
                        dns_framer_length(&stream->framer));
        dns_framer_clear(&stream->framer);
    }
    if (count == QUERIES_PER_ROUND)
        loop_defer(gateway->loop, work);
    if (stream->is_broken)
        free_stream(stream, sheaf_abort);
    else if (stream->has_ended && !is_busy(stream))
        free_stream(stream, sheaf_close);
    else if (count || stream->list == &stream->server->busy)
        note_use(stream);
}

static void socket_changed(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct stream *stream = context;
    (void)socket;
    stream->is_broken |= (events & SHEAF_FAILED) != 0;
    gateway_defer(stream->server->gateway, &stream->work);
}

static void time_out(struct expiry_list *list, struct expiry_entry *entry)
{
    (void)list;
    free_stream(CONTAINER_OF(entry, struct stream, expiry), sheaf_close);
}

static void add_stream(struct dns_server *server, struct sheaf_socket *socket)
{
    struct stream *stream = memory_allocate(&server->gateway->memory, sizeof *stream);
    if (!stream) {
        report_out_of_memory(server->gateway);
        sheaf_abort(socket);
        return;
    }
    stream->origin = (struct dns_origin){
        .reply = send_stream_reply, .guest_number = server->guest_number, .is_stream = true};
    list_init(&stream->origin.waiting);
    list_init(&stream->unsent);
    stream->server = server;
    stream->socket = socket;
    stream->framer = (struct dns_framer){.read = read_socket,
                                         .memory = &stream->server->gateway->memory,
                                         .length_max = DNS_QUERY_MAX};
    stream->work.run = serve;
    note_use(stream);
    sheaf_socket_watch(socket, socket_changed, stream);
}

/* ---- UDP, and the listening sockets ---- */

/* A reply that the link has no room for is lost, and the client asks again. */
static void send_reply(struct dns_origin *origin, const struct sheaf_endpoint *client,
                       const uint8_t *reply, size_t length)
{
    const struct sheaf_datagram datagram = {
        .data = (void *)reply, .length = length, .peer = *client};
    sheaf_send_datagrams(CONTAINER_OF(origin, struct server_sockets, origin)->datagrams, &datagram,
                         1);
}

static void read_queries(struct deferred_work *work)
{
    struct server_sockets *sockets = CONTAINER_OF(work, struct server_sockets, work);
    struct sheaf_socket *socket = sockets->datagrams;
    uint8_t query[DNS_QUERY_MAX];
    sheaf_socket_error(socket);
    for (;;) {
        struct sheaf_datagram datagram = {.data = query, .length = sizeof query};
        if (sheaf_recv_datagrams(socket, &datagram, 1) < 1)
            return;
        forwarder_query(sockets->server->gateway->forwarder, &sockets->origin, &datagram.peer,
                        query, MIN(datagram.length, sizeof query));
    }
}

static void queries_arrived(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct server_sockets *sockets = context;
    (void)socket;
    (void)events;
    if (workers_may_use(sockets->server->gateway->loop))
        read_queries(&sockets->work);
    else
        gateway_defer(sockets->server->gateway, &sockets->work);
}

static void accept_streams(struct sheaf_socket *listener, unsigned events, void *context)
{
    const struct server_sockets *sockets = context;
    (void)events;
    loop_lock(sockets->server->gateway->loop);
    for (struct sheaf_socket *socket; sheaf_accept(listener, &socket) == 0;)
        add_stream(sockets->server, socket);
    loop_unlock(sockets->server->gateway->loop);
}

static int open_sockets(struct sheaf_stack *stack, const struct sheaf_address *address,
                        struct server_sockets *sockets)
{
    const struct sheaf_endpoint local = {.address = *address, .port = DNS_PORT};
    int result = sheaf_socket_new(stack, SHEAF_UDP, &sockets->datagrams);
    if (!result)
        result = sheaf_socket_new(stack, SHEAF_TCP, &sockets->listener);
    if (result < 0)
        return result;
    sheaf_set_option(sockets->listener, SHEAF_NO_DELAY, 1);
    sheaf_set_option(sockets->listener, SHEAF_SEND_BUFFER, STREAM_BUFFER);
    sheaf_set_option(sockets->listener, SHEAF_RECEIVE_BUFFER, STREAM_BUFFER);
    sheaf_socket_watch(sockets->datagrams, queries_arrived, sockets);
    sheaf_socket_watch(sockets->listener, accept_streams, sockets);
    result = sheaf_bind(sockets->datagrams, &local);
    if (!result)
        result = sheaf_bind(sockets->listener, &local);
    return result < 0 ? result : sheaf_listen(sockets->listener, BACKLOG);
}

int dns_server_start(struct guest *guest)
{
    static const struct expiry_limits idle = {.count = IDLE_STREAMS_MAX,
                                              .short_lifetime = IDLE_TIME};
    static const struct expiry_limits busy = {.count = BUSY_STREAMS_MAX};
    struct dns_server *made = guest->dns = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->gateway = guest->gateway;
    made->guest_number = guest->number;
    expiry_list_init(&made->idle, &idle, time_out, guest->gateway->loop);
    expiry_list_init(&made->busy, &busy, NULL, NULL);
    int result = 0;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        const struct sheaf_address *address = &guest->network.subnets[family].resolver;
        struct server_sockets *sockets = &made->sockets[family];
        sockets->server = made;
        sockets->work.run = read_queries;
        sockets->origin = (struct dns_origin){.reply = send_reply, .guest_number = guest->number};
        list_init(&sockets->origin.waiting);
        if (!result && address_is_set(address))
            result = open_sockets(guest->stack, address, sockets);
    }
    return result;
}

void dns_server_forget(struct dns_server *server)
{
    while (server->idle.count)
        reset_oldest(&server->idle);
    while (server->busy.count)
        reset_oldest(&server->busy);
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        struct server_sockets *sockets = &server->sockets[i];
        forwarder_cancel(&sockets->origin);
        if (!list_is_linked(&sockets->work.node))
            continue;
        deferred_work_cancel(&sockets->work);
        sheaf_socket_error(sockets->datagrams);
        while (sheaf_recv_datagrams(sockets->datagrams, &(struct sheaf_datagram){0}, 1) > 0)
            continue;
    }
}

void dns_server_free(struct dns_server *server)
{
    if (!server)
        return;
    dns_server_forget(server);
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        sheaf_close(server->sockets[i].datagrams);
        sheaf_abort(server->sockets[i].listener);
    }
    free(server);
}
