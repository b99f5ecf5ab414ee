/* UDP sockets: finding the one for a datagram, and the application's calls. */
#include "udp/udp.h"

#include <errno.h>

#include "net/transport_checksum.h"
#include "sockbuf/datagram_queue.h"
#include "udp/header.h"
#include "wire/ip.h"

#define RECEIVE_BUFFER_DEFAULT MIB
#define RECEIVE_BUFFER_MIN (2 * KIB)
#define RECEIVE_BUFFER_MAX (1024 * MIB)
#define IDLE_DATAGRAMS 1024
#define MEMORY_RETRY (10 * MILLISECOND)

struct udp_socket {
    struct sheaf_socket socket; /* its path holds the bound address and the connected peer */
    struct udp *udp;
    struct list_node node;
    struct net_path last_path; /* to the latest destination */
    struct link_waiter waiter;
    struct timer retry;
    struct datagram_queue queue;
    size_t receive_buffer; /* 0 for the default */
};

static struct udp_socket *udp_socket_of(const struct sheaf_socket *socket)
{
    return CONTAINER_OF(socket, struct udp_socket, socket);
}

static struct udp_socket *find(const struct udp *udp, const struct endpoint *local,
                               const struct ip_address *remote, uint16_t remote_port)
{
    const struct sheaf_socket *socket =
        bind_table_find(&udp->bind_table, local, &(struct endpoint){*remote, remote_port, 0});
    return socket ? udp_socket_of(socket) : NULL;
}

/* Only IPv4 lets a sender leave the checksum out. */
static bool has_right_checksum(const struct pool *pool, const struct ip_info *ip_info,
                               const struct packet *packet, const uint8_t *header)
{
    if (packet->checksum != CHECKSUM_COMPLETE)
        return true;
    if (!load16(header + UDP_CHECKSUM_OFFSET))
        return ip_is_v4(&ip_info->source);
    return transport_checksum_is_valid(pool, ip_info, &packet->chain, header, UDP_HEADER_SIZE);
}

static bool has_room(const struct udp_socket *receiver)
{
    const size_t limit =
        receiver->receive_buffer ? receiver->receive_buffer : RECEIVE_BUFFER_DEFAULT;
    return datagram_queue_is_empty(&receiver->queue) ||
           (receiver->queue.cost < limit &&
            !memory_is_tight(&receiver->udp->completion_queue->pool->runtime->memory));
}

static void input_without_socket(struct udp *udp, const struct ip_info *ip_info,
                                 const uint8_t *header, struct packet *packet)
{
    struct pool *pool = udp->completion_queue->pool;
    /* One that is only sent to a link-local address of ours may answer a peer that we pose as. */
    if (!udp->transparent || (!ip_info->non_unicast && ip_is_link_local(&ip_info->source)) ||
        !load16(header + 2)) {
        net_send_port_unreachable(udp->net, ip_info, packet);
        return;
    }
    chain_trim_front(pool, &packet->chain, UDP_HEADER_SIZE);
    pool->runtime->counters.events[EVENT_BYTES_RECEIVED] += packet->chain.length;
    udp->transparent->udp(udp->transparent, ip_info, load16(header), load16(header + 2), packet);
}

static struct datagram_info datagram_info_of(const struct ip_info *ip_info, const uint8_t *header)
{
    const bool is_ipv4 = ip_is_v4(&ip_info->source);
    return (struct datagram_info){
        .source = endpoint_export(&ip_info->source, load16(header), ip_info->scope),
        .destination = endpoint_export(&ip_info->destination, 0, 0).address,
        .destination_port = load16(header + 2),
        .link = interface_index(ip_info->interface),
        .hop_limit = ip_info->header[is_ipv4 ? IPV4_TTL_OFFSET : IPV6_HOP_LIMIT_OFFSET],
        .traffic_class = (uint8_t)(load16(ip_info->header) >> (is_ipv4 ? 0 : 4)),
    };
}

