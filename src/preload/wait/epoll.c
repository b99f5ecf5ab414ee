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
#include "preload/launch/settings.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"
#include "preload/thread/timeout.h"
#include "preload/wait/wait.h"

/* A thread that was cancelled or jumped out of a handler stays counted, so waking has a limit. */
#define WAKE_TIMEOUT SECOND

/* Counts the threads that may be asleep in the kernel, by their set's descriptor. */
static atomic_ushort kernel_sleepers[DESCRIPTORS_MAX];

static bool has_kernel_sleepers(const struct epoll_set *set)
{
    atomic_thread_fence(memory_order_seq_cst);
    for (int fd = -1; (fd = descriptor_find(&set->file, fd + 1)) >= 0;) {
        if (kernel_sleepers[fd])
            return true;
    }
    return false;
}

static void start_waking(struct epoll_set *set)
{
    struct epoll_event event = {EPOLLIN, {.ptr = kernel_sleepers}};
    if (!has_kernel_sleepers(set))
        return;
    set->wake_fd = internal_fd(eventfd(1, EFD_CLOEXEC));
    set->wake_deadline = drive_now() + WAKE_TIMEOUT;
    REAL(epoll_ctl)(set->file.kernel_fd, EPOLL_CTL_ADD, set->wake_fd, &event);
}

static void stop_waking(struct epoll_set *set)
{
    if (set->wake_fd < 0)
        return;
    REAL(epoll_ctl)(descriptor_find(&set->file, 0), EPOLL_CTL_DEL, set->wake_fd, NULL);
    close(set->wake_fd);
    set->wake_fd = -1;
}

static void stop_waking_if_done(struct epoll_set *set)
{
    if (set->wake_fd >= 0 && (drive_now() >= set->wake_deadline || !has_kernel_sleepers(set)))
        stop_waking(set);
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
        start_waking(set);
    file_release(&set->file);
    return result;
}

static void adopt_registration(int fd, const struct registration *registration)
{
    const int set_fd = registration->set_fd;
    int result = take_over(set_fd);
    if (result == 0)
        result = epoll_set_adopt(set_at(set_fd), fd, registration);
    if (result < 0)
        log_error(result,
                  "descriptor %d could not be kept in its epoll set: %s; check the limits in "
                  "'ulimit -a'",
                  fd, strerror(-result));
}

void epoll_adopt(int fd)
{
    registrations_withdraw(fd, adopt_registration);
}

void epoll_sets_to_kernel(void)
{
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (descriptor_kind(fd) == DESCRIPTOR_EPOLL) {
            stop_waking(set_at(fd));
            epoll_set_return_items(set_at(fd));
            descriptors_return(descriptor_file(fd), -1, DESCRIPTOR_KERNEL);
        }
    }
}

static int note_new_set(int fd)
{
    if (fd >= 0 && !preload_is_inside() && settings_get()->spec_count) {
        registrations_clear(fd);
        descriptor_set_movability(fd, MOVABLE_SET);
    }
    return fd;
}

EXPORT int epoll_create(int size)
{
    return note_new_set(REAL(epoll_create)(size));
}

EXPORT int epoll_create1(int flags)
{
    return note_new_set(REAL(epoll_create1)(flags));
}

