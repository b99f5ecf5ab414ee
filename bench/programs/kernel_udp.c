/*
 * UDP between two network namespaces, with blocking sockets. The server listens at PORT in its
 * network, and the client sends to ADDRESS from its own.
 *   send        the client floods the server
 *   receive     the server floods the client
 *   window      the client sends with a small window, which the server's answers move on
 *   round-trip  LENGTH bytes each way, over and over
 *   query       the same with a new socket for each exchange, as a stub resolver has
 * A flood goes over FLOWS client sockets in turn, with SEGMENTS datagrams in each call. With more
 * than one segment, the sender uses UDP_SEGMENT and the receiver UDP_GRO, as QUIC libraries do.
 * Each request is a DNS query for a new name, padded to LENGTH, so a resolver may stand in between.
 */
#include <netdb.h>
#include <netinet/udp.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "os/clock.h"
#include "pair.h"

#define FLOWS_MAX 1024
#define MESSAGE_MAX 65536
#define CALLS_PER_CLOCK_READING 16
#define WINDOW 64 /* datagrams, which fit in a socket of the default size */
#define ACKNOWLEDGE_EVERY 16
#define DNS_FLAGS_OFFSET 2
#define DNS_RESPONSE 0x80

enum argument {
    MODE = PAIR_NEXT_ARGUMENT,
    LENGTH,
    SEGMENTS,
    FLOWS,
    BUFFER,
    ADDRESS,
    PORT,
    SERVER_NETWORK,
    CLIENT_NETWORK,
};

/* Each is written by one process, and has a cache line of its own. */
struct totals {
    _Alignas(128) _Atomic uint64_t sent;
    _Alignas(128) _Atomic uint64_t received;
};

union address {
    struct sockaddr any;
    struct sockaddr_in6 ipv6;
};

struct test {
    uint64_t duration;
    size_t length;
    size_t segments;
    size_t flows;
    int buffer_size; /* of each socket; 0 for the default */
    struct addrinfo *server;
    int listener;
    int fds[FLOWS_MAX];
    union address clients[FLOWS_MAX];
    struct totals *totals;
    uint8_t message[MESSAGE_MAX];
};

static void set_option(int fd, int level, int name, int value)
{
    must_system(setsockopt(fd, level, name, &value, sizeof value), "setsockopt");
}

static int open_socket(const struct test *test, int family)
{
    const int fd = (int)must_system(socket(family, SOCK_DGRAM, 0), "socket");
    if (test->buffer_size) {
        set_option(fd, SOL_SOCKET, SO_RCVBUF, test->buffer_size);
        set_option(fd, SOL_SOCKET, SO_SNDBUF, test->buffer_size);
    }
    if (test->segments > 1) {
        set_option(fd, SOL_UDP, UDP_SEGMENT, (int)test->length);
        set_option(fd, SOL_UDP, UDP_GRO, 1);
    }
    return fd;
}

static int open_listener(const struct test *test, const char *port)
{
    const struct sockaddr_in6 any = {.sin6_family = AF_INET6,
                                     .sin6_port = htons((uint16_t)argument_number(port, 65535))};
    const int fd = open_socket(test, AF_INET6);
    must_system(bind(fd, (const struct sockaddr *)&any, sizeof any), "bind");
    return fd;
}

/* A read gives up after a while, so that a lost datagram cannot hang the client. */
static int open_client(const struct test *test)
{
    const struct timeval timeout = {.tv_usec = 100000};
    const int fd = open_socket(test, test->server->ai_family);
    must_system(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), "setsockopt");
    must_system(connect(fd, test->server->ai_addr, test->server->ai_addrlen), "connect");
    return fd;
}

static void add(_Atomic uint64_t *total, ssize_t bytes)
{
    const uint64_t before = atomic_load_explicit(total, memory_order_relaxed);
    atomic_store_explicit(total, before + (uint64_t)MAX(bytes, 0), memory_order_relaxed);
}

