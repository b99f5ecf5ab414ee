/*
 * A stream between two programs that copy, and call in a plain loop: LENGTH bytes a send and a
 * receive, waiting whenever a call cannot go on. The client receives.
 *   PATH      a ring's socket; or "loopback", for Linux's blocking sockets
 *   PROTOCOL  "tcp", "tcp6" or "udp"
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "ring_end.h"

#define PORT 9
#define SERVER_IPV6 "2001:db8::1"
#define CLIENT_IPV6 "2001:db8::2"
#define BYTES_PER_CLOCK_READ MIB

struct test {
    struct pair pair;
    bool is_udp;
    bool is_ipv6;
    size_t length;
    uint8_t *memory;
    int fd; /* negative on a ring */
    struct ring_end end;
    struct sheaf_socket *socket;
    struct sheaf_endpoint sender; /* of the latest datagram */
};

static ptrdiff_t try_on_ring(struct test *test, bool sends, uint8_t *data, size_t length)
{
    if (!test->is_udp)
        return sends ? sheaf_send(test->socket, data, length)
                     : sheaf_recv(test->socket, data, length);
    struct sheaf_datagram datagram = {.data = data, .length = length};
    const int count = sends ? sheaf_send_datagrams(test->socket, &datagram, 1)
                            : sheaf_recv_datagrams(test->socket, &datagram, 1);
    test->sender = datagram.peer;
    return count < 0 ? count : (ptrdiff_t)datagram.length;
}

/* One send or receive, from `offset` to the end of the buffer. Returns how much it moved. */
static size_t move(struct test *test, bool sends, size_t offset)
{
    uint8_t *data = test->memory + offset;
    const size_t length = test->length - offset;
    ptrdiff_t moved;
    if (test->fd >= 0) {
        moved = must_system(
            sends ? send(test->fd, data, length, 0) : recv(test->fd, data, length, 0), "a call");
    } else {
        while ((moved = try_on_ring(test, sends, data, length)) == -EAGAIN)
            ring_end_step(&test->end);
    }
    if (must(moved, "a call") == 0)
        fail("the stream ended");
    return (size_t)moved;
}

/* Makes both ends, the server's first. */
static void connect_in_linux(const struct test *test, int fds[2])
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    struct sockaddr *generic = (struct sockaddr *)&address;
    const struct sockaddr_in ipv4 = {.sin_family = AF_INET,
                                     .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    if (!test->is_ipv6)
        memcpy(&address, &ipv4, sizeof ipv4);
    for (size_t i = 0; i < 2; i++)
        fds[i] = (int)must_system(
            socket(generic->sa_family, test->is_udp ? SOCK_DGRAM : SOCK_STREAM, 0), "socket");
    must_system(bind(fds[1], generic, size), "bind");
    must_system(getsockname(fds[1], generic, &size), "getsockname");
    if (!test->is_udp) {
        must_system(setsockopt(fds[0], IPPROTO_TCP, TCP_CONGESTION, "cubic", strlen("cubic")),
                    "choosing CUBIC");
        must_system(listen(fds[1], 1), "listen");
    }
    must_system(connect(fds[0], generic, size), "connect");
    if (!test->is_udp)
        fds[1] = (int)must_system(accept(fds[1], NULL, NULL), "accept");
}

static void on_connection(struct sheaf_socket *listener, unsigned events, void *context)
{
    struct test *test = context;
    (void)events;
    must(sheaf_accept(listener, &test->socket), "accept");
}

/* The client's first datagram tells the server where to send. */
static void connect_udp(struct test *test)
{
    const struct sheaf_endpoint server = {.address = test->end.server, .port = PORT};
    must(sheaf_socket_new(test->end.stack, SHEAF_UDP, &test->socket), "making a socket");
    must((test->pair.is_server ? sheaf_bind : sheaf_connect)(test->socket, &server), "the address");
    move(test, !test->pair.is_server, test->length - 1);
    if (test->pair.is_server)
        must(sheaf_connect(test->socket, &test->sender), "connect");
}

static void connect_on_ring(struct test *test, const char *path)
{
    test->end = ring_end_open_with(&test->pair, path,
                                   test->pair.is_server ? "addr=" SERVER_IPV6 "/64"
                                                        : "addr=" CLIENT_IPV6 "/64");
    if (test->is_ipv6)
        must(sheaf_address_parse(SERVER_IPV6, &test->end.server), "the server's address");
    if (test->is_udp)
        connect_udp(test);
    else if (test->pair.is_server)
        ring_end_listen(&test->end, PORT, on_connection, test);
    else
        test->socket = ring_end_connect(&test->end, PORT);
    while (!test->socket)
        ring_end_step(&test->end);
}

static void receive(struct test *test)
{
    uint64_t moved = 0;
    move(test, false, 0);
    const uint64_t start = sheaf_now();
    do {
        for (const uint64_t next = moved + BYTES_PER_CLOCK_READ; moved < next;)
            moved += move(test, false, 0);
    } while (sheaf_now() - start < test->pair.duration);
    report_rate("rate", moved * 8, sheaf_now() - start);
    if (test->fd >= 0)
        return;
    struct sheaf_stats stats = {.size = sizeof stats};
    sheaf_stack_stats(test->end.stack, &stats);
    report("copies", (double)stats.bytes_copied / (double)stats.bytes_received);
}

int main(int argc, char **argv)
{
    arguments_expect(argc, PAIR_USAGE " PATH PROTOCOL LENGTH");
    char **argument = argv + PAIR_NEXT_ARGUMENT;
    struct test test = {.is_udp = strcmp(argument[1], "udp") == 0,
                        .is_ipv6 = strcmp(argument[1], "tcp6") == 0,
                        .length = MAX(argument_number(argument[2], 64 * MIB), 1)};
    if (!test.is_udp && !test.is_ipv6 && strcmp(argument[1], "tcp") != 0)
        fail("'%s' is not a protocol", argument[1]);
    int fds[] = {-1, -1};
    if (strcmp(argument[0], "loopback") == 0)
        connect_in_linux(&test, fds);
    test.pair = pair_fork(argv);
    test.fd = fds[!test.pair.is_server];
    test.memory = memset(map_private(test.length), 0x5a, test.length);
    if (test.fd < 0)
        connect_on_ring(&test, argument[0]);
    for (size_t offset = 0; test.pair.is_server;)
        offset = (offset + move(&test, true, offset)) % test.length;
    receive(&test);
    pair_finish(&test.pair);
    return 0;
}
