/* The ways in which programs wait for their sockets. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>

#include "traffic.h"

#define THREADS_MAX (2 * END_COUNT)

static int set;
static int finished; /* an eventfd in the set, which ends its waits */

static void run_threads(int count, void *(*reader)(void *), void *(*writer)(void *))
{
    pthread_t threads[THREADS_MAX];
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, i < END_COUNT ? reader : writer, &ends[i % END_COUNT]);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static unsigned interest(const struct end *end)
{
    return (end_has_read_all(end) ? 0U : POLLIN) | (end_may_write(end) ? POLLOUT : 0U);
}

static void serve(struct end *end, unsigned events)
{
    if ((events & POLLIN) && !end_has_read_all(end))
        end_read(end);
    if (end_may_write(end))
        end_write(end);
    if (all_are_done())
        eventfd_write(finished, 1);
}

static bool has_returned(int result)
{
    if (result < 0 && errno != EINTR)
        fail("waiting");
    return result > 0;
}

/* ---- A thread for each direction. It blocks, or another thread tells it of each edge. ---- */

static unsigned edges_of(struct end *end, unsigned added)
{
    pthread_mutex_lock(&end->lock);
    const unsigned edges = end->edges += added;
    pthread_cond_broadcast(&end->changed);
    pthread_mutex_unlock(&end->lock);
    return edges;
}

static void wait_for_edge(struct end *end, unsigned seen)
{
    pthread_mutex_lock(&end->lock);
    while (end->edges == seen && (fcntl(end->fd, F_GETFL) & O_NONBLOCK))
        pthread_cond_wait(&end->changed, &end->lock);
    pthread_mutex_unlock(&end->lock);
}

static void *read_all(void *argument)
{
    struct end *end = argument;
    while (!end_has_read_all(end)) {
        const unsigned seen = edges_of(end, 0);
        const bool has_more = end_read(end);
        edges_of(end, 0);
        if (!has_more && !end_has_read_all(end))
            wait_for_edge(end, seen);
    }
    return NULL;
}

static void *write_all(void *argument)
{
    struct end *end = argument;
    while (!end_has_written_all(end)) {
        pthread_mutex_lock(&end->lock);
        while (!end_may_write(end))
            pthread_cond_wait(&end->changed, &end->lock);
        const unsigned seen = end->edges;
        pthread_mutex_unlock(&end->lock);
        if (!end_write(end))
            wait_for_edge(end, seen);
    }
    return NULL;
}

static void *report_edges(void *unused)
{
    for (struct epoll_event event = {0};;) {
        if (!has_returned(epoll_wait(set, &event, 1, -1)))
            continue;
        if (!event.data.ptr)
            return unused;
        edges_of(event.data.ptr, 1);
    }
}

/* ---- Event loops ---- */

static void control(int operation, struct end *end, unsigned events)
{
    if (epoll_ctl(set, operation, end->fd, &(struct epoll_event){events, {.ptr = end}}) < 0)
        fail("epoll_ctl");
}

static void *serve_one_shots(void *unused)
{
    for (struct epoll_event event = {0};;) {
        if (!has_returned(epoll_wait(set, &event, 1, -1)))
            continue;
        struct end *end = event.data.ptr;
        if (!end)
            return unused;
        serve(end, event.events);
        if (interest(end))
            control(EPOLL_CTL_MOD, end, interest(end) | EPOLLONESHOT);
    }
}

static void loop_on_epoll(bool is_edge_triggered)
{
    while (!all_are_done()) {
        struct epoll_event events[2];
        const int count = epoll_wait(set, events, 2, -1);
        for (int i = 0; has_returned(count) && i < count && events[i].data.ptr; i++) {
            struct end *end = events[i].data.ptr;
            while (is_edge_triggered && !end_has_read_all(end) && end_read(end))
                continue;
            while (is_edge_triggered && end_may_write(end) && end_write(end))
                continue;
            if (is_edge_triggered)
                continue;
            serve(end, events[i].events);
            control(EPOLL_CTL_DEL, end, 0);
            if (interest(end))
                control(EPOLL_CTL_ADD, end, interest(end));
        }
    }
}

static void loop_on_poll(void)
{
    while (!all_are_done()) {
        struct pollfd fds[END_COUNT];
        for (int i = 0; i < END_COUNT; i++)
            fds[i] =
                (struct pollfd){interest(&ends[i]) ? ends[i].fd : -1, (short)interest(&ends[i]), 0};
        const bool has_events = has_returned(poll(fds, END_COUNT, -1));
        for (int i = 0; has_events && i < END_COUNT; i++) {
            if (fds[i].revents)
                serve(&ends[i], (unsigned)fds[i].revents);
        }
    }
}

static void *loop_on_select(void *argument)
{
    struct end *end = argument;
    while (interest(end)) {
        fd_set sets[2];
        for (int i = 0; i < 2; i++) {
            FD_ZERO(&sets[i]);
            if (interest(end) & (i ? POLLOUT : POLLIN))
                FD_SET(end->fd, &sets[i]);
        }
        if (has_returned(select(end->fd + 1, &sets[0], &sets[1], NULL, NULL)))
            serve(end, FD_ISSET(end->fd, &sets[0]) ? POLLIN : 0);
    }
    return NULL;
}

void drive(const char *name)
{
    const bool has_edges = strncmp(name, "edge", 4) == 0;
    const bool has_one_shots = strcmp(name, "one-shot") == 0;
    set = epoll_create1(0);
    finished = eventfd(0, 0);
    epoll_ctl(set, EPOLL_CTL_ADD, finished, &(struct epoll_event){.events = EPOLLIN});
    for (int i = 0; i < END_COUNT; i++) {
        pthread_mutex_init(&ends[i].lock, NULL);
        pthread_cond_init(&ends[i].changed, NULL);
        if (strcmp(name, "blocking") != 0)
            fcntl(ends[i].fd, F_SETFL, O_NONBLOCK);
        if (has_edges || has_one_shots || strcmp(name, "level") == 0)
            control(EPOLL_CTL_ADD, &ends[i],
                    EPOLLIN | EPOLLOUT |
                        (has_edges       ? EPOLLET
                         : has_one_shots ? EPOLLONESHOT
                                         : 0));
    }
    pthread_t reporter;
    if (strcmp(name, "blocking") == 0) {
        run_threads(THREADS_MAX, read_all, write_all);
    } else if (strcmp(name, "edge-workers") == 0) {
        pthread_create(&reporter, NULL, report_edges, NULL);
        run_threads(THREADS_MAX, read_all, write_all);
        eventfd_write(finished, 1);
        pthread_join(reporter, NULL);
    } else if (has_one_shots) {
        run_threads(END_COUNT, serve_one_shots, NULL);
    } else if (strcmp(name, "select") == 0) {
        run_threads(END_COUNT, loop_on_select, NULL);
    } else if (strcmp(name, "poll") == 0) {
        loop_on_poll();
    } else {
        loop_on_epoll(has_edges);
    }
}
