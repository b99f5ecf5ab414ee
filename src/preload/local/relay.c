#include "preload/local/relay.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "preload/libc.h"
#include "preload/local/channel.h"
#include "preload/thread/thread.h"

#define BUFFER_SIZE (256 * KIB)
#define START_MILLISECONDS 1000
#define NAME "sheaf-relay"

/* On x86 a function expects a return address on its stack. */
#ifdef __x86_64__
#define ENTRY_POINT __attribute__((used, force_align_arg_pointer))
#else
#define ENTRY_POINT __attribute__((used))
#endif

/* A successor has these descriptors. */
enum {
    FD_OUTER = 3,
    FD_INNER,
    FD_READY
};

static const char *loader_path;
static const char *library_path;

/* ---- The new process. The program's locks may be held for ever, so it uses no heap or stdio. ----
 */

struct flow {
    int from;
    int to;
    struct relay_start start;
    uint8_t *buffer;
    size_t sent;
    size_t length;
    bool has_ended;
    bool has_failed; /* its source was reset */
};

static ssize_t take_input(struct flow *flow)
{
    struct relay_start *start = &flow->start;
    if (start->length && !start->before) {
        const struct iovec span =
            ring_span(start->ring, start->offset, MIN(start->length, BUFFER_SIZE));
        memcpy(flow->buffer, span.iov_base, span.iov_len);
        start->offset += (uint32_t)span.iov_len;
        start->length -= (uint32_t)span.iov_len;
        return (ssize_t)span.iov_len;
    }
    for (;;) {
        const uint64_t limit = start->before ? start->before : start->repeated;
        const ssize_t got = REAL(recv)(flow->from, flow->buffer,
                                       limit ? MIN(limit, BUFFER_SIZE) : BUFFER_SIZE, MSG_DONTWAIT);
        if (got <= 0 || !limit)
            return got;
        if (start->before) {
            start->before -= (uint64_t)got;
            return got;
        }
        start->repeated -= (uint32_t)got;
    }
}

/* Moves what it can, and returns what it then waits for, with no descriptor if it has ended. */
static struct pollfd advance(struct flow *flow, struct flow *reverse)
{
    while (!flow->has_ended) {
        if (flow->sent == flow->length) {
            const ssize_t got = take_input(flow);
            if (got < 0 && errno == EAGAIN)
                return (struct pollfd){flow->from, POLLIN, 0};
            flow->sent = 0;
            flow->length = (size_t)MAX(got, 0);
            flow->has_ended = got <= 0;
            flow->has_failed |= got < 0;
            if (flow->has_ended && !flow->has_failed)
                REAL(shutdown)(flow->to, SHUT_WR);
            continue;
        }
        const ssize_t sent = REAL(send)(flow->to, flow->buffer + flow->sent,
                                        flow->length - flow->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && errno == EAGAIN)
            return (struct pollfd){flow->to, POLLOUT, 0};
        flow->sent += (size_t)MAX(sent, 0);
        flow->has_ended = sent < 0;
        /* A reset is reported only once. */
        reverse->has_failed |= sent < 0 && errno == ECONNRESET;
    }
    return (struct pollfd){-1, 0, 0};
}

