/*
 * A query gets a socket of its own, and so a fresh random port, while few are open. Under load the
 * newest sockets share the queries. New ones keep being opened, at such a pace that the old ones
 * have drained before there are too many, so ports change even while no query is ever answered.
 * Answers are matched by socket, id and question (RFC 5452), over TCP in any order (RFC 7766).
 */
#include "gateway/dns/upstream_pool.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "gateway/host_socket.h"

#define SHARED_SOCKETS 16
#define SOCKETS_MAX 32

#define MESSAGES_PER_ROUND 64

/* For answers that come in a burst. The kernel charges only what waits. */
#define RECEIVE_BUFFER MIB

struct upstream_socket {
    struct upstream_pool *pool;
    struct socket_group *group; /* NULL once it takes no more requests */
    struct list_node node;
    struct sheaf_watch *watch;
    int fd;
    bool over_tcp;
    bool is_held; /* by a caller further up, so that it is not freed */
    uint64_t opened;
    struct list sent;

    /* For TCP alone. */
    struct list unsent;
    size_t request_count; /* of all that it ever took */
    uint8_t output[DNS_LENGTH_SIZE + DNS_QUESTION_MESSAGE_MAX];
    size_t output_length;
    struct dns_framer input;
};

int upstream_pool_init(struct upstream_pool *pool, struct gateway *gateway)
{
    *pool = (struct upstream_pool){.gateway = gateway};
    resolv_conf_parse((char[]){""}, &pool->servers);
    for (size_t i = 0; i < SERVERS_MAX; i++) {
        list_init(&pool->groups[i][false].sockets);
        list_init(&pool->groups[i][true].sockets);
    }
    return table_init(&pool->requests, &gateway->memory);
}

static uint32_t hash_of(const struct upstream_socket *upstream, uint16_t id)
{
    const uint64_t words[] = {(uint64_t)upstream->fd << 16 | id};
    return (uint32_t)hash_words(&upstream->pool->gateway->secret, words, 1);
}

static struct dns_request *find_request(const struct upstream_socket *upstream, uint16_t id)
{
    TABLE_EACH_MATCH (entry, &upstream->pool->requests, hash_of(upstream, id)) {
        struct dns_request *request = CONTAINER_OF(entry, struct dns_request, entry);
        if (request->upstream == upstream && request->id == id)
            return request;
    }
    return NULL;
}

static void leave_group(struct upstream_socket *upstream)
{
    if (upstream->group)
        upstream->group->count--;
    upstream->group = NULL;
    list_remove(&upstream->node);
}

static void free_if_unused(struct upstream_socket *upstream)
{
    if (upstream->is_held || !list_is_empty(&upstream->sent) || !list_is_empty(&upstream->unsent))
        return;
    leave_group(upstream);
    sheaf_watch_free(upstream->watch);
    close(upstream->fd);
    dns_framer_clear(&upstream->input);
    gateway_release(upstream->pool->gateway, upstream, sizeof *upstream);
}

void dns_request_cancel(struct dns_request *request)
{
    struct upstream_socket *upstream = request->upstream;
    if (!upstream)
        return;
    table_remove(&upstream->pool->requests, &request->entry);
    list_remove(&request->node);
    request->upstream = NULL;
    free_if_unused(upstream);
}

static void upstream_socket_fail(struct upstream_socket *upstream, int error)
{
    upstream->is_held = true;
    leave_group(upstream);
    for (struct list_node *node;
         (node = list_pop(&upstream->sent)) || (node = list_pop(&upstream->unsent));) {
        struct dns_request *request = CONTAINER_OF(node, struct dns_request, node);
        dns_request_cancel(request);
        request->finish(request, error, NULL, 0);
    }
    upstream->is_held = false;
    free_if_unused(upstream);
}

/* ---- Sending ---- */

static size_t write_query(const struct dns_request *request,
                          uint8_t message[DNS_QUESTION_MESSAGE_MAX])
{
    return dns_query_write(request->query, request->id, !request->without_edns, message);
}

