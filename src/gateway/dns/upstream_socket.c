/* Answers are matched by socket, id and question (RFC 5452), over TCP in any order (RFC 7766). */
#include "gateway/dns/upstream_socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "gateway/dns/answer.h"
#include "gateway/host/socket.h"
#include "wire/byte_order.h"

#define MESSAGES_PER_ROUND 64

/* For answers that come in a burst. The kernel charges only what waits. */
#define RECEIVE_BUFFER MIB

static struct memory *memory_of(const struct dns_connection *connection)
{
    return &connection->transport->gateway->memory;
}

static uint32_t hash_of(const struct dns_connection *connection, uint16_t id)
{
    const uint64_t words[] = {(uint64_t)connection->fd << 16 | id};
    return (uint32_t)hash_words(&connection->transport->gateway->secret, words, 1);
}

static struct dns_request *find_request(const struct dns_connection *connection, uint16_t id)
{
    struct table_node *entry =
        table_find(&connection->transport->requests, hash_of(connection, id));
    for (; entry; entry = table_find_next(entry)) {
        struct dns_request *request = CONTAINER_OF(entry, struct dns_request, entry);
        if (request->connection == connection && request->id == id)
            return request;
    }
    return NULL;
}

static void leave_pool(struct dns_connection *connection)
{
    if (connection->pool)
        connection->pool->count--;
    connection->pool = NULL;
    list_remove(&connection->node);
}

static void free_if_unused(struct dns_connection *connection)
{
    if (connection->is_held || !list_is_empty(&connection->sent) ||
        !list_is_empty(&connection->unsent))
        return;
    leave_pool(connection);
    sheaf_watch_free(connection->watch);
    close(connection->fd);
    dns_framer_clear(&connection->input);
    gateway_release(connection->transport->gateway, connection, sizeof *connection);
}

void dns_connection_add(struct dns_connection *connection, struct dns_request *request)
{
    do
        request->id = (uint16_t)gateway_random(connection->transport->gateway);
    while (find_request(connection, request->id));
    request->connection = connection;
    connection->request_count++;
    list_append(connection->over_tcp ? &connection->unsent : &connection->sent, &request->node);
    table_insert(&connection->transport->requests, &request->entry,
                 hash_of(connection, request->id));
}

void dns_connection_remove(struct dns_connection *connection, struct dns_request *request)
{
    table_remove(&connection->transport->requests, &request->entry);
    list_remove(&request->node);
    request->connection = NULL;
    free_if_unused(connection);
}

void dns_connection_retire(struct dns_connection *connection)
{
    connection->is_held = true;
    leave_pool(connection);
}

void dns_connection_fail(struct dns_connection *connection, int error)
{
    dns_connection_retire(connection);
    for (struct list_node *node;
         (node = list_pop(&connection->sent)) || (node = list_pop(&connection->unsent));) {
        struct dns_request *request = CONTAINER_OF(node, struct dns_request, node);
        dns_connection_remove(connection, request);
        request->finish(request, error, NULL, 0);
    }
    connection->is_held = false;
    free_if_unused(connection);
}

/* ---- Sending ---- */

static size_t write_query(const struct dns_request *request, uint8_t message[DNS_BARE_MAX])
{
    return dns_query_write(request->query, request->id, !request->without_edns, message);
}