/* A reset discards what is unsent, so it has to wait for that. */
static void reset_when_sent(int fd)
{
    const struct linger at_once = {1, 0};
    REAL(setsockopt)(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){1}, sizeof(int));
    REAL(poll)(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
    REAL(setsockopt)(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

static void close_from_to(int first, int last)
{
    struct rlimit limit = {0};
    if (first <= last && REAL(syscall)(SYS_close_range, first, last, 0) < 0)
        getrlimit(RLIMIT_NOFILE, &limit);
    for (int fd = first; fd <= last && (rlim_t)fd < limit.rlim_cur; fd++)
        REAL(close)(fd);
}

/*
 * This process is a copy of the program, and keeps all of that memory. So it starts a small one to
 * take over, which is this library, run as a program. Returns true once that runs.
 */
static bool start_successor(int outer, int inner)
{
    int ready[2];
    char byte = 0;
    if (!loader_path || pipe(ready) < 0)
        return false;
    if (REAL(syscall)(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
        const int fds[] = {outer, inner, ready[1]};
        int copies[ARRAY_LENGTH(fds)];
        for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
            copies[i] = REAL(fcntl)(fds[i], F_DUPFD_CLOEXEC, FD_READY + 1);
        close_from_to(0, FD_READY);
        for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
            REAL(dup2)(copies[i], FD_OUTER + (int)i);
        REAL(execve)
        (loader_path, (char *[]){NAME, (char *)library_path, NULL}, (char *[]){NULL});
        REAL(syscall)(SYS_exit_group, 1);
    }
    REAL(close)(ready[1]);
    const bool has_started = REAL(read)(ready[0], &byte, 1) == 1;
    REAL(close)(ready[0]);
    return has_started;
}

static bool is_empty(const struct flow *flow)
{
    return flow->sent == flow->length && !flow->start.length && !flow->start.repeated &&
           !flow->has_failed;
}

/* Signals stay blocked, so it ends with the connection, as the kernel's buffers would. */
static void relay(int outer, int inner, const struct relay_start *start, uint8_t *buffers)
{
    bool is_large = start->length != 0;
    prctl(PR_SET_NAME, NAME);
    close_from_to(0, MIN(outer, inner) - 1);
    close_from_to(MIN(outer, inner) + 1, MAX(outer, inner) - 1);
    close_from_to(MAX(outer, inner) + 1, INT32_MAX);
    struct flow flows[] = {{outer, inner, *start, .buffer = buffers},
                           {inner, outer, .buffer = buffers + BUFFER_SIZE}};
    for (;;) {
        struct pollfd waits[2];
        waits[0] = advance(&flows[0], &flows[1]);
        waits[1] = advance(&flows[1], &flows[0]);
        for (size_t i = 0; i < ARRAY_LENGTH(flows); i++) {
            if (flows[i].has_ended && flows[i].has_failed) {
                reset_when_sent(flows[i].to);
                return;
            }
        }
        if (flows[0].has_ended && flows[1].has_ended)
            return;
        if (is_large && is_empty(&flows[0]) && is_empty(&flows[1])) {
            is_large = false;
            if (start_successor(outer, inner))
                return;
        }
        REAL(poll)(waits, ARRAY_LENGTH(waits), -1);
    }
}

static uint8_t *new_buffers(void)
{
    uint8_t *buffers =
        mmap(NULL, 2 * BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return buffers == MAP_FAILED ? NULL : buffers;
}

/* The library's entry point, for the dynamic loader. No constructor of ours has run. */
ENTRY_POINT void relay_main(void)
{
    uint8_t *buffers = new_buffers();
    if (buffers && REAL(write)(FD_READY, "", 1) == 1)
        relay(FD_OUTER, FD_INNER, &(struct relay_start){0}, buffers);
    REAL(_exit)(0);
}

void relay_init(const char *library)
{
    Dl_info loader;
    library_path = library;
    if (dladdr(&_r_debug, &loader))
        loader_path = loader.dli_fname;
}

/* ---- Starting it ---- */

/* An intermediate process, which raises no SIGCHLD, ends at once. So the program has no new child.
 */
static int fork_relay(int outer, int inner, const struct relay_start *start)
{
    sigset_t before;
    thread_block_signals(&before);
    const long child = REAL(syscall)(SYS_clone, 0, 0, 0, 0, 0);
    if (child == 0) {
        setsid();
        uint8_t *buffers = new_buffers();
        const long second = buffers ? REAL(syscall)(SYS_clone, SIGCHLD, 0, 0, 0, 0) : -1;
        if (second == 0)
            relay(outer, inner, start, buffers);
        REAL(syscall)(SYS_exit_group, second < 0 ? errno : 0);
    }
    int status = 0;
    const int error = child < 0 || waitpid((pid_t)child, &status, (int)__WCLONE) < 0 ? -errno
                      : WIFEXITED(status) ? -WEXITSTATUS(status)
                                          : -ECHILD;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* Both families keep the port in the same place. */
union name {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returns a new socket on the address of `name`, and fills in its port. */
static int bound_socket(union name *name)
{
    socklen_t length = sizeof *name;
    const int fd = REAL(socket)(name->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    name->v4.sin_port = 0;
    if (fd < 0 || (bind(fd, &name->any, length) == 0 && getsockname(fd, &name->any, &length) == 0))
        return fd;
    REAL(close)(fd);
    return -1;
}

/* Connects two new sockets with the addresses of `fd`. The first is like `fd`. Either may be -1. */
static bool connect_pair(int fd, int pair[2])
{
    union name local = {0};
    union name remote = {0};
    if (getsockname(fd, &local.any, &(socklen_t){sizeof local}) < 0)
        return false;
    /* getpeername() fails after a reset. */
    socklen_t length = local.any.sa_family == AF_INET ? sizeof remote.v4 : sizeof remote.v6;
    if (REAL(getsockopt)(fd, SOL_SOCKET, SO_PEERNAME, &remote, &length) < 0)
        remote = local;
    const int listener = bound_socket(&local);
    pair[1] = bound_socket(&remote);
    bool is_ready = listener >= 0 && pair[1] >= 0 && REAL(listen)(listener, 1) == 0 &&
                    REAL(connect)(pair[1], &local.any, sizeof local) == 0;
    /* Somebody else may have connected first. */
    for (union name accepted = {0}; is_ready && memcmp(&accepted, &remote, length) != 0;) {
        REAL(close)(pair[0]);
        pair[0] = REAL(accept4)(listener, &accepted.any, &(socklen_t){length}, SOCK_CLOEXEC);
        is_ready = pair[0] >= 0;
    }
    const int saved_errno = errno;
    REAL(close)(listener);
    errno = saved_errno;
    return is_ready;
}

static void copy_settings(int from, int to)
{
    static const int names[] = {SO_RCVTIMEO, SO_SNDTIMEO, SO_LINGER, SO_KEEPALIVE};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        struct timeval value;
        socklen_t length = sizeof value;
        if (REAL(getsockopt)(from, SOL_SOCKET, names[i], &value, &length) == 0)
            REAL(setsockopt)(to, SOL_SOCKET, names[i], &value, length);
    }
    REAL(fcntl)(to, F_SETFL, REAL(fcntl)(from, F_GETFL));
}

int relay_start(int fd, const struct relay_start *start)
{
    int pair[2] = {-1, -1};
    int error = connect_pair(fd, pair) ? 0 : -errno;
    for (size_t i = 0; i < ARRAY_LENGTH(pair) && !error; i++)
        REAL(setsockopt)(pair[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!error) {
        copy_settings(fd, pair[0]);
        error = fork_relay(fd, pair[1], start);
    }
    /* A socket that was readable has to stay so. */
    if (!error)
        REAL(poll)(&(struct pollfd){pair[0], POLLIN, 0}, 1, START_MILLISECONDS);
    if (!error)
        REAL(dup3)(pair[0], fd, REAL(fcntl)(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
    REAL(close)(pair[0]);
    REAL(close)(pair[1]);
    return error;
}
