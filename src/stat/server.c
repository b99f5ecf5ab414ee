/* Accepts readers, and limits the share of the loop's time that they can use. */
#include "stat/server.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "event/loop.h"
#include "os/entropy.h"
#include "os/internal_fd.h"
#include "os/peer_user.h"
#include "stat/snapshot.h"

#define BACKLOG 64

/* Readers get one part in this many of the loop's time, plus a small burst. */
#define TIME_SHARE 20
#define BURST_MAX (20 * MILLISECOND)
#define WAKE_COST (5 * MICROSECOND) /* of the loop's epoll_wait() */
#define COST_MAX MILLISECOND        /* a request that takes longer was preempted */
#define ACCEPT_RETRY (100 * MILLISECOND)

/* A descriptor is open while it has a watch. */
struct watched {
    struct stat_server *server;
    struct sheaf_watch *watch;
    int fd;
};

struct stat_server {
    struct sheaf_loop *loop;
    uid_t user;
    bool is_user_ambiguous;
    uint64_t budget_used_until; /* each request moves it on by TIME_SHARE times its cost */
    struct watched listener;
    struct timer resume;
    struct watched readers[STAT_READERS_MAX];
    struct stat_sources sources;
};

/* Takes `fd`, which may be a negated errno. */
static int start_watching(struct stat_server *server, struct watched *watched, int fd,
                          sheaf_watch_handler *handler)
{
    if (fd < 0)
        return fd;
    *watched = (struct watched){.server = server, .fd = fd};
    const int result =
        sheaf_watch_new(server->loop, fd, SHEAF_READABLE, handler, watched, &watched->watch);
    if (result < 0)
        close(fd);
    return result;
}

static void stop_watching(struct watched *watched)
{
    if (!watched->watch)
        return;
    sheaf_watch_free(watched->watch);
    close(watched->fd);
    watched->watch = NULL;
}

/* Ignores all readers until then, or resumes for NEVER. */
static void pause_until(struct stat_server *server, uint64_t time)
{
    const unsigned events = time == NEVER ? SHEAF_READABLE : 0;
    for (size_t i = 0; i < STAT_READERS_MAX; i++) {
        struct watched *reader = &server->readers[i];
        if (reader->watch && sheaf_watch_set(reader->watch, events) < 0)
            stop_watching(reader);
    }
    const bool failed = sheaf_watch_set(server->listener.watch, events) < 0;
    loop_arm_timer(server->loop, &server->resume, failed ? sheaf_now() + ACCEPT_RETRY : time);
}

static void resume(struct timer *timer)
{
    pause_until(CONTAINER_OF(timer, struct stat_server, resume), NEVER);
}

static void charge(struct stat_server *server, uint64_t start)
{
    const uint64_t cost = WAKE_COST + sheaf_now() - start;
    server->budget_used_until =
        MAX(server->budget_used_until, start) + MIN(cost, COST_MAX) * TIME_SHARE;
    if (server->budget_used_until > start + BURST_MAX)
        pause_until(server, server->budget_used_until);
}

/* A well-behaved reader takes each answer before it asks again, so its socket is never full. */
static bool send_whole(int fd, const void *message, size_t size)
{
    return send(fd, message, size, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

static void on_request(int fd, unsigned events, void *context)
{
    (void)events;
    struct watched *reader = context;
    const uint64_t start = sheaf_now();
    struct stat_request request;
    struct stat_answer answer;
    const ssize_t length = recv(fd, &request, sizeof request, MSG_DONTWAIT | MSG_TRUNC);
    if (length < 0 && errno == EAGAIN)
        return;
    const size_t size = length == (ssize_t)sizeof request
                            ? stat_answer(&reader->server->sources, &request, &answer)
                            : 0;
    if (size == 0 || !send_whole(fd, &answer, size))
        stop_watching(reader);
    charge(reader->server, start);
}

static struct watched *free_slot(struct stat_server *server)
{
    for (size_t i = 0; i < STAT_READERS_MAX; i++) {
        if (!server->readers[i].watch)
            return &server->readers[i];
    }
    return NULL;
}

/* Takes `fd`. Another user is sent nothing. */
static void add_reader(struct stat_server *server, int fd)
{
    struct watched *reader = free_slot(server);
    const struct stat_hello hello = {STAT_VERSION, server->is_user_ambiguous ? STAT_USER_AMBIGUOUS
                                                   : reader                  ? STAT_ACCEPTED
                                                                             : STAT_FULL};
    if (user_is_peer(server->user, fd) && send_whole(fd, &hello, sizeof hello) &&
        hello.status == STAT_ACCEPTED)
        start_watching(server, reader, fd, on_request);
    else
        close(fd);
}

static void on_listener(int fd, unsigned events, void *context)
{
    (void)events;
    struct stat_server *server = ((struct watched *)context)->server;
    const uint64_t start = sheaf_now();
    const int accepted = internal_fd(accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted >= 0) {
        add_reader(server, accepted);
        charge(server, start);
    } else if (errno != EAGAIN) {
        pause_until(server, start + ACCEPT_RETRY);
    }
}

static int open_listener(void)
{
    uint64_t key = 0;
    const int error = entropy_fill(&key, sizeof key);
    if (error)
        return error;
    struct sockaddr_un address;
    const socklen_t length = stat_address(&address, getpid(), key);
    const int fd = internal_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd < 0)
        return -errno;
    if (bind(fd, (const struct sockaddr *)&address, length) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    const int result = -errno;
    close(fd);
    return result;
}

int stat_server_new(struct sheaf_loop *loop, struct stat_server **server)
{
    struct stat_server *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->loop = loop;
    made->user = geteuid();
    made->is_user_ambiguous = user_is_ambiguous(made->user);
    list_init(&made->sources.present);
    made->resume.fire = resume;
    const int result = start_watching(made, &made->listener, open_listener(), on_listener);
    if (result == 0)
        *server = made;
    else
        stat_server_free(made);
    return result;
}

void stat_server_free(struct stat_server *server)
{
    if (!server)
        return;
    for (size_t i = 0; i < STAT_READERS_MAX; i++)
        stop_watching(&server->readers[i]);
    stop_watching(&server->listener);
    loop_cancel_timer(server->loop, &server->resume);
    free(server);
}

void stat_server_add(struct stat_server *server, struct stat_source *source,
                     struct sheaf_stack *stack)
{
    *source = (struct stat_source){.stack = stack, .number = ++server->sources.last_number};
    list_append(&server->sources.present, &source->node);
}

void stat_server_remove(struct stat_server *server, struct stat_source *source)
{
    stat_add_counts(&server->sources.removed, source->stack);
    list_remove(&source->node);
}
