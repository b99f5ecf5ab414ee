/*
 * A thread may be asleep in the kernel's epoll_wait() when its set gains Sheaf's half. An eventfd
 * that is always readable then joins the kernel's half for a while, to bring that thread back.
 */
#include "preload/wait/epoll.h"

#include <limits.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/util.h"
#include "os/internal_fd.h"
#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/thread/timeout.h"
#include "preload/wait/wait.h"

/* A thread that was cancelled or jumped out of a handler stays counted, so waking has a limit. */
#define WAKE_TIMEOUT SECOND

/* The set that a kernel descriptor was last added to. It may be stale: the kernel decides. */
struct membership {
    int set_fd_plus_one;
    uint32_t events;
    epoll_data_t data;
};

static struct membership memberships[DESCRIPTORS_MAX];

/* Counts the threads that may be asleep in the kernel, by their set's descriptor, modulo 64. */
static atomic_uint kernel_sleepers[64];

static atomic_uint *sleepers_of(int fd)
{
    return &kernel_sleepers[(unsigned)fd % ARRAY_LENGTH(kernel_sleepers)];
}

static void start_waking(struct epoll_set *set, int fd)
{
    struct epoll_event event = {EPOLLIN, {.ptr = kernel_sleepers}};
    atomic_thread_fence(memory_order_seq_cst);
    if (!*sleepers_of(fd))
        return;
    set->wake_fd = internal_fd(eventfd(1, EFD_CLOEXEC));
    set->kernel_sleepers = sleepers_of(fd);
    set->wake_deadline = drive_now() + WAKE_TIMEOUT;
    REAL(epoll_ctl)(fd, EPOLL_CTL_ADD, set->wake_fd, &event);
}

static void stop_waking_if_done(struct epoll_set *set)
{
    if (set->wake_fd < 0 || (*set->kernel_sleepers && drive_now() < set->wake_deadline))
        return;
    REAL(epoll_ctl)(set->file.kernel_fd, EPOLL_CTL_DEL, set->wake_fd, NULL);
    close(set->wake_fd);
    set->wake_fd = -1;
}

/* Returns how many events are left. */
static int drop_wake_event(struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr == kernel_sleepers) {
            events[i] = events[count - 1];
            return count - 1;
        }
    }
    return count;
}

static struct epoll_set *set_at(int fd)
{
    return CONTAINER_OF(descriptor_file(fd), struct epoll_set, file);
}

/* Gives the kernel's set `fd` its second half, unless it has one. */
static int take_over(int fd)
{
    if (descriptor_kind(fd) == DESCRIPTOR_EPOLL)
        return 0;
    struct epoll_set *set = epoll_set_new();
    if (!set)
        return -ENOMEM;
    int result = file_watch_kernel(&set->file, fd);
    if (result == 0)
        result = descriptor_attach(fd, DESCRIPTOR_EPOLL, &set->file, epoll_adopt);
    if (result == 0)
        start_waking(set, fd);
    file_release(&set->file);
    return result;
}

void epoll_adopt(int fd)
{
    const struct membership membership = memberships[fd];
    const int set_fd = membership.set_fd_plus_one - 1;
    if (set_fd < 0)
        return;
    memberships[fd].set_fd_plus_one = 0;
    if (REAL(epoll_ctl)(set_fd, EPOLL_CTL_DEL, fd, NULL) < 0)
        return;
    int result = descriptor_kind(set_fd) == DESCRIPTOR_INHERITED
                     ? descriptor_refuse_inherited(set_fd)
                     : take_over(set_fd);
    if (result == 0)
        result = epoll_set_control(set_at(set_fd), EPOLL_CTL_ADD, fd, descriptor_file(fd),
                                   &(struct epoll_event){membership.events, membership.data});
    if (result < 0)
        log_error(result,
                  "descriptor %d could not be kept in its epoll set: %s; check the limits in "
                  "'ulimit -a'",
                  fd, strerror(-result));
}

static int control_inside(int set_fd, int operation, int fd, struct epoll_event *event)
{
    if (descriptor_kind(set_fd) == DESCRIPTOR_INHERITED ||
        descriptor_kind(fd) == DESCRIPTOR_INHERITED) {
        /* A child that only cleans up needs no message. */
        return operation == EPOLL_CTL_DEL ? 0 : descriptor_refuse_inherited(fd);
    }
    if (!descriptor_file(fd))
        return -EBADF;
    if (descriptor_kind(set_fd) != DESCRIPTOR_EPOLL) {
        /* Only an epoll set answers with ENOENT. */
        if (REAL(epoll_ctl)(set_fd, EPOLL_CTL_DEL, fd, NULL) < 0 && errno != ENOENT)
            return -errno;
        const int result = take_over(set_fd);
        if (result < 0)
            return result;
    }
    return epoll_set_control(set_at(set_fd), operation, fd, descriptor_file(fd), event);
}

__attribute__((noinline)) static int control(int set_fd, int operation, int fd,
                                             struct epoll_event *event)
{
    return (int)libc_result(
        preload_is_inside() ? -EDEADLK : RUN_INSIDE(control_inside(set_fd, operation, fd, event)));
}