static void input(void *context, const struct ip_info *ip_info, struct packet *packet)
{
    struct udp *udp = context;
    struct pool *pool = udp->completion_queue->pool;
    uint8_t header[UDP_HEADER_SIZE];
    const size_t length =
        chain_peek(&packet->chain, 0, header, sizeof header) ? load16(header + 4) : 0;
    if (length < UDP_HEADER_SIZE || length > packet->chain.length || packet->segment_size) {
        packet_drop(pool, packet, DROP_BAD_UDP);
        return;
    }
    chain_truncate(pool, &packet->chain, length);
    if (!has_right_checksum(pool, ip_info, packet, header)) {
        packet_drop(pool, packet, DROP_BAD_CHECKSUM);
        return;
    }
    const struct endpoint local = {ip_info->destination, load16(header + 2), ip_info->scope};
    struct udp_socket *receiver =
        ip_info->nonlocal ? NULL : find(udp, &local, &ip_info->source, load16(header));
    if (!receiver && udp->interceptor && !ip_info->non_unicast && local.port)
        receiver = udp_socket_of(udp->interceptor);
    if (!receiver) {
        input_without_socket(udp, ip_info, header, packet);
        return;
    }
    if (!has_room(receiver)) {
        packet_drop(pool, packet, DROP_UDP_FULL);
        return;
    }
    const struct datagram_info info = datagram_info_of(ip_info, header);
    chain_trim_front(pool, &packet->chain, UDP_HEADER_SIZE);
    if (!datagram_queue_push(&receiver->queue, &packet->chain, &info)) {
        packet_drop(pool, packet, DROP_NO_MEMORY);
        return;
    }
    packet_free(pool, packet);
    socket_notify(&receiver->socket, SHEAF_READABLE);
}

/* Only a connected socket is told, since an error names no datagram. */
static void take_error(void *context, const struct net_error *error)
{
    struct udp *udp = context;
    const struct endpoint local = {error->local, load16(error->quoted), error->scope};
    struct udp_socket *sender = NULL;
    if (net_has_address(udp->net, &error->local))
        sender = find(udp, &local, &error->remote, load16(error->quoted + 2));
    if (!sender && !udp->transparent && !(udp->interceptor && error->error == -EMSGSIZE))
        return;
    if (error->error == -EMSGSIZE) {
        struct net_path path = {
            .local = error->local, .remote = error->remote, .scope = error->scope};
        if (net_path_resolve(udp->net, &path) == 0 && error->mtu < path.mtu)
            net_path_lower_mtu(udp->net, &path, error->mtu);
    } else if (!sender) {
        udp->transparent->udp_error(udp->transparent, error);
    } else if (sender->socket.remote_port) {
        sender->socket.error = (int16_t)error->error;
        socket_notify(&sender->socket, SHEAF_FAILED);
    }
}

int udp_init(struct udp *udp, struct completion_queue *completion_queue, struct net *net)
{
    static const struct net_transport transport = {.input = input, .error = take_error};
    struct runtime *runtime = completion_queue->pool->runtime;
    *udp = (struct udp){.completion_queue = completion_queue, .net = net};
    list_init(&udp->sockets);
    slab_init(&udp->datagrams, &runtime->memory, sizeof(struct datagram), IDLE_DATAGRAMS);
    net_register(net, PROTOCOL_UDP, &transport, udp);
    return bind_table_init(&udp->bind_table, runtime, net);
}

void udp_stop(struct udp *udp)
{
    LIST_EACH (node, &udp->sockets)
        socket_clear_handler(&CONTAINER_OF(node, struct udp_socket, node)->socket);
}

void udp_destroy(struct udp *udp)
{
    if (!udp->completion_queue)
        return;
    LIST_EACH (node, &udp->sockets)
        udp_close(&CONTAINER_OF(node, struct udp_socket, node)->socket);
    table_destroy(&udp->bind_table.table);
    slab_destroy(&udp->datagrams);
}

const char *udp_audit(const struct udp *udp)
{
    LIST_EACH (node, &udp->sockets) {
        const char *fault =
            datagram_queue_audit(&CONTAINER_OF(node, struct udp_socket, node)->queue);
        if (fault)
            return fault;
    }
    return NULL;
}

static void link_has_room_again(struct link_waiter *waiter)
{
    socket_notify(&CONTAINER_OF(waiter, struct udp_socket, waiter)->socket, SHEAF_WRITABLE);
}

static void memory_may_be_back(struct timer *timer)
{
    socket_notify(&CONTAINER_OF(timer, struct udp_socket, retry)->socket, SHEAF_WRITABLE);
}