static int write_stream(struct upstream_socket *upstream)
{
    while (upstream->output_length || !list_is_empty(&upstream->unsent)) {
        if (!upstream->output_length) {
            struct list_node *node = list_pop(&upstream->unsent);
            const size_t length = write_query(CONTAINER_OF(node, struct dns_request, node),
                                              upstream->output + DNS_LENGTH_SIZE);
            store16(upstream->output, (uint16_t)length);
            upstream->output_length = DNS_LENGTH_SIZE + length;
            list_append(&upstream->sent, node);
        }
        const ssize_t sent =
            send(upstream->fd, upstream->output, upstream->output_length, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN ? 0 : -errno;
        upstream->output_length -= (size_t)sent;
        memmove(upstream->output, upstream->output + sent, upstream->output_length);
    }
    return sheaf_watch_set(upstream->watch, SHEAF_READABLE);
}

/* ---- Receiving ---- */

static void take_message(struct upstream_socket *upstream, const uint8_t *message, size_t length)
{
    struct dns_request *request =
        length < DNS_HEADER_SIZE ? NULL : find_request(upstream, load16(message + DNS_ID));
    if (!request || !dns_answer_is_for(request->query, message, length))
        return;
    dns_request_cancel(request);
    request->finish(request, 0, message, length);
}

static int read_datagram(struct upstream_socket *upstream)
{
    uint8_t message[DNS_MESSAGE_MAX];
    const ssize_t length = recv(upstream->fd, message, sizeof message, 0);
    if (length < 0)
        return -errno;
    take_message(upstream, message, (size_t)length);
    return 0;
}

static ptrdiff_t read_socket(struct dns_framer *framer, uint8_t *bytes, size_t length)
{
    const ssize_t result =
        recv(CONTAINER_OF(framer, struct upstream_socket, input)->fd, bytes, length, 0);
    return result < 0 ? -errno : result;
}

static int read_stream(struct upstream_socket *upstream)
{
    const int result = dns_framer_read(&upstream->input);
    if (result <= 0)
        return result < 0 ? result : -ECONNRESET;
    take_message(upstream, upstream->input.message, dns_framer_length(&upstream->input));
    dns_framer_clear(&upstream->input);
    return 0;
}

static void socket_ready(int fd, unsigned events, void *context)
{
    struct upstream_socket *upstream = context;
    int result = 0;
    (void)fd;
    upstream->is_held = true;
    for (size_t i = 0; i < MESSAGES_PER_ROUND && !result; i++)
        result = upstream->over_tcp ? read_stream(upstream) : read_datagram(upstream);
    /* Only once all is read, since a resolver may answer some queries and then close. */
    if (result == -EAGAIN)
        result = events & SHEAF_WRITABLE && upstream->over_tcp ? write_stream(upstream) : 0;
    upstream->is_held = false;
    const bool was_shared = upstream->request_count > 1;
    if (result < 0)
        upstream_socket_fail(
            upstream, was_shared && (result == -ECONNRESET || result == -EPIPE) ? -EAGAIN : result);
    else
        free_if_unused(upstream);
}

/* ---- Opening ---- */

static uint32_t index_of_zone(int fd, const char zone[IF_NAMESIZE])
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, zone, IF_NAMESIZE);
    return ioctl(fd, SIOCGIFINDEX, &request) == 0 ? (uint32_t)request.ifr_ifindex
                                                  : (uint32_t)strtoul(zone, NULL, 10);
}

static int upstream_connect(struct gateway *gateway, const struct nameserver *server, bool over_tcp)
{
    const enum family family = family_of(&server->address);
    const struct sheaf_endpoint target = {.address = server->address, .port = DNS_PORT};
    const int fd = host_socket_new(gateway, family, over_tcp ? SOCK_STREAM : SOCK_DGRAM, 0);
    if (fd < 0)
        return fd;
    int result = host_socket_bind_outbound(gateway, fd, &server->address);
    if (!result)
        result =
            host_socket_connect(fd, &target, server->zone[0] ? index_of_zone(fd, server->zone) : 0);
    if (result < 0)
        close(fd);
    return result < 0 ? result : fd;
}

static int upstream_socket_new(struct upstream_pool *pool, size_t server, bool over_tcp,
                               struct upstream_socket **upstream)
{
    struct gateway *gateway = pool->gateway;
    const int fd = upstream_connect(gateway, &pool->servers.list[server], over_tcp);
    if (fd < 0)
        return fd;
    if (over_tcp)
        host_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    else
        host_socket_set(fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
    struct upstream_socket *made = memory_allocate(&gateway->memory, sizeof *made);
    const int result =
        made ? sheaf_watch_new(gateway->loop, fd, SHEAF_READABLE, socket_ready, made, &made->watch)
             : -ENOMEM;
    if (result < 0) {
        gateway_release(gateway, made, sizeof *made);
        close(fd);
        return result;
    }
    made->pool = pool;
    made->group = &pool->groups[server][over_tcp];
    made->fd = fd;
    made->over_tcp = over_tcp;
    made->input = (struct dns_framer){.read = read_socket,
                                      .memory = &gateway->memory,
                                      .length_min = DNS_HEADER_SIZE,
                                      .length_max = DNS_MESSAGE_MAX};
    made->opened = sheaf_now();
    list_init(&made->sent);
    list_init(&made->unsent);
    list_append(&made->group->sockets, &made->node);
    made->group->count++;
    *upstream = made;
    return 0;
}

/* ---- Choosing a socket ---- */

static struct upstream_socket *socket_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct upstream_socket, node);
}