EXPORT int epoll_ctl(int set_fd, int operation, int fd, struct epoll_event *event)
{
    if (descriptor_is_ours(fd))
        return control(set_fd, operation, fd, event);
    const int result = REAL(epoll_ctl)(set_fd, operation, fd, event);
    if (result == 0 && operation != EPOLL_CTL_DEL && (unsigned)fd < DESCRIPTORS_MAX)
        memberships[fd] = (struct membership){set_fd + 1, event->events, event->data};
    return result;
}

static int collect_kernel(struct epoll_set *set, struct epoll_event *events, int room)
{
    if (!set->file.kernel_may_be_ready || !room)
        return 0;
    stop_waking_if_done(set);
    int count = REAL(epoll_wait)(set->file.kernel_fd, events, room, 0);
    set->file.kernel_may_be_ready = count != 0;
    /* Our own eventfd must not take the only slot. */
    if (count == 1 && !drop_wake_event(events, count))
        count = REAL(epoll_wait)(set->file.kernel_fd, events, room, 0);
    return count > 0 ? drop_wake_event(events, count) : 0;
}

struct epoll_call {
    int fd;
    struct epoll_event *events;
    int room;
    uint64_t timeout;
    const sigset_t *mask;
};

struct set_wait {
    struct wait wait;
    struct epoll_set *set;
    const struct epoll_call *call;
};

static int collect(struct wait *wait)
{
    const struct set_wait *waiting = CONTAINER_OF(wait, struct set_wait, wait);
    struct epoll_set *set = waiting->set;
    struct epoll_event *events = waiting->call->events;
    const int room = waiting->call->room;
    const bool kernel_first = set->kernel_first;
    int count = kernel_first ? collect_kernel(set, events, room) : 0;
    count += epoll_set_collect(set, events + count, room - count);
    if (!kernel_first)
        count += collect_kernel(set, events + count, room - count);
    set->kernel_first ^= count > 0;
    return count;
}

static int wait_inside(const struct epoll_call *call)
{
    const enum descriptor_kind kind = descriptor_kind(call->fd);
    if (kind == DESCRIPTOR_INHERITED)
        return descriptor_refuse_inherited(call->fd);
    if (kind != DESCRIPTOR_EPOLL)
        return kind == DESCRIPTOR_SOCKET ? -EINVAL : -EBADF;
    if (call->room <= 0 || (size_t)call->room > INT_MAX / sizeof *call->events)
        return -EINVAL;
    if (!call->events)
        return -EFAULT;
    struct epoll_set *set = set_at(call->fd);
    uint64_t timeout = call->timeout;
    struct waiter waiter = {.queue = &set->file.wait_queue};
    /* Unlike ppoll(), an epoll_pwait() that does not wait ignores its mask. */
    struct set_wait waiting = {{&waiter, 1, .mask = timeout ? call->mask : NULL}, set, call};
    file_hold(&set->file);
    const int result = wait_for_events(&waiting.wait, &timeout, collect);
    file_release(&set->file);
    return result;
}

__attribute__((noinline)) static int wait_mixed(const struct epoll_call *call)
{
    return (int)libc_result(RUN_INSIDE_RESTARTING(wait_inside(call)));
}

/* Returns false if the set is ours. Else end_kernel_wait() must follow the kernel's wait. */
static bool begin_kernel_wait(const struct epoll_call *call)
{
    if (descriptor_is_ours(call->fd))
        return false;
    if (!call->timeout)
        return true;
    ++*sleepers_of(call->fd);
    if (!descriptor_is_ours(call->fd))
        return true;
    --*sleepers_of(call->fd);
    return false;
}

/* A thread that was woken to move to Sheaf's half starts its time-out anew. */
static int end_kernel_wait(const struct epoll_call *call, int count)
{
    if (call->timeout)
        --*sleepers_of(call->fd);
    if (count <= 0 || !descriptor_is_ours(call->fd))
        return count;
    count = drop_wake_event(call->events, count);
    return count ? count : wait_mixed(call);
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int milliseconds)
{
    const struct epoll_call call = {fd, events, room, timeout_from_milliseconds(milliseconds),
                                    NULL};
    if (!begin_kernel_wait(&call))
        return wait_mixed(&call);
    return end_kernel_wait(&call, REAL(epoll_wait)(fd, events, room, milliseconds));
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int milliseconds,
                       const sigset_t *mask)
{
    const struct epoll_call call = {fd, events, room, timeout_from_milliseconds(milliseconds),
                                    mask};
    if (!begin_kernel_wait(&call))
        return wait_mixed(&call);
    return end_kernel_wait(&call, REAL(epoll_pwait)(fd, events, room, milliseconds, mask));
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room, const struct timespec *time,
                        const sigset_t *mask)
{
    struct epoll_call call = {fd, events, room, 0, mask};
    if (!timeout_from_timespec(time, &call.timeout))
        return (int)libc_result(-EINVAL);
    if (!begin_kernel_wait(&call))
        return wait_mixed(&call);
    return end_kernel_wait(&call, REAL(epoll_pwait2)(fd, events, room, time, mask));
}