/* ---- The server ---- */

static void answer(struct test *test, union address *client)
{
    socklen_t size = sizeof *client;
    const ptrdiff_t got = must_system(
        recvfrom(test->listener, test->message, MESSAGE_MAX, 0, &client->any, &size), "recvfrom");
    test->message[DNS_FLAGS_OFFSET] |= DNS_RESPONSE;
    sendto(test->listener, test->message, (size_t)got, 0, &client->any, size);
}

static void serve_echo(struct test *test)
{
    for (;;)
        answer(test, &test->clients[0]);
}

static void greet_clients(struct test *test)
{
    for (size_t i = 0; i < test->flows; i++)
        answer(test, &test->clients[i]);
}

static void serve_sink(struct test *test)
{
    greet_clients(test);
    for (;;)
        add(&test->totals->received, recv(test->listener, test->message, MESSAGE_MAX, 0));
}

static void serve_window(struct test *test)
{
    greet_clients(test);
    for (uint64_t acknowledged = 0;;) {
        add(&test->totals->received, recv(test->listener, test->message, MESSAGE_MAX, 0));
        const uint64_t received = test->totals->received;
        if (received - acknowledged < ACKNOWLEDGE_EVERY * test->length)
            continue;
        acknowledged = received;
        sendto(test->listener, &received, sizeof received, 0, &test->clients[0].any,
               sizeof test->clients[0]);
    }
}

static void serve_flood(struct test *test)
{
    greet_clients(test);
    for (size_t i = 0;; i = (i + 1) % test->flows)
        add(&test->totals->sent,
            sendto(test->listener, test->message, test->length * test->segments, 0,
                   &test->clients[i].any, sizeof test->clients[i]));
}

/* ---- The client ---- */

/* False if no answer came. */
static bool exchange(struct test *test, int fd, uint64_t number)
{
    static const char query[] = "id\1\0\0\1\0\0\0\0\0\0\x08--------\7example\0\0\1\0\1";
    const size_t label = 13;
    memcpy(test->message, query, sizeof query - 1);
    for (size_t i = 0; i < 8; i++)
        test->message[label + i] = (uint8_t)('a' + (number >> 4 * i & 0xf));
    must_system(send(fd, test->message, MAX(test->length, sizeof query - 1), 0), "send");
    return recv(fd, test->message, MESSAGE_MAX, 0) > 0;
}

static void open_flows(struct test *test)
{
    for (size_t i = 0; i < test->flows; i++) {
        test->fds[i] = open_client(test);
        if (!exchange(test, test->fds[i], i))
            fail("the server does not answer");
    }
}

static void report_flood(const struct test *test, uint64_t start)
{
    const uint64_t received = test->totals->received;
    report_rate("datagrams", received / test->length, sheaf_now() - start);
    report("share", (double)received / (double)test->totals->sent);
}

static void measure_sending(struct test *test)
{
    open_flows(test);
    const uint64_t start = sheaf_now();
    for (size_t i = 0; i % CALLS_PER_CLOCK_READING || sheaf_now() - start < test->duration; i++)
        add(&test->totals->sent,
            send(test->fds[i % test->flows], test->message, test->length * test->segments, 0));
    report_flood(test, start);
}

static void measure_window(struct test *test)
{
    open_flows(test);
    const uint64_t start = sheaf_now();
    for (uint64_t acknowledged = 0; sheaf_now() - start < test->duration;) {
        while (test->totals->sent - acknowledged < WINDOW * test->length)
            add(&test->totals->sent,
                must_system(send(test->fds[0], test->message, test->length * test->segments, 0),
                            "send"));
        recv(test->fds[0], &acknowledged, sizeof acknowledged, 0);
    }
    report_flood(test, start);
}

