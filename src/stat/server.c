#include "stat/server.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/multipoint.h"
#include "api/stack.h"
#include "event/loop.h"
#include "os/entropy.h"
#include "os/internal_fd.h"
#include "os/unix_socket.h"
#include "stat/protocol.h"

#define BACKLOG 64

/* Readers get one part in this many of the loop's time, plus a small burst. */
#define TIME_SHARE 20
#define BURST_MAX (20 * MILLISECOND)
#define WAKE_COST (5 * MICROSECOND) /* of the loop's epoll_wait() */
#define COST_MAX MILLISECOND        /* a request that takes longer was preempted */
#define ACCEPT_RETRY (100 * MILLISECOND)

_Static_assert(sizeof(struct counters) / sizeof(uint64_t) <= STAT_COUNTERS_MAX,
               "every counter is passed on");

/* The listener or a reader. Its `fd` is negative if the slot is free. */
struct watched {
    struct poller_watch watch;
    struct stat_server *server;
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
    struct list sources; /* by rising number */
    uint32_t last_number;
    struct stat_totals removed;
};

/* ---- Answers ---- */

static struct sheaf_stats stats_of(const struct sheaf_stack *stack)
{
    struct sheaf_stats stats = {.size = sizeof stats};
    sheaf_stack_stats(stack, &stats);
    return stats;
}

/* Adds what the stack has counted, but not what it holds just now. */
static void add_counts(struct stat_totals *totals, const struct sheaf_stack *stack)
{
    const struct sheaf_stats stats = stats_of(stack);
    totals->stats.bytes_sent += stats.bytes_sent;
    totals->stats.bytes_received += stats.bytes_received;
    totals->stats.bytes_copied += stats.bytes_copied;
    totals->stats.bytes_placed += stats.bytes_placed;
    totals->stats.frames_sent += stats.frames_sent;
    totals->stats.frames_received += stats.frames_received;
    totals->stats.frames_dropped += stats.frames_dropped;

    uint64_t value = 0;
    const char *name = NULL;
    for (size_t i = 0; (name = sheaf_stack_counter(stack, i, &value)); i++) {
        struct stat_counter *counter = &totals->counters[i];
        if (!counter->name[0])
            memcpy(counter->name, name, strnlen(name, sizeof counter->name - 1));
        counter->value += value;
    }
}

static size_t answer_totals(const struct stat_server *server, struct stat_totals *totals)
{
    *totals = server->removed;
    totals->time = sheaf_now();
    LIST_EACH (node, &server->sources) {
        const struct sheaf_stack *stack = CONTAINER_OF(node, struct stat_source, node)->stack;
        add_counts(totals, stack);
        totals->stats.memory_used += stats_of(stack).memory_used;
        totals->connections += stack_connection_count(stack);
    }
    return sizeof *totals;
}

static struct stat_link describe_link(const struct sheaf_link *attached, uint32_t stack)
{
    const struct link_status link = stack_link_status(attached);
    struct stat_link record = {.stack = stack,
                               .index = sheaf_link_index(attached),
                               .mtu = link.mtu,
                               .up = link.up,
                               .received = link.received,
                               .sent = link.sent,
                               .queued = link.queued_frames,
                               .usage = stack_link_usage(attached)};
    memcpy(record.name, link.name, sizeof record.name);
    for (const struct sheaf_link *port = NULL; (port = stack_next_port(attached, port));) {
        const struct link_status own = stack_link_status(port);
        const struct link_usage usage = stack_link_usage(port);
        record.received.frames += own.received.frames;
        record.received.bytes += own.received.bytes;
        record.sent.frames += own.sent.frames;
        record.sent.bytes += own.sent.bytes;
        record.queued += own.queued_frames;
        record.usage.ring_slots += usage.ring_slots;
        record.usage.sending_slots += usage.sending_slots;
        record.usage.arriving_slots += usage.arriving_slots;
        record.usage.grants += usage.grants;
        record.usage.grants_held += usage.grants_held;
    }
    return record;
}

