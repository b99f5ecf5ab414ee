/* Replaces poll(), select() and their variants. Without Sheaf's descriptors, they go to libc. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>

#include "base/util.h"
#include "preload/fd/table.h"
#include "preload/libc.h"
#include "preload/thread/entry.h"
#include "preload/thread/timeout.h"
#include "preload/wait/wait.h"

#define STACK_FDS 32 /* up to this many need no allocation */
#define ALWAYS_REPORTED (POLLERR | POLLHUP)

/* The wait has a waiter for each of `fds`, and a copy of those that are the kernel's, in order. */
struct poll_call {
    struct wait wait;
    struct pollfd *fds;
};

static struct file *file_of(const struct waiter *waiter)
{
    return waiter->queue ? CONTAINER_OF(waiter->queue, struct file, wait_queue) : NULL;
}

static unsigned events_of(int fd, const struct waiter *waiter)
{
    struct file *file = file_of(waiter);
    if (!file)
        return ALWAYS_REPORTED; /* it is inherited, and the call that follows is refused */
    return descriptor_file(fd) == file ? file_poll(file, waiter->events) : POLLNVAL;
}

/* The kernel's descriptors get the events that it reported last. */
static int collect(struct wait *wait)
{
    struct pollfd *fds = CONTAINER_OF(wait, struct poll_call, wait)->fds;
    const struct pollfd *kernel = wait->sleep.kernel;
    int ready = 0;
    for (size_t i = 0; i < wait->waiter_count; i++) {
        if (wait->waiters[i].events)
            fds[i].revents = (short)events_of(fds[i].fd, &wait->waiters[i]);
        else
            fds[i].revents = (kernel++)->revents;
        ready += fds[i].revents != 0;
    }
    return ready;
}

static int hold_files_and_wait(struct poll_call *call, uint64_t *timeout)
{
    struct wait *wait = &call->wait;
    for (size_t i = 0; i < wait->waiter_count; i++) {
        const struct pollfd *fd = &call->fds[i];
        const bool is_ours = descriptor_is_ours(fd->fd);
        struct file *file = descriptor_file(fd->fd);
        wait->waiters[i].queue = file ? &file->wait_queue : NULL;
        wait->waiters[i].events = is_ours ? (unsigned short)fd->events | ALWAYS_REPORTED : 0U;
        if (file)
            file_hold(file);
        else if (is_ours)
            descriptor_refuse_inherited(fd->fd);
        else
            wait->sleep.kernel[wait->sleep.kernel_count++] = (struct pollfd){fd->fd, fd->events, 0};
    }
    const int result = wait_for_events(wait, timeout, collect);
    for (size_t i = 0; i < wait->waiter_count; i++)
        file_release(file_of(&wait->waiters[i]));
    return result;
}

static int poll_inside(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask)
{
    struct waiter waiters[STACK_FDS];
    struct pollfd kernel[STACK_FDS + SLEEP_SPARE_FDS];
    struct poll_call call = {{waiters, count, mask, .sleep.kernel = kernel}, fds};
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
    return RUN_INSIDE_RESTARTING(poll_inside(fds, count, timeout, mask));
}

static bool has_ours(const struct pollfd *fds, nfds_t count)
{
    for (nfds_t i = 0; i < count; i++) {
        if (descriptor_is_ours(fds[i].fd))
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
    if (!has_ours(fds, count))
        return REAL(poll)(fds, count, milliseconds);
    uint64_t timeout = timeout_from_milliseconds(milliseconds);
    return (int)libc_result(poll_mixed(fds, count, &timeout, NULL));
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *time,
                 const sigset_t *mask)
{
    uint64_t timeout = 0;
    if (!has_ours(fds, count) || !timeout_from_timespec(time, &timeout))
        return REAL(ppoll)(fds, count, time, mask);
    return (int)libc_result(poll_mixed(fds, count, &timeout, mask));
}

/* Programs that are built with _FORTIFY_SOURCE call these. libc's own report an overflow. */
int __poll_chk(struct pollfd *fds, nfds_t count, int milliseconds, size_t size);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *time, const sigset_t *mask,
                size_t size);

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int milliseconds, size_t size)
{
    return count > size / sizeof *fds ? REAL(__poll_chk)(fds, count, milliseconds, size)
                                      : poll(fds, count, milliseconds);
}

EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *time,
                       const sigset_t *mask, size_t size)
{
    return count > size / sizeof *fds ? REAL(__ppoll_chk)(fds, count, time, mask, size)
                                      : ppoll(fds, count, time, mask);
}

/* ---- select() and pselect(), by way of poll(). Sets may be larger than an fd_set. ---- */

#define SELECT_STACK_FDS 64 /* up to this many need no allocation */
#define WORD_BITS ((int)sizeof(unsigned long) * CHAR_BIT)

enum {
    READ,
    WRITE,
    EXCEPT,
    SET_COUNT
};

static const short requested[SET_COUNT] = {POLLIN, POLLOUT, POLLPRI};
static const short reported[SET_COUNT] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

struct sets {
    unsigned long *words[SET_COUNT]; /* any may be NULL */
    int end;
};

/* Returns the bits of the descriptors from `first` on, one word of them, that are in any set. */
static unsigned long members(const struct sets *sets, int first)
{
    unsigned long bits = 0;
    for (int set = 0; set < SET_COUNT; set++)
        bits |= sets->words[set] ? sets->words[set][first / WORD_BITS] : 0;
    return sets->end - first < WORD_BITS ? bits & ((1UL << (sets->end - first)) - 1) : bits;
}

