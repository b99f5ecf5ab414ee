/*
 * epoll over any mix of descriptors. A set is the kernel's alone until one of Sheaf's descriptors
 * joins it. From then on it has two halves, and the loop watches the kernel's, so that a wait asks
 * the kernel only when there is something to fetch.
 *
 * A thread may be asleep in the kernel's half at that moment. A rouser, which is an eventfd that is
 * always ready, brings it back.
 */
#include "preload/wait/epoll.h"

#include <limits.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/util.h"
#include "os/internal_fd.h"
#include "preload/fd/call.h"
#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/thread/drive.h"
#include "preload/wait/epoll_set.h"
#include "preload/wait/wait.h"

/* A sleeper that was cancelled, or jumped out of a handler, is counted for ever. */
#define ROUSE_TIME SECOND

/* Older libcs lack it. NOLINTNEXTLINE(readability-redundant-declaration) */
int epoll_pwait2(int fd, struct epoll_event *events, int room, const struct timespec *time,
                 const sigset_t *mask);

/* Where a descriptor of the kernel's was last put. It may be stale: the kernel knows. */
struct membership {
    int set_fd_plus_one;
    uint32_t events;
    epoll_data_t data;
};

static struct membership memberships[DESCRIPTORS_MAX];

/* Threads that may be asleep in the kernel, by their set's descriptor. Sets may share a count. */
static atomic_uint kernel_sleepers[64];

static atomic_uint *sleepers_of(int fd)
{
    return &kernel_sleepers[(unsigned)fd % ARRAY_LENGTH(kernel_sleepers)];
}

static void start_rousing(struct epoll_set *set, int fd)
{
    struct epoll_event event = {EPOLLIN, {.ptr = kernel_sleepers}};
    atomic_thread_fence(memory_order_seq_cst);
    if (!*sleepers_of(fd))
        return;
    set->rouser = internal_fd(eventfd(1, EFD_CLOEXEC));
    set->roused_fd = fd;
    set->rouse_until = drive_now() + ROUSE_TIME;
    REAL(epoll_ctl)(fd, EPOLL_CTL_ADD, set->rouser, &event);
}

static void review_rousing(struct epoll_set *set)
{
    if (set->rouser < 0 || (*sleepers_of(set->roused_fd) && drive_now() < set->rouse_until))
        return;
    REAL(epoll_ctl)(set->file.kernel_fd, EPOLL_CTL_DEL, set->rouser, NULL);
    close(set->rouser);
    set->rouser = -1;
}

/* Returns how many events are left. */
static int drop_rouser(struct epoll_event *events, int count)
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
    int result = file_share_with_kernel(&set->file, fd);
    if (result == 0)
        result = table_attach(fd, DESCRIPTOR_EPOLL, &set->file);
    if (result == 0)
        start_rousing(set, fd);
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
        log_error(result, "descriptor %d is lost to its epoll set: %s; check 'ulimit -a'", fd,
                  strerror(-result));
}