int udp_open(struct udp *udp, struct sheaf_socket **socket)
{
    struct udp_socket *opened =
        memory_allocate(&udp->completion_queue->pool->runtime->memory, sizeof *opened);
    if (!opened)
        return -ENOMEM;
    opened->socket.protocol = PROTOCOL_UDP;
    opened->socket.completion_queue = udp->completion_queue;
    opened->udp = udp;
    opened->waiter.resume = link_has_room_again;
    opened->retry.fire = memory_may_be_back;
    datagram_queue_init(&opened->queue, udp->completion_queue, &udp->datagrams);
    list_append(&udp->sockets, &opened->node);
    *socket = &opened->socket;
    return 0;
}

void udp_unbind(struct sheaf_socket *socket)
{
    struct udp_socket *own = udp_socket_of(socket);
    if (socket->local_port)
        bind_table_remove(&own->udp->bind_table, socket);
    socket->local_port = 0;
    socket->remote_port = 0;
    socket->path = (struct net_path){0};
    own->last_path = socket->path;
}

void udp_close(struct sheaf_socket *socket)
{
    struct udp_socket *closed = udp_socket_of(socket);
    struct runtime *runtime = socket->completion_queue->pool->runtime;
    socket_clear_handler(socket);
    udp_unbind(socket);
    if (closed->udp->interceptor == socket)
        closed->udp->interceptor = NULL;
    datagram_queue_clear(&closed->queue);
    timer_cancel(&runtime->timers, &closed->retry);
    list_remove(&closed->waiter.node);
    list_remove(&closed->node);
    memory_release(&runtime->memory, closed, sizeof *closed);
}

unsigned udp_events(const struct sheaf_socket *socket)
{
    const struct udp_socket *own = udp_socket_of(socket);
    return (datagram_queue_is_empty(&own->queue) ? 0 : SHEAF_READABLE) |
           (list_is_linked(&own->waiter.node) ? 0 : SHEAF_WRITABLE) |
           (socket->error ? SHEAF_FAILED : 0);
}

int udp_bind(struct sheaf_socket *socket, const struct endpoint *local)
{
    struct udp *udp = udp_socket_of(socket)->udp;
    if (socket->local_port || socket == udp->interceptor)
        return -EINVAL;
    return bind_table_add(&udp->bind_table, socket, local);
}

int udp_intercept(struct sheaf_socket *socket, unsigned backlog)
{
    struct udp *udp = udp_socket_of(socket)->udp;
    if (backlog || socket->local_port)
        return -EINVAL;
    if (udp->interceptor)
        return -EADDRINUSE;
    udp->interceptor = socket;
    net_stand_in(udp->net);
    return 0;
}

/* Binds the socket if need be, and makes `last_path` lead to `remote`. */
static int route(struct udp_socket *sender, const struct endpoint *remote)
{
    struct net_path *path = &sender->last_path;
    int error = sender->socket.local_port ? 0 : udp_bind(&sender->socket, &(struct endpoint){0});
    if (error)
        return error;
    if (path->generation && remote->port && ip_equal(&path->remote, &remote->address) &&
        (!remote->scope || remote->scope == path->scope) &&
        net_path_resolve(sender->udp->net, path) == 0)
        return 0;
    error = socket_route(&sender->socket, sender->udp->net, remote, path);
    if (error)
        *path = (struct net_path){0};
    return error;
}

int udp_connect(struct sheaf_socket *socket, const struct endpoint *remote)
{
    struct udp_socket *sender = udp_socket_of(socket);
    const int error = route(sender, remote);
    if (error)
        return error;
    socket->path = sender->last_path;
    socket->remote_port = remote->port;
    return 0;
}

static struct packet *build(struct udp_socket *sender, const struct net_path *path,
                            const struct outgoing_datagram *outgoing, uint16_t remote_port)
{
    struct pool *pool = sender->udp->completion_queue->pool;
    struct packet *packet = packet_new(pool);
    if (!packet)
        return NULL;
    bool whole = true;
    for (const struct sheaf_span *span = outgoing->spans;
         whole && span < outgoing->spans + outgoing->span_count; span++)
        whole = chain_write(pool, &packet->chain, path->link->region, COPY_SEND, span->data,
                            span->length) == span->length;
    const uint16_t local_port =
        outgoing->source_port ? outgoing->source_port : sender->socket.local_port;
    if (whole && udp_prepend_header(pool, path, local_port, remote_port, packet))
        return packet;
    packet_free(pool, packet);
    return NULL;
}

