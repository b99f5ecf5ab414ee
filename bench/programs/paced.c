/*
 * One stream, paced by its sender to BITS a second in blocks of 1 MiB, to compare what it costs.
 * The client receives, LENGTH bytes at a time.
 *   PATH     a ring's socket; or "tap", where Linux sends on tap0; "loopback", for Linux alone;
 *            or "bare", the limit: shared memory and an eventfd, with no protocol and no answer
 *   SEND     "copy" or "post"; Linux always copies
 *   RECEIVE  "copy"; "post" into two buffers; or "rewire", which first says that memory changed
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>

#include "ring_end.h"

#define BLOCK MIB
#define BARE_PIECE (64 * KIB) /* memcpy() is slower with a whole block */
#define WRITES_MAX 4
#define PORT 9
#define TAP_LINK "tap:tap0,addr=192.0.2.2/24"
#define TAP_HOST "192.0.2.1"

struct test {
    struct pair pair;
    const char *path;
    bool posts_writes;
    bool posts_reads;
    bool rewires;
    size_t length;
    uint64_t interval; /* between two blocks */
    struct ring_end end;
    struct sheaf_socket *socket;
    uint8_t *memory;
    uint64_t moved;
    unsigned writes;
};

static const char *choose(const char *word, const char *const *choices)
{
    for (; *choices; choices++) {
        if (strcmp(word, *choices) == 0)
            return word;
    }
    fail("'%s' is not a way to send or receive", word);
}

/* ---- Senders ---- */

static int open_listener(void)
{
    const struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    const int fd = (int)must_system(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must_system(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "cubic", strlen("cubic")),
                "choosing CUBIC");
    must_system(bind(fd, (const struct sockaddr *)&address, sizeof address), "bind");
    must_system(listen(fd, 1), "listen");
    return fd;
}