/* Reads up to so many messages, and stops at the first read that fails. */
static void drain(struct test *test, int fd, int flags)
{
    ssize_t got = 0;
    for (size_t i = 0; i < CALLS_PER_CLOCK_READING && got >= 0; i++) {
        got = recv(fd, test->message, MESSAGE_MAX, flags);
        add(&test->totals->received, got);
    }
}

static void measure_receiving(struct test *test)
{
    const int poller = (int)must_system(epoll_create1(0), "epoll_create1");
    struct epoll_event events[64];
    open_flows(test);
    for (size_t i = 0; i < test->flows && test->flows > 1; i++) {
        struct epoll_event event = {.events = EPOLLIN, .data.fd = test->fds[i]};
        must_system(epoll_ctl(poller, EPOLL_CTL_ADD, test->fds[i], &event), "epoll_ctl");
    }
    const uint64_t start = sheaf_now();
    while (sheaf_now() - start < test->duration) {
        if (test->flows == 1) {
            drain(test, test->fds[0], 0);
            continue;
        }
        const int ready = epoll_wait(poller, events, ARRAY_LENGTH(events), 100);
        for (int i = 0; i < ready; i++)
            drain(test, events[i].data.fd, MSG_DONTWAIT);
    }
    report_flood(test, start);
}

static void measure_exchanges(struct test *test, bool keeps_socket)
{
    open_flows(test);
    const uint64_t start = sheaf_now();
    uint64_t answered = 0;
    uint64_t sent = 0;
    for (; sheaf_now() - start < test->duration; sent++) {
        const int fd = keeps_socket ? test->fds[0] : open_client(test);
        answered += exchange(test, fd, test->flows + sent);
        if (!keeps_socket)
            close(fd);
    }
    report_rate("exchanges", answered, sheaf_now() - start);
    report("share", (double)answered / (double)sent);
}

static void measure_round_trips(struct test *test)
{
    measure_exchanges(test, true);
}

static void measure_queries(struct test *test)
{
    measure_exchanges(test, false);
}

static const struct mode {
    const char *name;
    void (*serve)(struct test *test);
    void (*measure)(struct test *test);
} modes[] = {
    {"send", serve_sink, measure_sending},    {"receive", serve_flood, measure_receiving},
    {"window", serve_window, measure_window}, {"round-trip", serve_echo, measure_round_trips},
    {"query", serve_echo, measure_queries},
};

static const struct mode *find_mode(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(modes); i++) {
        if (strcmp(modes[i].name, name) == 0)
            return &modes[i];
    }
    fail("the mode is send, receive, window, round-trip or query");
}

int main(int argc, char **argv)
{
    static struct test test;
    arguments_expect(argc, PAIR_USAGE " MODE LENGTH SEGMENTS FLOWS BUFFER ADDRESS PORT "
                                      "SERVER_NETWORK CLIENT_NETWORK");
    const struct mode *mode = find_mode(argv[MODE]);
    test.length = argument_number(argv[LENGTH], MESSAGE_MAX);
    test.segments = argument_number(argv[SEGMENTS], MESSAGE_MAX / MAX(test.length, 1));
    test.flows = argument_number(argv[FLOWS], FLOWS_MAX);
    test.buffer_size = (int)argument_number(argv[BUFFER], INT32_MAX);
    if (!test.length || !test.segments || !test.flows)
        fail("the length, the segments and the flows are at least 1");
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
    if (getaddrinfo(argv[ADDRESS], argv[PORT], &hints, &test.server))
        fail("the address or the port is not a number");
    test.totals = map_shared(sizeof *test.totals);
    enter_network(argv[SERVER_NETWORK]);
    test.listener = open_listener(&test, argv[PORT]);
    const struct pair pair = pair_fork(argv);
    test.duration = pair.duration;
    if (pair.is_server)
        mode->serve(&test);
    enter_network(argv[CLIENT_NETWORK]);
    mode->measure(&test);
    pair_finish(&pair);
    return 0;
}
