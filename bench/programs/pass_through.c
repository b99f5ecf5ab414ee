/*
 * Times calls on the kernel's descriptors under `sheaf exec`, while a socket is open on Sheaf. Each
 * call is made by its name, which leads through the preload library, and straight to libc, in
 * alternating batches: between two runs the machine drifts by more than the difference.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "os/clock.h"
#include "program.h"

#define BATCH 200
#define BATCHES_MAX 4096

struct functions {
    __typeof__(&read) read;
    __typeof__(&write) write;
    __typeof__(&send) send;
    __typeof__(&recv) recv;
    __typeof__(&poll) poll;
    __typeof__(&select) select;
    __typeof__(&epoll_wait) epoll_wait;
    __typeof__(&dup) dup;
    __typeof__(&close) close;
};

static int pipe_ends[2];
static int pair[2];
static int ready;
static int poller;

#define LOOK_UP(library, name) .name = (__typeof__(&(name)))must_have(dlsym(library, #name))

static struct functions functions_of(void *library)
{
    return (struct functions){
        LOOK_UP(library, read),       LOOK_UP(library, write), LOOK_UP(library, send),
        LOOK_UP(library, recv),       LOOK_UP(library, poll),  LOOK_UP(library, select),
        LOOK_UP(library, epoll_wait), LOOK_UP(library, dup),   LOOK_UP(library, close),
    };
}

static bool use_pipe(const struct functions *with)
{
    char byte = 0;
    return with->write(pipe_ends[1], &byte, 1) == 1 && with->read(pipe_ends[0], &byte, 1) == 1;
}

static bool use_socket(const struct functions *with)
{
    char byte = 0;
    return with->send(pair[0], &byte, 1, 0) == 1 && with->recv(pair[1], &byte, 1, 0) == 1;
}

static bool use_poll(const struct functions *with)
{
    struct pollfd fds[] = {{ready, POLLIN, 0}, {pipe_ends[0], POLLIN, 0}, {pair[1], POLLIN, 0}};
    return with->poll(fds, ARRAY_LENGTH(fds), -1) == 1;
}

static bool use_select(const struct functions *with)
{
    fd_set set;
    FD_ZERO(&set);
    FD_SET(pipe_ends[0], &set);
    FD_SET(pair[1], &set);
    FD_SET(ready, &set);
    return with->select(ready + 1, &set, NULL, NULL, NULL) == 1;
}

static bool use_epoll(const struct functions *with)
{
    struct epoll_event event;
    return with->epoll_wait(poller, &event, 1, -1) == 1;
}

static bool use_dup(const struct functions *with)
{
    return with->close(with->dup(ready)) == 0;
}

typedef bool use(const struct functions *with);

static double time_batch(use *call, const struct functions *with)
{
    const uint64_t start = sheaf_now();
    for (unsigned i = 0; i < BATCH; i++) {
        if (!call(with))
            fail("a call failed");
    }
    return (double)(sheaf_now() - start) / BATCH;
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Reports the median of how much longer a batch takes than its neighbour. */
static void compare(const char *name, use *call, const struct functions ways[2], uint64_t duration)
{
    static double ratios[BATCHES_MAX];
    const uint64_t end = sheaf_now() + duration;
    size_t count = 0;
    do {
        double times[2];
        for (size_t turn = count; turn < count + 2; turn++)
            times[turn % 2] = time_batch(call, &ways[turn % 2]);
        ratios[count++] = times[0] / times[1];
    } while (count < BATCHES_MAX && sheaf_now() < end);
    qsort(ratios, count, sizeof *ratios, by_size);
    report(name, ratios[count / 2] - 1);
}

static void open_descriptors(const char *host)
{
    const struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(host)};
    const int on_sheaf = socket(AF_INET, SOCK_STREAM, 0);
    int full[2];
    must_system(bind(on_sheaf, (const struct sockaddr *)&address, sizeof address), "bind");
    must_system(pipe(pipe_ends), "pipe");
    must_system(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), "socketpair");
    must_system(pipe(full), "pipe");
    must_system(write(full[1], "x", 1), "write");
    ready = full[0];
    poller = epoll_create1(0);
    must_system(epoll_ctl(poller, EPOLL_CTL_ADD, ready, &(struct epoll_event){.events = EPOLLIN}),
                "epoll_ctl");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        use *call;
    } uses[] = {{"pipe", use_pipe},     {"socket", use_socket}, {"poll", use_poll},
                {"select", use_select}, {"epoll", use_epoll},   {"dup", use_dup}};
    arguments_expect(argc, "SECONDS ADDRESS");
    const struct functions ways[2] = {functions_of(RTLD_DEFAULT),
                                      functions_of(must_have(dlopen("libc.so.6", RTLD_NOW)))};
    if (ways[0].read == ways[1].read)
        fail("run this under sheaf exec");
    open_descriptors(argv[2]);
    for (size_t i = 0; i < ARRAY_LENGTH(uses); i++)
        compare(uses[i].name, uses[i].call, ways, argument_duration(argv[1]) / ARRAY_LENGTH(uses));
    return 0;
}