/* For an order that names its source. Only the interceptor may name another's. */
static int route_from(struct udp_socket *sender, const struct outgoing_datagram *outgoing,
                      const struct endpoint *remote, struct net_path *path)
{
    struct net *net = sender->udp->net;
    *path = (struct net_path){.remote = remote->address, .scope = remote->scope};
    memcpy(path->local.bytes, outgoing->source->bytes, sizeof path->local.bytes);
    if (&sender->socket == sender->udp->interceptor)
        return net_path_resolve(net, path);
    const int error = route(sender, remote);
    if (error)
        return error;
    if ((outgoing->source_port && outgoing->source_port != sender->socket.local_port) ||
        !(ip_is_unspecified(&path->local) || net_has_address(net, &path->local)))
        return -EADDRNOTAVAIL;
    path->scope = sender->last_path.scope;
    return net_path_resolve(net, path);
}

/* Past the longest datagram it stops counting. */
static size_t length_of(const struct outgoing_datagram *outgoing)
{
    size_t length = 0;
    for (size_t i = 0; i < outgoing->span_count && length <= UINT16_MAX; i++)
        length += MIN(outgoing->spans[i].length, (size_t)UINT16_MAX);
    return length;
}

int udp_send(struct sheaf_socket *socket, const struct outgoing_datagram *outgoing)
{
    struct udp_socket *sender = udp_socket_of(socket);
    struct runtime *runtime = socket->completion_queue->pool->runtime;
    struct endpoint remote = {socket->path.remote, socket->remote_port, socket->path.scope};
    if (outgoing->peer.port)
        remote = endpoint_import(&outgoing->peer);
    if (!remote.port)
        return -EDESTADDRREQ;
    const size_t counted_headers =
        UDP_HEADER_SIZE + (ip_is_v4(&remote.address) ? IPV4_HEADER_SIZE : 0);
    const size_t length = length_of(outgoing);
    if (length > UINT16_MAX - counted_headers)
        return -EMSGSIZE;
    struct net_path chosen;
    struct net_path *path = outgoing->source ? &chosen : &sender->last_path;
    const int error =
        outgoing->source ? route_from(sender, outgoing, &remote, path) : route(sender, &remote);
    if (error)
        return error;
    if (!link_has_room(path->link)) {
        list_remove(&sender->waiter.node);
        link_wait(path->link, &sender->waiter);
        return -EAGAIN;
    }
    struct packet *packet = build(sender, path, outgoing, remote.port);
    if (!packet) {
        timer_arm(&runtime->timers, &sender->retry, runtime->now + MEMORY_RETRY);
        return -EAGAIN;
    }
    runtime->counters.events[EVENT_BYTES_SENT] += length;
    net_output(sender->udp->net, path, PROTOCOL_UDP,
               NET_MAY_FRAGMENT | socket_header_flags(&sender->socket, path), packet);
    return 0;
}

int udp_recv(struct sheaf_socket *socket, struct sheaf_datagram *datagram)
{
    return datagram_queue_pop(&udp_socket_of(socket)->queue, datagram);
}

static const struct datagram *oldest(const struct sheaf_socket *socket)
{
    return datagram_queue_oldest(&udp_socket_of(socket)->queue);
}

ptrdiff_t udp_peek(const struct sheaf_socket *socket, struct datagram_info *info)
{
    const struct datagram *datagram = oldest(socket);
    if (!datagram)
        return -EAGAIN;
    *info = datagram->info;
    return (ptrdiff_t)datagram->data.length;
}

size_t udp_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length)
{
    return chain_read_at(socket->completion_queue->pool, &oldest(socket)->data, offset,
                         COPY_RECEIVE, to, length);
}

void udp_consume(struct sheaf_socket *socket)
{
    datagram_queue_consume(&udp_socket_of(socket)->queue, oldest(socket)->data.length);
}

int udp_set_option(struct sheaf_socket *socket, enum sheaf_option option, uint64_t value)
{
    if (option != SHEAF_RECEIVE_BUFFER)
        return -ENOPROTOOPT;
    if (value && (value < RECEIVE_BUFFER_MIN || value > RECEIVE_BUFFER_MAX))
        return -EINVAL;
    udp_socket_of(socket)->receive_buffer = (size_t)value;
    return 0;
}

int udp_get_option(const struct sheaf_socket *socket, enum sheaf_option option, uint64_t *value)
{
    if (option != SHEAF_RECEIVE_BUFFER)
        return -ENOPROTOOPT;
    *value = udp_socket_of(socket)->receive_buffer;
    return 0;
}