/* A client of a listening ring is named with its address. */
static struct stat_link describe_port(const struct sheaf_link *port, uint32_t stack)
{
    struct stat_link record = describe_link(port, stack);
    const struct ip_address *address = stack_port_address(port);
    if (!address)
        return record;
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    const struct sheaf_address own = address_from_ip(*address);
    const size_t length = strlen(record.name);
    (void)snprintf(record.name + length, sizeof record.name - length, " (%s)",
                   sheaf_address_format(&own, text));
    return record;
}

/* Like the next, this returns the bytes that it filled, and leaves `position` 0 after the last. */
static size_t list_links(const struct stat_source *source, uint32_t *position,
                         struct stat_link *records)
{
    uint32_t seen = 0;
    uint32_t count = 0;
    for (const struct sheaf_link *link = NULL; (link = stack_next_link(source->stack, link));) {
        const struct sheaf_link *port = NULL;
        do {
            if (seen++ >= *position && count < STAT_LINKS_AT_ONCE)
                records[count++] = port ? describe_port(port, source->number)
                                        : describe_link(link, source->number);
        } while ((port = stack_next_port(link, port)));
    }
    *position = *position + count < seen ? *position + count : 0;
    return count * sizeof *records;
}

static struct stat_connection describe_connection(const struct sheaf_socket *socket, uint32_t stack)
{
    struct sheaf_tcp_info info = {.size = sizeof info};
    sheaf_tcp_info(socket, &info);
    struct stat_connection record = {.stack = stack,
                                     .send_window = (uint32_t)info.send_window,
                                     .receive_window = (uint32_t)info.receive_window,
                                     .congestion_window = (uint32_t)info.congestion_window,
                                     .round_trip = info.rtt,
                                     .bytes_acknowledged = info.bytes_acked,
                                     .bytes_received = info.bytes_received,
                                     .retransmits = info.retransmits};
    memcpy(record.state, info.state, strnlen(info.state, sizeof record.state - 1));
    sheaf_socket_endpoints(socket, &record.local, &record.remote);
    return record;
}

static size_t list_connections(const struct stat_source *source, uint32_t *position,
                               struct stat_connection *records)
{
    const struct sheaf_socket *sockets[STAT_CONNECTIONS_AT_ONCE];
    const size_t count =
        stack_list_connections(source->stack, position, sockets, ARRAY_LENGTH(sockets));
    for (size_t i = 0; i < count; i++)
        records[i] = describe_connection(sockets[i], source->number);
    return count * sizeof *records;
}

static size_t answer_list(const struct stat_server *server, const struct stat_request *request,
                          struct stat_answer *answer)
{
    LIST_EACH (node, &server->sources) {
        const struct stat_source *source = CONTAINER_OF(node, struct stat_source, node);
        if (source->number < request->from.stack)
            continue;
        uint32_t position = source->number == request->from.stack ? request->from.position : 0;
        const size_t size = request->subject == STAT_LINKS
                                ? list_links(source, &position, answer->links)
                                : list_connections(source, &position, answer->connections);
        answer->next =
            (struct stat_cursor){position ? source->number : source->number + 1, position};
        return size;
    }
    return 0;
}

/* ---- Readers, and their share of the loop's time ---- */

static int watch_for(struct watched *watched, unsigned events)
{
    return poller_set(watched->server->loop->poller, &watched->watch, watched->fd, events);
}

static void stop_watching(struct watched *watched)
{
    watch_for(watched, 0);
    if (watched->fd >= 0)
        close(watched->fd);
    watched->fd = -1;
}