static int control_inside(int set_fd, int operation, int fd, struct epoll_event *event)
{
    if (descriptor_is_ours(fd) && (descriptor_kind(set_fd) == DESCRIPTOR_INHERITED ||
                                   descriptor_kind(fd) == DESCRIPTOR_INHERITED)) {
        /* A child that only cleans up does not need the links. */
        const int error = operation == EPOLL_CTL_DEL ? 0 : descriptors_share();
        if (error || operation == EPOLL_CTL_DEL)
            return error;
    }
    if (!descriptor_is_ours(fd))
        return registrations_control(set_fd, operation, fd, event);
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

/* The loop makes this call too, to watch the kernel's side of a file. */
EXPORT int epoll_ctl(int set_fd, int operation, int fd, struct epoll_event *event)
{
    if (preload_is_inside())
        return REAL(epoll_ctl)(set_fd, operation, fd, event);
    if (descriptor_movability(fd) != IMMOVABLE || descriptor_is_ours(fd))
        return (int)libc_result(RUN_INSIDE(control_inside(set_fd, operation, fd, event)));
    return (int)libc_result(registrations_control(set_fd, operation, fd, event));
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

/* The kernel gets the call that the program made, which may be the only one that seccomp allows. */
enum epoll_variant {
    BY_WAIT,
    BY_PWAIT,
    BY_PWAIT2
};

struct epoll_call {
    int fd;
    struct epoll_event *events;
    int room;
    uint64_t timeout; /* what is left of it */
    const sigset_t *mask;
    enum epoll_variant variant;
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
    if (set->file.is_returned)
        return -ERESTART;
    const bool kernel_first = set->kernel_first;
    int count = kernel_first ? collect_kernel(set, events, room) : 0;
    count += epoll_set_collect(set, events + count, room - count);
    if (!kernel_first)
        count += collect_kernel(set, events + count, room - count);
    set->kernel_first ^= count > 0;
    return count;
}

/* Returns -EREMOTE if the set is the kernel's. */
static int wait_inside(struct epoll_call *call)
{
    const enum descriptor_kind kind = descriptor_kind(call->fd);
    const int error = kind == DESCRIPTOR_INHERITED ? descriptors_share() : 0;
    if (error)
        return error;
    if (kind != DESCRIPTOR_EPOLL)
        return kind == DESCRIPTOR_SOCKET ? -EINVAL : -EREMOTE;
    if (call->room <= 0 || (size_t)call->room > INT_MAX / sizeof *call->events)
        return -EINVAL;
    if (!call->events)
        return -EFAULT;
    struct epoll_set *set = set_at(call->fd);
    struct waiter waiter = {.queue = &set->file.wait_queue};
    /* Unlike ppoll(), an epoll_pwait() that does not wait ignores its mask. */
    struct set_wait waiting = {{&waiter, 1, .mask = call->timeout ? call->mask : NULL}, set, call};
    file_hold(&set->file);
    const int result = wait_for_events(&waiting.wait, &call->timeout, collect);
    file_release(&set->file);
    return result;
}

static int call_kernel(const struct epoll_call *call)
{
    const bool is_endless = call->timeout == NEVER;
    if (call->variant == BY_PWAIT2) {
        const struct timespec time = timespec_of(call->timeout);
        return REAL(epoll_pwait2)(call->fd, call->events, call->room, is_endless ? NULL : &time,
                                  call->mask);
    }
    const int milliseconds =
        is_endless ? -1 : (int)((call->timeout + MILLISECOND - 1) / MILLISECOND);
    return call->variant == BY_PWAIT
               ? REAL(epoll_pwait)(call->fd, call->events, call->room, milliseconds, call->mask)
               : REAL(epoll_wait)(call->fd, call->events, call->room, milliseconds);
}

/* Returns -EREMOTE if the set has become ours. */
static int wait_in_kernel(struct epoll_call *call)
{
    const bool sleeps = call->timeout && (unsigned)call->fd < DESCRIPTORS_MAX;
    const uint64_t start = sleeps && call->timeout != NEVER ? sheaf_now() : 0;
    if (sleeps)
        kernel_sleepers[call->fd]++;
    int count = descriptor_is_ours(call->fd) ? -EREMOTE : or_errno(call_kernel(call));
    if (sleeps)
        kernel_sleepers[call->fd]--;
    if (count <= 0 || (count = drop_wake_event(call->events, count)))
        return count;
    if (start)
        call->timeout = timeout_left(sheaf_now(), timeout_to_deadline(start, call->timeout));
    return call->timeout || descriptor_is_ours(call->fd) ? -EREMOTE : 0;
}

static int wait_for_set(struct epoll_call *call)
{
    int result = -EREMOTE;
    while (result == -EREMOTE)
        result = descriptor_is_ours(call->fd) ? RUN_INSIDE_RESTARTING(wait_inside(call))
                                              : wait_in_kernel(call);
    return (int)libc_result(result);
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int milliseconds)
{
    return wait_for_set(&(struct epoll_call){
        fd, events, room, timeout_from_milliseconds(milliseconds), NULL, BY_WAIT});
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int milliseconds,
                       const sigset_t *mask)
{
    return wait_for_set(&(struct epoll_call){
        fd, events, room, timeout_from_milliseconds(milliseconds), mask, BY_PWAIT});
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room, const struct timespec *time,
                        const sigset_t *mask)
{
    struct epoll_call call = {fd, events, room, 0, mask, BY_PWAIT2};
    if (!timeout_from_timespec(time, &call.timeout))
        return (int)libc_result(-EINVAL);
    return wait_for_set(&call);
}