static int control_inside(int set_fd, int operation, int fd, struct epoll_event *event)
{
    if (descriptor_kind(set_fd) == DESCRIPTOR_INHERITED ||
        descriptor_kind(fd) == DESCRIPTOR_INHERITED) {
        /* A child that only tidies up does no wrong. */
        return operation == EPOLL_CTL_DEL ? 0 : descriptor_refuse_inherited(fd);
    }
    if (!descriptor_file(fd))
        return -EBADF;
    if (descriptor_kind(set_fd) != DESCRIPTOR_EPOLL) {
        /* Only an epoll set gives this answer. */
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
    if (preload_is_inside())
        return (int)libc_result(-EDEADLK);
    preload_enter();
    const int result = control_inside(set_fd, operation, fd, event);
    preload_leave();
    return (int)libc_result(result);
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
    review_rousing(set);
    int count = REAL(epoll_wait)(set->file.kernel_fd, events, room, 0);
    set->file.kernel_may_be_ready = count != 0;
    /* The rouser must not take the only place. */
    if (count == 1 && !drop_rouser(events, count))
        count = REAL(epoll_wait)(set->file.kernel_fd, events, room, 0);
    return count > 0 ? drop_rouser(events, count) : 0;
}

static int collect(struct epoll_set *set, struct epoll_event *events, int room)
{
    const bool kernel_first = set->kernel_first;
    int count = kernel_first ? collect_kernel(set, events, room) : 0;
    count += epoll_set_collect(set, events + count, room - count);
    if (!kernel_first)
        count += collect_kernel(set, events + count, room - count);
    set->kernel_first ^= count > 0;
    return count;
}

struct asking {
    int fd;
    struct epoll_event *events;
    int room;
    uint64_t timeout;
    const sigset_t *mask;
};

static int wait_on_set(struct epoll_set *set, const struct asking *asking)
{
    if (asking->timeout)
        drive_unless_backlogged();
    else
        drive_with_kernel();
    int result = collect(set, asking->events, asking->room);
    if (result || !asking->timeout)
        return result;

    struct wait wait = {.deadline = wait_deadline(drive_now(), asking->timeout),
                        .mask = asking->mask};
    struct waiter waiter;
    waiter_start(&waiter, &wait, &set->file, 0);
    while (result == 0 && (result = wait_run(&wait)) == 0)
        result = collect(set, asking->events, asking->room);
    waiter_stop(&waiter);
    if (result != -ETIMEDOUT)
        return result;
    drive_with_kernel();
    return collect(set, asking->events, asking->room);
}

static int wait_inside(const struct asking *asking)
{
    const enum descriptor_kind kind = descriptor_kind(asking->fd);
    if (kind == DESCRIPTOR_INHERITED)
        return descriptor_refuse_inherited(asking->fd);
    if (kind != DESCRIPTOR_EPOLL)
        return kind == DESCRIPTOR_SOCKET ? -EINVAL : -EBADF;
    if (asking->room <= 0 || (size_t)asking->room > INT_MAX / sizeof *asking->events)
        return -EINVAL;
    if (!asking->events)
        return -EFAULT;
    struct epoll_set *set = set_at(asking->fd);
    file_hold(&set->file);
    const int result = wait_on_set(set, asking);
    file_release(&set->file);
    return result;
}

__attribute__((noinline)) static int wait_mixed(const struct asking *asking)
{
    int result = preload_is_inside() ? -EDEADLK : -ERESTART;
    while (result == -ERESTART) {
        preload_enter_cancellable();
        result = wait_inside(asking);
        preload_leave();
    }
    return (int)libc_result(result);
}

/* False if the set is ours. Else `kernel_returned()` follows the kernel's wait. */
static bool kernel_may_wait(const struct asking *asking)
{
    if (descriptor_is_ours(asking->fd))
        return false;
    if (!asking->timeout)
        return true;
    ++*sleepers_of(asking->fd);
    if (!descriptor_is_ours(asking->fd))
        return true;
    --*sleepers_of(asking->fd);
    return false;
}

/* A sleeper that was roused starts its time-out anew. */
static int kernel_returned(const struct asking *asking, int count)
{
    if (asking->timeout)
        --*sleepers_of(asking->fd);
    if (count <= 0 || !descriptor_is_ours(asking->fd))
        return count;
    count = drop_rouser(asking->events, count);
    return count ? count : wait_mixed(asking);
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int room, int milliseconds)
{
    const struct asking asking = {fd, events, room, wait_milliseconds(milliseconds), NULL};
    if (!kernel_may_wait(&asking))
        return wait_mixed(&asking);
    return kernel_returned(&asking, REAL(epoll_wait)(fd, events, room, milliseconds));
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int room, int milliseconds,
                       const sigset_t *mask)
{
    const struct asking asking = {fd, events, room, wait_milliseconds(milliseconds), mask};
    if (!kernel_may_wait(&asking))
        return wait_mixed(&asking);
    return kernel_returned(&asking, REAL(epoll_pwait)(fd, events, room, milliseconds, mask));
}

EXPORT int epoll_pwait2(int fd, struct epoll_event *events, int room, const struct timespec *time,
                        const sigset_t *mask)
{
    struct asking asking = {fd, events, room, 0, mask};
    if (!wait_read_timeout(time, &asking.timeout))
        return (int)libc_result(-EINVAL);
    if (!kernel_may_wait(&asking))
        return wait_mixed(&asking);
    return kernel_returned(&asking, REAL(epoll_pwait2)(fd, events, room, time, mask));
}