static bool sets_have_ours(const struct sets *sets)
{
    const int end = MIN(sets->end, descriptors_end());
    for (int first = 0; first < end; first += WORD_BITS) {
        for (unsigned long bits = members(sets, first); bits; bits &= bits - 1) {
            if (descriptor_is_ours(first + __builtin_ctzl(bits)))
                return true;
        }
    }
    return false;
}

/* Some programs pass their descriptor limit with a plain fd_set, which the kernel also accepts. */
static int plausible_end(int end)
{
    if (end <= FD_SETSIZE || REAL(fcntl)(end - 1, F_GETFD) >= 0)
        return end;
    return MIN(end, MAX(FD_SETSIZE, descriptors_end()));
}

static nfds_t count_members(const struct sets *sets)
{
    nfds_t count = 0;
    for (int first = 0; first < sets->end; first += WORD_BITS)
        count += (nfds_t)__builtin_popcountl(members(sets, first));
    return count;
}

static nfds_t sets_to_pollfds(const struct sets *sets, struct pollfd *fds)
{
    nfds_t count = 0;
    for (int first = 0; first < sets->end; first += WORD_BITS) {
        for (unsigned long bits = members(sets, first); bits; bits &= bits - 1) {
            const int bit = __builtin_ctzl(bits);
            int events = 0;
            for (int set = 0; set < SET_COUNT; set++) {
                if (sets->words[set] && (sets->words[set][first / WORD_BITS] >> bit & 1))
                    events |= requested[set];
            }
            fds[count++] = (struct pollfd){first + bit, (short)events, 0};
        }
    }
    return count;
}

static bool is_ready(const struct pollfd *fd, int set)
{
    return (fd->events & requested[set]) && (fd->revents & reported[set]);
}

/* poll() also reports hang-ups that select() was not asked for. Those are left out from now on. */
static int count_ready(struct pollfd *fds, nfds_t count)
{
    int total = 0;
    for (nfds_t i = 0; i < count; i++) {
        if (fds[i].revents & POLLNVAL)
            return -EBADF;
        const int ready =
            is_ready(&fds[i], READ) + is_ready(&fds[i], WRITE) + is_ready(&fds[i], EXCEPT);
        if (fds[i].revents && !ready)
            fds[i].fd = -1;
        total += ready;
    }
    return total;
}

static void pollfds_to_sets(const struct sets *sets, const struct pollfd *fds, nfds_t count)
{
    const size_t word_count = ((size_t)sets->end + WORD_BITS - 1) / WORD_BITS;
    for (int set = 0; set < SET_COUNT; set++) {
        unsigned long *words = sets->words[set];
        if (!words)
            continue;
        memset(words, 0, word_count * sizeof *words);
        for (nfds_t i = 0; i < count; i++) {
            if (is_ready(&fds[i], set))
                words[fds[i].fd / WORD_BITS] |= 1UL << (fds[i].fd % WORD_BITS);
        }
    }
}

static int select_with(const struct sets *sets, struct pollfd *fds, uint64_t *timeout,
                       const sigset_t *mask)
{
    const nfds_t count = sets_to_pollfds(sets, fds);
    int polled = 0;
    int ready = 0;
    do {
        polled = poll_mixed(fds, count, timeout, mask);
        ready = polled > 0 ? count_ready(fds, count) : polled;
    } while (polled > 0 && !ready);
    if (ready >= 0)
        pollfds_to_sets(sets, fds, count);
    return ready;
}

static int select_mixed(struct sets *sets, uint64_t *timeout, const sigset_t *mask)
{
    struct pollfd on_stack[SELECT_STACK_FDS];
    sets->end = plausible_end(sets->end);
    const nfds_t count = sets->end <= SELECT_STACK_FDS ? SELECT_STACK_FDS : count_members(sets);
    struct pollfd *fds = count <= SELECT_STACK_FDS ? on_stack : malloc(count * sizeof *fds);
    const int result = fds ? select_with(sets, fds, timeout, mask) : -ENOMEM;
    if (fds != on_stack)
        free(fds);
    return (int)libc_result(result);
}

__attribute__((noinline)) static int select_timed(struct sets *sets, struct timeval *time)
{
    uint64_t timeout = NEVER;
    if (!time)
        return select_mixed(sets, &timeout, NULL);
    const long million = SECOND / MICROSECOND;
    const struct timespec finer = {MIN(time->tv_sec, INT_MAX) + time->tv_usec / million,
                                   time->tv_usec % million * (long)MICROSECOND};
    if (time->tv_sec < 0 || time->tv_usec < 0 || !timeout_from_timespec(&finer, &timeout))
        return (int)libc_result(-EINVAL);
    const int result = select_mixed(sets, &timeout, NULL);
    *time =
        (struct timeval){(time_t)(timeout / SECOND), (suseconds_t)(timeout % SECOND / MICROSECOND)};
    return result;
}

EXPORT int select(int end, fd_set *read, fd_set *write, fd_set *except, struct timeval *time)
{
    struct sets sets = {{(unsigned long *)read, (unsigned long *)write, (unsigned long *)except},
                        end};
    return sets_have_ours(&sets) ? select_timed(&sets, time)
                                 : REAL(select)(end, read, write, except, time);
}

EXPORT int pselect(int end, fd_set *read, fd_set *write, fd_set *except,
                   const struct timespec *time, const sigset_t *mask)
{
    struct sets sets = {{(unsigned long *)read, (unsigned long *)write, (unsigned long *)except},
                        end};
    uint64_t timeout = 0;
    if (!sets_have_ours(&sets) || !timeout_from_timespec(time, &timeout))
        return REAL(pselect)(end, read, write, except, time, mask);
    return select_mixed(&sets, &timeout, mask);
}
