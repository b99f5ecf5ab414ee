/*
 * Time-outs come from a timerfd.
 *
 * A time-out given to epoll itself is late by the thread's timer slack, and programs the hardware
 * timer twice for each sleep, which is slow in a virtual machine. The timerfd has no slack, and it
 * stays armed across sleeps: deadlines mostly move away, so it is set only when one comes closer.
 */
#include "os/poller.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/util.h"
#include "os/clock.h"
#include "os/internal_fd.h"
#include "os/repeatable.h"

#define BATCH 64

struct poller {
    struct poller *runner; /* itself, unless it is a subpoller */
    struct list watches;   /* of a subpoller */
    int fd;
    int timer_fd;
    uint64_t timer_due; /* when it expires, or expired unnoticed; else NEVER */
    /* The batch being dispatched. A watch that is removed is cleared in it. */
    int batch_count;
    struct epoll_event batch[BATCH];
};

int poller_new(struct poller **poller)
{
    struct poller *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct poller){.runner = made, .timer_fd = -1, .timer_due = NEVER};
    /* Each expiry is an edge of its own, so the timerfd need never be read. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = &made->timer_due};
    made->fd = internal_fd(epoll_create1(EPOLL_CLOEXEC));
    if (made->fd >= 0)
        made->timer_fd = internal_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    if (made->timer_fd < 0 || epoll_ctl(made->fd, EPOLL_CTL_ADD, made->timer_fd, &event) < 0) {
        const int result = -errno;
        poller_free(made);
        return result;
    }
    *poller = made;
    return 0;
}

struct poller *poller_new_sub(struct poller *runner)
{
    struct poller *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (struct poller){.runner = runner, .fd = -1, .timer_fd = -1};
    list_init(&made->watches);
    return made;
}

void poller_free(struct poller *poller)
{
    if (!poller)
        return;
    if (poller->fd >= 0)
        close(poller->fd);
    if (poller->timer_fd >= 0)
        close(poller->timer_fd);
    free(poller);
}

int poller_fd(const struct poller *poller)
{
    return poller->runner->fd;
}

static uint32_t to_epoll(unsigned events)
{
    return (events & POLLER_READABLE ? (uint32_t)EPOLLIN : 0) |
           (events & POLLER_WRITABLE ? (uint32_t)EPOLLOUT : 0) |
           (events & POLLER_HALF_CLOSED ? (uint32_t)EPOLLRDHUP : 0) |
           (events & POLLER_URGENT ? (uint32_t)EPOLLPRI : 0) |
           (events & POLLER_EDGE ? (uint32_t)EPOLLET : 0);
}

static unsigned from_epoll(uint32_t events)
{
    return (events & EPOLLIN ? POLLER_READABLE : 0U) | (events & EPOLLOUT ? POLLER_WRITABLE : 0U) |
           (events & EPOLLRDHUP ? POLLER_HALF_CLOSED : 0U) |
           (events & EPOLLPRI ? POLLER_URGENT : 0U) |
           (events & (EPOLLERR | EPOLLHUP) ? POLLER_FAILED : 0U);
}

void poller_remove(struct poller *poller, struct poller_watch *watch)
{
    if (!watch->events)
        return;
    struct poller *runner = poller->runner;
    for (int i = 0; i < runner->batch_count; i++) {
        if (runner->batch[i].data.ptr == watch)
            runner->batch[i].data.ptr = NULL;
    }
    list_remove(&watch->node);
    watch->events = 0;
    (void)epoll_ctl(runner->fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

int poller_set(struct poller *poller, struct poller_watch *watch, int fd, unsigned events)
{
    if (!events || fd != watch->fd)
        poller_remove(poller, watch);
    if (events == watch->events)
        return 0;
    struct epoll_event event = {.events = to_epoll(events), .data.ptr = watch};
    if (epoll_ctl(poller->runner->fd, watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event))
        return -errno;
    if (!watch->events && poller->runner != poller)
        list_append(&poller->watches, &watch->node);
    watch->fd = fd;
    watch->events = events;
    return 0;
}

static struct poller_watch *watch_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct poller_watch, node);
}

/* Adding reports what is ready already, so no edge is lost. */
int poller_move(struct poller *subpoller, struct poller *runner)
{
    const struct list *watches = &subpoller->watches;
    struct list_node *end = list_first(watches);
    for (; end; end = list_next(watches, end)) {
        struct poller_watch *watch = watch_of(end);
        struct epoll_event event = {.events = to_epoll(watch->events), .data.ptr = watch};
        if (epoll_ctl(runner->fd, EPOLL_CTL_ADD, watch->fd, &event) < 0)
            break;
    }
    const int result = end ? -errno : 0;
    const struct poller *loser = end ? runner : subpoller->runner;
    for (struct list_node *node = list_first(watches); node != end; node = list_next(watches, node))
        (void)epoll_ctl(loser->fd, EPOLL_CTL_DEL, watch_of(node)->fd, NULL);
    if (!result)
        subpoller->runner = runner;
    return result;
}

/* Fills the batch, leaving the timerfd out. */
static int gather(struct poller *poller, bool may_sleep)
{
    int count = repeatable_epoll_wait(poller->fd, poller->batch, BATCH, may_sleep ? -1 : 0);
    if (count < 0)
        return -errno;
    for (int i = 0; i < count; i++) {
        if (poller->batch[i].data.ptr == &poller->timer_due) {
            poller->timer_due = NEVER;
            poller->batch[i] = poller->batch[--count];
        }
    }
    poller->batch_count = count;
    return count;
}

void poller_wake_by(struct poller *poller, uint64_t deadline)
{
    if (deadline >= poller->timer_due)
        return;
    const struct itimerspec setting = {.it_value = timespec_of(MAX(deadline, 1))}; /* 0 disarms */
    (void)repeatable_set_timer(poller->timer_fd, &setting);
    poller->timer_due = deadline;
}

int poller_collect(struct poller *poller, uint64_t deadline)
{
    int result;
    do {
        if (deadline)
            poller_wake_by(poller, deadline);
        result = gather(poller, deadline != 0);
    } while (!result && deadline && sheaf_now() < deadline);
    return result;
}

int poller_dispatch(struct poller *poller)
{
    int ran = 0;
    for (int i = 0; i < poller->batch_count; i++) {
        struct poller_watch *watch = poller->batch[i].data.ptr;
        if (!watch)
            continue;
        /* An earlier handler may have changed what this one asks for. */
        const unsigned events =
            from_epoll(poller->batch[i].events) & (watch->events | POLLER_FAILED);
        if (events) {
            if (watch->ready)
                watch->ready(watch, events);
            ran++;
        }
    }
    poller->batch_count = 0;
    return ran;
}

int poller_wait(struct poller *poller, uint64_t timeout)
{
    const uint64_t now = timeout ? sheaf_now() : 0;
    const int count = poller_collect(poller, now + MIN(timeout, NEVER - now));
    return count > 0 ? poller_dispatch(poller) : count;
}
