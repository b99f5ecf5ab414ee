/*
 * Linux's side of the comparisons that iperf3 cannot make, on loopback with blocking sockets:
 *   verified    a stream whose every byte is written and checked, LENGTH bytes a call
 *   round-trip  LENGTH bytes each way, over and over
 *   connect     connect, LENGTH bytes each way and close, one connection at a time
 * Given an IPv4 ADDRESS and the path of a NETWORK namespace, the server listens at the one and the
 * client moves to the other.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "iperf/verify_pattern.h"
#include "os/clock.h"
#include "pair.h"

struct test {
    uint64_t duration;
    const char *congestion;
    struct sockaddr_in address;
    uint8_t *buffer;
    size_t length;
};

static int open_socket(const struct test *test)
{
    const int fd = (int)must_system(socket(AF_INET, SOCK_STREAM, 0), "socket");
    const socklen_t length = (socklen_t)strlen(test->congestion);
    must_system(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, test->congestion, length),
                "choosing the congestion control");
    return fd;
}

static int open_listener(struct test *test)
{
    const int fd = open_socket(test);
    struct sockaddr *address = (struct sockaddr *)&test->address;
    socklen_t length = sizeof test->address;
    must_system(bind(fd, address, length), "bind");
    must_system(getsockname(fd, address, &length), "getsockname");
    must_system(listen(fd, SOMAXCONN), "listen");
    return fd;
}

static int open_connection(const struct test *test)
{
    const int fd = open_socket(test);
    must_system(connect(fd, (const struct sockaddr *)&test->address, sizeof test->address),
                "connect");
    return fd;
}

static void send_buffer(const struct test *test, int fd)
{
    if ((size_t)must_system(send(fd, test->buffer, test->length, 0), "send") != test->length)
        fail("a blocking send was cut short");
}

/* False at the end of the stream. */
static bool receive_buffer(const struct test *test, int fd)
{
    const ptrdiff_t got = must_system(recv(fd, test->buffer, test->length, MSG_WAITALL), "recv");
    return (size_t)got == test->length;
}

static void serve_pattern(const struct test *test, int fd)
{
    for (uint64_t offset = 0;; offset += test->length) {
        pattern_fill(test->buffer, test->length, offset);
        send_buffer(test, fd);
    }
}

static void serve_echo(const struct test *test, int fd)
{
    while (receive_buffer(test, fd))
        send_buffer(test, fd);
}

static void measure_verified(const struct test *test)
{
    const int fd = open_connection(test);
    const uint64_t start = sheaf_now();
    uint64_t offset = 0;
    do {
        const size_t got = (size_t)must_system(recv(fd, test->buffer, test->length, 0), "recv");
        if (got == 0 || pattern_check(test->buffer, got, offset) != got)
            fail("the stream is cut short or wrong");
        offset += got;
    } while (sheaf_now() - start < test->duration);
    report_rate("rate", offset * 8, sheaf_now() - start);
}

static void exchange(const struct test *test, int fd)
{
    send_buffer(test, fd);
    if (!receive_buffer(test, fd))
        fail("the server closed without an answer");
}

static void measure_round_trips(const struct test *test)
{
    const int fd = open_connection(test);
    const uint64_t start = sheaf_now();
    uint64_t count = 0;
    do {
        exchange(test, fd);
        count++;
    } while (sheaf_now() - start < test->duration);
    report("round_trip", (double)(sheaf_now() - start) / (double)count);
}

static void measure_connections(const struct test *test)
{
    const uint64_t start = sheaf_now();
    uint64_t count = 0;
    do {
        const int fd = open_connection(test);
        exchange(test, fd);
        close(fd);
        count++;
    } while (sheaf_now() - start < test->duration);
    report_rate("connections", count, sheaf_now() - start);
}

static const struct mode {
    const char *name;
    void (*serve)(const struct test *test, int fd);
    void (*measure)(const struct test *test);
} modes[] = {
    {"verified", serve_pattern, measure_verified},
    {"round-trip", serve_echo, measure_round_trips},
    {"connect", serve_echo, measure_connections},
};

static const struct mode *find_mode(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(modes); i++) {
        if (strcmp(modes[i].name, name) == 0)
            return &modes[i];
    }
    fail("the mode is verified, round-trip or connect");
}

int main(int argc, char **argv)
{
    const bool is_apart = argc > PAIR_NEXT_ARGUMENT + 3;
    arguments_expect(argc, is_apart ? PAIR_USAGE " MODE LENGTH CONGESTION ADDRESS NETWORK"
                                    : PAIR_USAGE " MODE LENGTH CONGESTION");
    const struct mode *mode = find_mode(argv[PAIR_NEXT_ARGUMENT]);
    struct test test = {
        .length = argument_number(argv[PAIR_NEXT_ARGUMENT + 1], 64 * MIB),
        .congestion = argv[PAIR_NEXT_ARGUMENT + 2],
        .address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)},
    };
    if (is_apart && inet_pton(AF_INET, argv[PAIR_NEXT_ARGUMENT + 3], &test.address.sin_addr) != 1)
        fail("the address is not one of IPv4");
    const int listener = open_listener(&test);
    const struct pair pair = pair_fork(argv);
    test.duration = pair.duration;
    test.buffer = map_private(test.length);
    while (pair.is_server) {
        const int fd = (int)must_system(accept(listener, NULL, NULL), "accept");
        mode->serve(&test, fd);
        close(fd);
    }
    if (is_apart)
        enter_network(argv[PAIR_NEXT_ARGUMENT + 4]);
    mode->measure(&test);
    pair_finish(&pair);
    return 0;
}