static void sleep_until(uint64_t due)
{
    const struct timespec time = {(time_t)(due / SECOND), (long)(due % SECOND)};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static _Noreturn void send_bare(const struct test *test, int doorbell)
{
    for (uint64_t due = sheaf_now();; due += test->interval) {
        sleep_until(due);
        must_system(eventfd_write(doorbell, 1), "waking the receiver");
    }
}

static _Noreturn void send_from_linux(const struct test *test, int listener)
{
    const uint8_t *block = map_private(BLOCK);
    const int fd = (int)must_system(accept(listener, NULL, NULL), "accept");
    for (uint64_t due = sheaf_now();; due += test->interval) {
        sleep_until(due);
        must_system(send(fd, block, BLOCK, 0), "send");
    }
}

static void on_connection(struct sheaf_socket *listener, unsigned events, void *context)
{
    struct test *test = context;
    (void)events;
    must(sheaf_accept(listener, &test->socket), "accept");
}

static void on_written(const struct sheaf_completion *completion, void *context)
{
    struct test *test = context;
    must(completion->result, "a write");
    test->writes--;
}

static void post_block(struct test *test)
{
    while (test->writes == WRITES_MAX)
        ring_end_step(&test->end);
    must(sheaf_post_write(test->socket, test->memory, BLOCK, on_written, test), "posting a write");
    test->writes++;
}

static void copy_block(const struct test *test)
{
    for (size_t done = 0; done < BLOCK;) {
        const ptrdiff_t sent = sheaf_send(test->socket, test->memory + done, BLOCK - done);
        if (sent == -EAGAIN)
            ring_end_step(&test->end);
        else
            done += (size_t)must(sent, "send");
    }
}

static _Noreturn void send_from_sheaf(struct test *test)
{
    test->end = ring_end_open(&test->pair, test->path);
    ring_end_listen(&test->end, PORT, on_connection, test);
    while (!test->socket)
        ring_end_step(&test->end);
    test->memory = must_have(sheaf_buffer_new(test->end.link, BLOCK));
    memset(test->memory, 1, BLOCK);
    for (uint64_t due = sheaf_now();; due += test->interval) {
        ring_end_run_until(&test->end, due);
        if (test->posts_writes)
            post_block(test);
        else
            copy_block(test);
    }
}

/* ---- Receivers ---- */

static void receive_bare(struct test *test, const uint8_t *block, int doorbell, uint64_t deadline)
{
    const size_t piece = MIN(test->length, BARE_PIECE);
    for (eventfd_t one; sheaf_now() < deadline;) {
        must_system(eventfd_read(doorbell, &one), "waiting for the sender");
        for (size_t at = 0; at + piece <= BLOCK; at += piece, test->moved += piece)
            memcpy(test->memory + test->moved % (2 * test->length / piece * piece), block + at,
                   piece);
    }
}

static void receive_in_linux(struct test *test, uint64_t deadline)
{
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int fd = (int)must_system(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must_system(connect(fd, (const struct sockaddr *)&address, sizeof address), "connect");
    while (sheaf_now() < deadline)
        test->moved += (uint64_t)must_system(recv(fd, test->memory, test->length, 0), "recv");
}

static void on_readable(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct test *test = context;
    ptrdiff_t got;
    (void)events;
    while ((got = sheaf_recv(socket, test->memory, test->length)) > 0)
        test->moved += (uint64_t)got;
    if (got != -EAGAIN)
        fail("the stream ended");
}

static void on_read(const struct sheaf_completion *completion, void *context);

static void post_read(struct test *test, void *buffer)
{
    if (test->rewires)
        sheaf_memory_changed(test->end.stack);
    must(sheaf_post_read(test->socket, buffer, test->length, on_read, test), "posting a read");
}

static void on_read(const struct sheaf_completion *completion, void *context)
{
    struct test *test = context;
    if (completion->result <= 0)
        fail("the stream ended");
    test->moved += (uint64_t)completion->result;
    post_read(test, completion->buffer);
}

static struct ring_end open_tap(void)
{
    struct ring_end end = {0};
    struct sheaf_error error;
    must(sheaf_address_parse(TAP_HOST, &end.server), "the server's address");
    must(sheaf_loop_new(&end.loop), "making a loop");
    must(sheaf_loop_new_stack(end.loop, NULL, &end.stack), "making a stack");
    if (sheaf_link_open(end.stack, TAP_LINK, &end.link, &error) < 0)
        fail("%s", error.text);
    return end;
}

static double counted(const struct test *test, const char *name)
{
    uint64_t value;
    const char *found;
    for (size_t i = 0; (found = sheaf_stack_counter(test->end.stack, i, &value)); i++) {
        if (strcmp(found, name) == 0)
            return (double)value;
    }
    fail("there is no counter called %s", name);
}

/* On TAP the kernel has made the one copy already, so only what needed no other counts. */
static void receive_in_sheaf(struct test *test, bool is_tap, uint64_t deadline)
{
    test->socket = ring_end_connect(&test->end, PORT);
    if (test->posts_reads) {
        post_read(test, test->memory);
        post_read(test, test->memory + test->length);
    } else {
        sheaf_socket_watch(test->socket, on_readable, test);
    }
    ring_end_run_until(&test->end, deadline);
    report("placed",
           counted(test, is_tap ? "bytes_landed" : "copy.place") / counted(test, "bytes_received"));
    const double hits = counted(test, "wired_hits");
    if (test->posts_reads)
        report("hits", hits / (hits + counted(test, "wired_misses")));
}

int main(int argc, char **argv)
{
    static const char *const sends[] = {"copy", "post", NULL};
    static const char *const receives[] = {"copy", "post", "rewire", NULL};
    arguments_expect(argc, PAIR_USAGE " BITS PATH SEND RECEIVE LENGTH");
    char **argument = argv + PAIR_NEXT_ARGUMENT;
    const uint64_t rate = argument_number(argument[0], UINT64_MAX);
    struct test test = {
        .interval = BLOCK * 8 * SECOND / MAX(rate, 1),
        .path = argument[1],
        .posts_writes = strcmp(choose(argument[2], sends), "post") == 0,
        .posts_reads = strcmp(choose(argument[3], receives), "copy") != 0,
        .rewires = strcmp(argument[3], "rewire") == 0,
        .length = argument_number(argument[4], 64 * MIB),
    };
    const bool is_tap = strcmp(test.path, "tap") == 0;
    const bool is_loopback = strcmp(test.path, "loopback") == 0;
    const int listener = is_tap || is_loopback ? open_listener() : -1;
    const uint8_t *bare_block = strcmp(test.path, "bare") == 0 ? map_shared(BLOCK) : NULL;
    const int doorbell = bare_block ? (int)must_system(eventfd(0, EFD_SEMAPHORE), "eventfd") : -1;
    test.pair = pair_fork(argv);
    if (test.pair.is_server && bare_block)
        send_bare(&test, doorbell);
    if (test.pair.is_server && listener >= 0)
        send_from_linux(&test, listener);
    if (test.pair.is_server)
        send_from_sheaf(&test);

    test.memory = map_private(2 * test.length);
    if (!is_loopback && !bare_block)
        test.end = is_tap ? open_tap() : ring_end_open(&test.pair, test.path);
    const uint64_t start = sheaf_now();
    const uint64_t cpu_before = process_cpu_time(0);
    if (bare_block)
        receive_bare(&test, bare_block, doorbell, start + test.pair.duration);
    else if (is_loopback)
        receive_in_linux(&test, start + test.pair.duration);
    else
        receive_in_sheaf(&test, is_tap, start + test.pair.duration);
    const uint64_t elapsed = sheaf_now() - start;
    report("receiver", (double)(process_cpu_time(0) - cpu_before) / (double)elapsed);
    report_rate("rate", test.moved * 8, elapsed);
    pair_finish(&test.pair);
    return 0;
}
