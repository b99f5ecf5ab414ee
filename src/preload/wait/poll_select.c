#include "preload/wait/poll_select.h"

#include <stdlib.h>

#include "base/util.h"
#include "preload/fd/table.h"
#include "preload/libc.h"
#include "preload/thread/entry.h"
#include "preload/thread/timeout.h"
#include "preload/wait/select_sets.h"

#define STACK_FDS 32 /* up to this many need no allocation */
#define ALWAYS_REPORTED (POLLERR | POLLHUP)

/*
 * The wait has a waiter for each of `fds`, and a copy of those that are the kernel's, in order.
 * Their waiters have no events, and wait for descriptors to move if they wait at all.
 */
struct poll_call {
    struct wait wait;
    struct pollfd *fds;
};

static struct file *file_of(const struct waiter *waiter)
{
    return waiter->events && waiter->queue ? CONTAINER_OF(waiter->queue, struct file, wait_queue)
                                           : NULL;
}

static unsigned events_of(int fd, const struct waiter *waiter)
{
    struct file *file = file_of(waiter);
    if (!file)
        return ALWAYS_REPORTED; /* it is inherited, and could not be claimed */
    return descriptor_file(fd) == file ? file_poll(file, waiter->events) : POLLNVAL;
}

static bool has_moved(int fd, const struct waiter *waiter)
{
    const struct file *file = file_of(waiter);
    return file ? file->is_returned : waiter->queue && !descriptor_may_move(fd);
}

/* The kernel's descriptors get the events that it reported last. */
static int collect(struct wait *wait)
{
    struct pollfd *fds = CONTAINER_OF(wait, struct poll_call, wait)->fds;
    const struct pollfd *kernel = wait->sleep.kernel;
    int ready = 0;
    for (size_t i = 0; i < wait->waiter_count; i++) {
        if (has_moved(fds[i].fd, &wait->waiters[i]))
            return -ERESTART;
        if (wait->waiters[i].events)
            fds[i].revents = (short)events_of(fds[i].fd, &wait->waiters[i]);
        else
            fds[i].revents = (short)(fds[i].fd < 0 ? 0 : (kernel++)->revents);
        ready += fds[i].revents != 0;
    }
    return ready;
}

/* Until it is connected it has no events, but the kernel's socket would report a hang-up. */
static struct pollfd for_kernel(const struct pollfd *fd)
{
    const bool is_connecting = descriptor_movability(fd->fd) == MOVABLE_CONNECTING;
    return (struct pollfd){is_connecting ? -1 : fd->fd, fd->events, 0};
}

static int hold_files_and_wait(struct poll_call *call, uint64_t *timeout)
{
    struct wait *wait = &call->wait;
    for (size_t i = 0; i < wait->waiter_count; i++) {
        const struct pollfd *fd = &call->fds[i];
        if (descriptor_kind(fd->fd) == DESCRIPTOR_INHERITED)
            descriptors_share();
        const bool is_ours = descriptor_is_ours(fd->fd);
        struct file *file = descriptor_file(fd->fd);
        wait->waiters[i].queue = file ? &file->wait_queue : NULL;
        wait->waiters[i].events = is_ours ? (unsigned short)fd->events | ALWAYS_REPORTED : 0U;
        if (file)
            file_hold(file);
        else if (!is_ours && fd->fd >= 0)
            wait->sleep.kernel[wait->sleep.kernel_count++] = for_kernel(fd);
        if (!is_ours && descriptor_may_move(fd->fd))
            wait->waiters[i].queue = &descriptor_moves;
    }
    const int result = wait_for_events(wait, timeout, collect);
    for (size_t i = 0; i < wait->waiter_count; i++)
        file_release(file_of(&wait->waiters[i]));
    return result;
}

static int poll_inside(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask,
                       enum wait_kind kind)
{
    struct waiter waiters[STACK_FDS];
    struct pollfd kernel[STACK_FDS + SLEEP_SPARE_FDS];
    struct poll_call call = {{waiters, count, mask, .sleep.kernel = kernel, .kind = kind}, fds};
    if (count <= STACK_FDS)
        return hold_files_and_wait(&call, timeout);
    if (count > DESCRIPTORS_MAX)
        return -EINVAL;
    call.wait.waiters = malloc(count * sizeof *waiters);
    call.wait.sleep.kernel = malloc((count + SLEEP_SPARE_FDS) * sizeof *kernel);
    const int result =
        call.wait.waiters && call.wait.sleep.kernel ? hold_files_and_wait(&call, timeout) : -ENOMEM;
    free(call.wait.waiters);
    free(call.wait.sleep.kernel);
    return result;
}

/* Returns a count or -errno, and leaves the remaining time in `timeout`. */
static int poll_mixed(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask)
{
    return RUN_INSIDE_RESTARTING(poll_inside(fds, count, timeout, mask, WAIT_INTERRUPTIBLE));
}

int poll_one(int fd, short events, uint64_t *timeout)
{
    struct pollfd polled = {fd, events, 0};
    const enum wait_kind kind = *timeout == NEVER ? WAIT_RESTARTABLE : WAIT_INTERRUPTIBLE;
    const int result = RUN_INSIDE_RESTARTING(poll_inside(&polled, 1, timeout, NULL, kind));
    return result ? MIN(result, 0) : -EAGAIN;
}

/* The order matters: a descriptor that moves is Sheaf's before it stops being movable. */
static bool needs_sheaf(int fd)
{
    return (descriptor_may_move(fd) && !preload_is_inside()) || descriptor_is_ours(fd);
}

static bool any_needs_sheaf(const struct pollfd *fds, nfds_t count)
{
    for (nfds_t i = 0; i < count; i++) {
        if (needs_sheaf(fds[i].fd))
            return true;
    }
    return false;
}

/* glibc declares that these only write to `fds`, so GCC takes it for uninitialised. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

EXPORT int poll(struct pollfd *fds, nfds_t count, int milliseconds)
{
    if (!any_needs_sheaf(fds, count))
        return REAL(poll)(fds, count, milliseconds);
    uint64_t timeout = timeout_from_milliseconds(milliseconds);
    return (int)libc_result(poll_mixed(fds, count, &timeout, NULL));
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *time,
                 const sigset_t *mask)
{
    uint64_t timeout = 0;
    if (!any_needs_sheaf(fds, count) || !timeout_from_timespec(time, &timeout))
        return REAL(ppoll)(fds, count, time, mask);
    return (int)libc_result(poll_mixed(fds, count, &timeout, mask));
}

EXPORT int select(int end, fd_set *read, fd_set *write, fd_set *except, struct timeval *time)
{
    struct select_sets sets = select_sets_of(end, read, write, except, descriptors_end());
    return select_sets_have(&sets, needs_sheaf) ? select_by_poll(&sets, time, poll_mixed)
                                                : REAL(select)(end, read, write, except, time);
}

EXPORT int pselect(int end, fd_set *read, fd_set *write, fd_set *except,
                   const struct timespec *time, const sigset_t *mask)
{
    struct select_sets sets = select_sets_of(end, read, write, except, descriptors_end());
    return select_sets_have(&sets, needs_sheaf)
               ? pselect_by_poll(&sets, time, mask, poll_mixed)
               : REAL(pselect)(end, read, write, except, time, mask);
}