/* Ignores all readers until then, or resumes for NEVER. */
static void pause_until(struct stat_server *server, uint64_t time)
{
    const unsigned events = time == NEVER ? POLLER_READABLE : 0;
    for (size_t i = 0; i < STAT_READERS_MAX; i++) {
        struct watched *reader = &server->readers[i];
        if (reader->fd >= 0 && watch_for(reader, events) < 0)
            stop_watching(reader);
    }
    const bool failed = watch_for(&server->listener, events) < 0;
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

static void on_request(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct watched *reader = CONTAINER_OF(watch, struct watched, watch);
    struct stat_server *server = reader->server;
    const uint64_t start = sheaf_now();
    struct stat_request request;
    struct stat_answer answer;
    const ssize_t length = recv(reader->fd, &request, sizeof request, MSG_DONTWAIT | MSG_TRUNC);
    if (length < 0 && errno == EAGAIN)
        return;
    const bool is_valid = length == (ssize_t)sizeof request && request.subject <= STAT_CONNECTIONS;
    size_t size = STAT_ANSWER_HEAD;
    answer.next = (struct stat_cursor){0};
    if (is_valid)
        size += request.subject == STAT_TOTALS ? answer_totals(server, &answer.totals)
                                               : answer_list(server, &request, &answer);
    if (!is_valid || !send_whole(reader->fd, &answer, size))
        stop_watching(reader);
    charge(server, start);
}

/* Takes `fd`. Another user is sent nothing. */
static void add_reader(struct stat_server *server, int fd)
{
    size_t slot = 0;
    while (slot < STAT_READERS_MAX && server->readers[slot].fd >= 0)
        slot++;
    struct stat_hello hello = {STAT_VERSION, slot < STAT_READERS_MAX ? STAT_ACCEPTED : STAT_FULL};
    if (server->is_user_ambiguous)
        hello.status = STAT_USER_AMBIGUOUS;
    if (!user_is_peer(server->user, fd) || !send_whole(fd, &hello, sizeof hello) ||
        hello.status != STAT_ACCEPTED) {
        close(fd);
        return;
    }
    server->readers[slot].fd = fd;
    if (watch_for(&server->readers[slot], POLLER_READABLE) < 0)
        stop_watching(&server->readers[slot]);
}

static void on_listener(struct poller_watch *watch, unsigned events)
{
    (void)events;
    struct stat_server *server = CONTAINER_OF(watch, struct stat_server, listener.watch);
    const uint64_t start = sheaf_now();
    const int accepted = internal_fd(accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted >= 0) {
        add_reader(server, accepted);
        charge(server, start);
    } else if (errno != EAGAIN) {
        pause_until(server, start + ACCEPT_RETRY);
    }
}

static int open_listener(struct watched *listener)
{
    uint64_t key = 0;
    const int error = entropy_fill(&key, sizeof key);
    if (error)
        return error;
    struct sockaddr_un address;
    const socklen_t length = stat_address(&address, getpid(), key);
    listener->fd = internal_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (listener->fd < 0 || bind(listener->fd, (const struct sockaddr *)&address, length) < 0 ||
        listen(listener->fd, BACKLOG) < 0)
        return -errno;
    return watch_for(listener, POLLER_READABLE);
}

int stat_server_new(struct sheaf_loop *loop, struct stat_server **server)
{
    struct stat_server *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->loop = loop;
    made->user = geteuid();
    made->is_user_ambiguous = user_is_ambiguous(made->user);
    list_init(&made->sources);
    made->resume.fire = resume;
    made->listener = (struct watched){{.ready = on_listener}, made, -1};
    for (size_t i = 0; i < STAT_READERS_MAX; i++)
        made->readers[i] = (struct watched){{.ready = on_request}, made, -1};
    const int result = open_listener(&made->listener);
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
    *source = (struct stat_source){.stack = stack, .number = ++server->last_number};
    list_append(&server->sources, &source->node);
}

void stat_server_remove(struct stat_server *server, struct stat_source *source)
{
    add_counts(&server->removed, source->stack);
    list_remove(&source->node);
}
