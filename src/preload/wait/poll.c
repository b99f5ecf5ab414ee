/* poll() and ppoll(). A set without any of Sheaf's descriptors goes straight to the kernel. */
#include "preload/wait/poll.h"

#include <stdlib.h>

#include "base/util.h"
#include "preload/fd/call.h"
#include "preload/fd/table.h"
#include "preload/thread/drive.h"
#include "preload/wait/wait.h"

#define FEW 32 /* so many need no allocation */
#define UNASKED (POLLERR | POLLHUP)

/* While Sheaf's descriptors are ready, the kernel is asked about its own only this often. */
#define ASK_INTERVAL (64 * MICROSECOND)

struct entry {
    bool is_ours;
    struct file *file; /* held; NULL for an orphan too */
    struct waiter waiter;
};

struct polling {
    struct pollfd *fds;
    struct entry *entries; /* one for each of them */
    nfds_t count;
    struct wait wait;
};

static void sort(struct polling *polling)
{
    struct wait *wait = &polling->wait;
    for (nfds_t i = 0; i < polling->count; i++) {
        const struct pollfd *fd = &polling->fds[i];
        struct entry *entry = &polling->entries[i];
        entry->is_ours = descriptor_is_ours(fd->fd);
        entry->file = descriptor_file(fd->fd);
        if (entry->file)
            file_hold(entry->file);
        else if (entry->is_ours)
            descriptor_refuse_inherited(fd->fd);
        else
            wait->kernel[wait->kernel_count++] = (struct pollfd){fd->fd, fd->events, 0};
    }
}

static unsigned events_of(const struct pollfd *fd, const struct entry *entry)
{
    if (!entry->file)
        return UNASKED; /* the call that follows is refused */
    if (descriptor_file(fd->fd) != entry->file)
        return POLLNVAL;
    return file_readiness(entry->file) & ((unsigned short)fd->events | UNASKED);
}

/* Writes every answer, the kernel's as it last gave them, and counts those that are ready. */
static int answer(struct polling *polling)
{
    const struct pollfd *kernel = polling->wait.kernel;
    int ready = 0;
    for (nfds_t i = 0; i < polling->count; i++) {
        struct pollfd *fd = &polling->fds[i];
        const struct entry *entry = &polling->entries[i];
        if (entry->is_ours)
            fd->revents = (short)events_of(fd, entry);
        else
            fd->revents = (kernel++)->revents;
        ready += fd->revents != 0;
    }
    return ready;
}

static int ask_and_answer(struct polling *polling)
{
    const int result = wait_ask_kernel(&polling->wait);
    this_thread.next_ask = result ? 0 : drive_now() + ASK_INTERVAL;
    return result < 0 ? result : answer(polling);
}

static int wait_for_any(struct polling *polling)
{
    for (nfds_t i = 0; i < polling->count; i++) {
        struct entry *entry = &polling->entries[i];
        if (entry->file)
            waiter_start(&entry->waiter, &polling->wait, entry->file,
                         (unsigned short)polling->fds[i].events | UNASKED);
    }
    int result = 0;
    while (result == 0) {
        result = wait_run(&polling->wait);
        if (result > 0)
            this_thread.next_ask = 0;
        if (result >= 0)
            result = answer(polling);
    }
    for (nfds_t i = 0; i < polling->count; i++) {
        if (polling->entries[i].file)
            waiter_stop(&polling->entries[i].waiter);
    }
    return result;
}

static int run(struct polling *polling, uint64_t *timeout)
{
    if (*timeout)
        drive_unless_backlogged();
    else
        drive_with_kernel();
    const uint64_t start = drive_now();
    int result = answer(polling);
    if (polling->wait.kernel_count && (!result || !*timeout || start >= this_thread.next_ask))
        result = ask_and_answer(polling);
    if (result || (!*timeout && !polling->wait.mask))
        return result;

    polling->wait.deadline = wait_deadline(start, *timeout);
    result = wait_for_any(polling);
    if (result == -ETIMEDOUT)
        result = ask_and_answer(polling);
    if (*timeout != NEVER)
        *timeout -= MIN(*timeout, drive_now() - start);
    return result;
}

static int run_with_room(struct polling *polling, uint64_t *timeout)
{
    sort(polling);
    const int result = run(polling, timeout);
    for (nfds_t i = 0; i < polling->count; i++) {
        if (polling->entries[i].file)
            file_release(polling->entries[i].file);
    }
    return result;
}

static int poll_inside(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask)
{
    struct entry entries[FEW];
    struct pollfd kernel[FEW + DOZE_SPARE_FDS];
    struct polling polling = {fds, entries, count, {.mask = mask, .kernel = kernel}};
    if (count <= FEW)
        return run_with_room(&polling, timeout);
    if (count > DESCRIPTORS_MAX)
        return -EINVAL;
    polling.entries = malloc(count * sizeof *entries);
    polling.wait.kernel = malloc((count + DOZE_SPARE_FDS) * sizeof *kernel);
    const int result =
        polling.entries && polling.wait.kernel ? run_with_room(&polling, timeout) : -ENOMEM;
    free(polling.entries);
    free(polling.wait.kernel);
    return result;
}

int poll_mixed(struct pollfd *fds, nfds_t count, uint64_t *timeout, const sigset_t *mask)
{
    int result = preload_is_inside() ? -EDEADLK : -ERESTART;
    while (result == -ERESTART) {
        preload_enter_cancellable();
        result = poll_inside(fds, count, timeout, mask);
        preload_leave();
    }
    return result;
}

static bool has_ours(const struct pollfd *fds, nfds_t count)
{
    for (nfds_t i = 0; i < count; i++) {
        if (descriptor_is_ours(fds[i].fd))
            return true;
    }
    return false;
}

/* glibc declares that these only write to `fds`, which has GCC take it for uninitialised. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

EXPORT int poll(struct pollfd *fds, nfds_t count, int milliseconds)
{
    if (!has_ours(fds, count))
        return REAL(poll)(fds, count, milliseconds);
    uint64_t timeout = wait_milliseconds(milliseconds);
    return (int)libc_result(poll_mixed(fds, count, &timeout, NULL));
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *time,
                 const sigset_t *mask)
{
    uint64_t timeout = 0;
    if (!has_ours(fds, count) || !wait_read_timeout(time, &timeout))
        return REAL(ppoll)(fds, count, time, mask);
    return (int)libc_result(poll_mixed(fds, count, &timeout, mask));
}

/* The fortified forms. libc's own report an overflow. */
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