static bool wants_socket(const struct upstream_pool *pool, const struct socket_group *group)
{
    if (group->count < SHARED_SOCKETS)
        return true;
    const uint64_t pace = resolv_conf_total_timeout(&pool->servers) / SHARED_SOCKETS;
    return group->count < SOCKETS_MAX &&
           sheaf_now() >= socket_of(list_last(&group->sockets))->opened + pace;
}

static int choose_socket(struct upstream_pool *pool, const struct dns_request *request,
                         struct upstream_socket **upstream)
{
    const struct socket_group *group = &pool->groups[request->server][request->over_tcp];
    if (wants_socket(pool, group)) {
        const int result = upstream_socket_new(pool, request->server, request->over_tcp, upstream);
        if (result != -EMFILE && result != -ENFILE && result != -ENOMEM && result != -ENOBUFS &&
            result != -ENOSPC)
            return result;
        if (!group->count) {
            gateway_report_exhaustion(pool->gateway, "a DNS query",
                                      result == -ENOBUFS ? -ENOMEM : result);
            return result;
        }
    }
    struct list_node *node = list_last(&group->sockets);
    const uint64_t random = gateway_random(pool->gateway);
    for (uint64_t steps = random % MIN(group->count, SHARED_SOCKETS); steps; steps--)
        node = node->previous;
    *upstream = socket_of(node);
    return 0;
}

int dns_request_send(struct upstream_pool *pool, struct dns_request *request)
{
    struct upstream_socket *upstream = request->upstream;
    if (upstream && request->over_tcp)
        return 0;
    if (!upstream) {
        const int result = choose_socket(pool, request, &upstream);
        if (result < 0)
            return result;
        do
            request->id = (uint16_t)gateway_random(pool->gateway);
        while (find_request(upstream, request->id));
        request->upstream = upstream;
        upstream->request_count++;
        list_append(upstream->over_tcp ? &upstream->unsent : &upstream->sent, &request->node);
        table_insert(&pool->requests, &request->entry, hash_of(upstream, request->id));
    }
    uint8_t message[DNS_QUESTION_MESSAGE_MAX];
    int result = 0;
    if (upstream->over_tcp)
        result = sheaf_watch_set(upstream->watch, SHEAF_READABLE | SHEAF_WRITABLE);
    /* A datagram that finds no room is as good as lost, and is repeated. */
    else if (send(upstream->fd, message, write_query(request, message), 0) < 0 && errno != EAGAIN &&
             errno != ENOBUFS)
        result = -errno;
    if (result < 0)
        dns_request_cancel(request);
    return result;
}

/* ---- When the host's addresses change ---- */

/* While the host has no route at all, the old address may yet come back. */
static void check_source(struct upstream_pool *pool, size_t server, bool over_tcp)
{
    const struct socket_group *group = &pool->groups[server][over_tcp];
    const int probe =
        group->count ? upstream_connect(pool->gateway, &pool->servers.list[server], false) : -1;
    if (probe < 0)
        return;
    const struct sheaf_address source = host_socket_name(probe).address;
    close(probe);
    /* All leave the pool first, or the requests of one would move to the next. */
    struct upstream_socket *stale[SOCKETS_MAX];
    size_t count = 0;
    LIST_EACH (node, &group->sockets) {
        const struct sheaf_address own = host_socket_name(socket_of(node)->fd).address;
        if (address_equal(&own, &source))
            continue;
        stale[count++] = socket_of(node);
        socket_of(node)->is_held = true;
        leave_group(socket_of(node));
    }
    for (size_t i = 0; i < count; i++)
        upstream_socket_fail(stale[i], -EAGAIN);
}

void upstream_pool_check_sources(struct upstream_pool *pool)
{
    for (size_t i = 0; i < pool->servers.count; i++) {
        check_source(pool, i, false);
        check_source(pool, i, true);
    }
}