static int write_stream(struct dns_connection *connection)
{
    while (connection->output_length || !list_is_empty(&connection->unsent)) {
        if (!connection->output_length) {
            struct list_node *node = list_pop(&connection->unsent);
            const size_t length = write_query(CONTAINER_OF(node, struct dns_request, node),
                                              connection->output + DNS_LENGTH_SIZE);
            store16(connection->output, (uint16_t)length);
            connection->output_length = DNS_LENGTH_SIZE + length;
            list_append(&connection->sent, node);
        }
        const ssize_t sent =
            send(connection->fd, connection->output, connection->output_length, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN ? 0 : -errno;
        connection->output_length -= (size_t)sent;
        memmove(connection->output, connection->output + sent, connection->output_length);
    }
    return sheaf_watch_set(connection->watch, SHEAF_READABLE);
}

int dns_connection_send(struct dns_connection *connection, const struct dns_request *request)
{
    uint8_t message[DNS_BARE_MAX];
    if (connection->over_tcp)
        return sheaf_watch_set(connection->watch, SHEAF_READABLE | SHEAF_WRITABLE);
    /* A datagram that finds no room is as good as lost, and is repeated. */
    if (send(connection->fd, message, write_query(request, message), 0) >= 0 || errno == EAGAIN ||
        errno == ENOBUFS)
        return 0;
    return -errno;
}

/* ---- Receiving ---- */

static void take_message(struct dns_connection *connection, const uint8_t *message, size_t length)
{
    struct dns_request *request =
        length < DNS_HEADER_SIZE ? NULL : find_request(connection, load16(message + DNS_ID));
    if (!request || !dns_answer_is_for(request->query, message, length))
        return;
    dns_connection_remove(connection, request);
    request->finish(request, 0, message, length);
}

static int read_datagram(struct dns_connection *connection)
{
    uint8_t message[DNS_MESSAGE_MAX];
    const ssize_t length = recv(connection->fd, message, sizeof message, 0);
    if (length < 0)
        return -errno;
    take_message(connection, message, (size_t)length);
    return 0;
}

static ptrdiff_t read_socket(struct dns_framer *framer, uint8_t *bytes, size_t length)
{
    const ssize_t result =
        recv(CONTAINER_OF(framer, struct dns_connection, input)->fd, bytes, length, 0);
    return result < 0 ? -errno : result;
}

static int read_stream(struct dns_connection *connection)
{
    const int result = dns_framer_read(&connection->input);
    if (result <= 0)
        return result < 0 ? result : -ECONNRESET;
    take_message(connection, connection->input.message, dns_framer_length(&connection->input));
    dns_framer_clear(&connection->input);
    return 0;
}

static void socket_ready(int fd, unsigned events, void *context)
{
    struct dns_connection *connection = context;
    int result = 0;
    (void)fd;
    connection->is_held = true;
    for (size_t i = 0; i < MESSAGES_PER_ROUND && !result; i++)
        result = connection->over_tcp ? read_stream(connection) : read_datagram(connection);
    /* Only once all is read, since a resolver may answer some queries and then close. */
    if (result == -EAGAIN)
        result = events & SHEAF_WRITABLE && connection->over_tcp ? write_stream(connection) : 0;
    connection->is_held = false;
    const bool was_shared = connection->request_count > 1;
    if (result < 0)
        dns_connection_fail(connection, was_shared && (result == -ECONNRESET || result == -EPIPE)
                                            ? -EAGAIN
                                            : result);
    else
        free_if_unused(connection);
}

/* ---- Opening ---- */

static uint32_t index_of_zone(int fd, const char zone[IF_NAMESIZE])
{
    struct ifreq request = {0};
    memcpy(request.ifr_name, zone, IF_NAMESIZE);
    return ioctl(fd, SIOCGIFINDEX, &request) == 0 ? (uint32_t)request.ifr_ifindex
                                                  : (uint32_t)strtoul(zone, NULL, 10);
}

int dns_socket_open(struct gateway *gateway, const struct nameserver *server, bool over_tcp)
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

int dns_connection_new(struct dns_transport *transport, size_t server, bool over_tcp,
                       struct dns_connection **connection)
{
    struct gateway *gateway = transport->gateway;
    const int fd = dns_socket_open(gateway, &transport->servers.list[server], over_tcp);
    if (fd < 0)
        return fd;
    if (over_tcp)
        host_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    else
        host_socket_set(fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER);
    struct dns_connection *made = memory_allocate(&gateway->memory, sizeof *made);
    const int result =
        made ? sheaf_watch_new(gateway->loop, fd, SHEAF_READABLE, socket_ready, made, &made->watch)
             : -ENOMEM;
    if (result < 0) {
        gateway_release(gateway, made, sizeof *made);
        close(fd);
        return result;
    }
    made->transport = transport;
    made->pool = &transport->pools[server][over_tcp];
    made->fd = fd;
    made->over_tcp = over_tcp;
    made->input = (struct dns_framer){.read = read_socket,
                                      .memory = memory_of(made),
                                      .length_min = DNS_HEADER_SIZE,
                                      .length_max = DNS_MESSAGE_MAX};
    made->opened = sheaf_now();
    list_init(&made->sent);
    list_init(&made->unsent);
    list_append(&made->pool->connections, &made->node);
    made->pool->count++;
    *connection = made;
    return 0;
}
