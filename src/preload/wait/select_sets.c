#include "preload/wait/select_sets.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "preload/libc.h"
#include "preload/thread/timeout.h"

#define STACK_FDS 64 /* up to this many need no allocation */

enum {
    READ,
    WRITE,
    EXCEPT
};

static const short requested[SELECT_SET_COUNT] = {POLLIN, POLLOUT, POLLPRI};
static const short reported[SELECT_SET_COUNT] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR,
                                                 POLLPRI};

/* Some programs pass their descriptor limit with a plain fd_set, which the kernel also accepts. */
static int plausible_end(int end, int known_end)
{
    if (end <= FD_SETSIZE || REAL(fcntl)(end - 1, F_GETFD) >= 0)
        return end;
    return MIN(end, MAX(FD_SETSIZE, known_end));
}

static nfds_t count_members(const struct select_sets *sets)
{
    nfds_t count = 0;
    for (int first = 0; first < sets->end; first += SELECT_WORD_BITS)
        count += (nfds_t)__builtin_popcountl(select_members(sets, first));
    return count;
}

static nfds_t sets_to_pollfds(const struct select_sets *sets, struct pollfd *fds)
{
    nfds_t count = 0;
    for (int first = 0; first < sets->end; first += SELECT_WORD_BITS) {
        for (unsigned long bits = select_members(sets, first); bits; bits &= bits - 1) {
            const int bit = __builtin_ctzl(bits);
            int events = 0;
            for (int set = 0; set < SELECT_SET_COUNT; set++) {
                if (sets->words[set] && (sets->words[set][first / SELECT_WORD_BITS] >> bit & 1))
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

static void pollfds_to_sets(const struct select_sets *sets, const struct pollfd *fds, nfds_t count)
{
    const size_t word_count = ((size_t)sets->end + SELECT_WORD_BITS - 1) / SELECT_WORD_BITS;
    for (int set = 0; set < SELECT_SET_COUNT; set++) {
        unsigned long *words = sets->words[set];
        if (!words)
            continue;
        memset(words, 0, word_count * sizeof *words);
        for (nfds_t i = 0; i < count; i++) {
            if (is_ready(&fds[i], set))
                words[fds[i].fd / SELECT_WORD_BITS] |= 1UL << (fds[i].fd % SELECT_WORD_BITS);
        }
    }
}

static int select_with(const struct select_sets *sets, struct pollfd *fds, uint64_t *timeout,
                       const sigset_t *mask, select_poller *poller)
{
    const nfds_t count = sets_to_pollfds(sets, fds);
    int polled = 0;
    int ready = 0;
    do {
        polled = poller(fds, count, timeout, mask);
        ready = polled > 0 ? count_ready(fds, count) : polled;
    } while (polled > 0 && !ready);
    if (ready >= 0)
        pollfds_to_sets(sets, fds, count);
    return ready;
}

static int allocate_and_select(struct select_sets *sets, uint64_t *timeout, const sigset_t *mask,
                               select_poller *poller)
{
    struct pollfd on_stack[STACK_FDS];
    sets->end = plausible_end(sets->end, sets->known_end);
    const nfds_t count = sets->end <= STACK_FDS ? STACK_FDS : count_members(sets);
    struct pollfd *fds = count <= STACK_FDS ? on_stack : malloc(count * sizeof *fds);
    const int result = fds ? select_with(sets, fds, timeout, mask, poller) : -ENOMEM;
    if (fds != on_stack)
        free(fds);
    return (int)libc_result(result);
}

int select_by_poll(struct select_sets *sets, struct timeval *time, select_poller *poller)
{
    uint64_t timeout = NEVER;
    if (!time)
        return allocate_and_select(sets, &timeout, NULL, poller);
    const long million = SECOND / MICROSECOND;
    const struct timespec finer = {MIN(time->tv_sec, INT_MAX) + time->tv_usec / million,
                                   time->tv_usec % million * (long)MICROSECOND};
    if (time->tv_sec < 0 || time->tv_usec < 0 || !timeout_from_timespec(&finer, &timeout))
        return (int)libc_result(-EINVAL);
    const int result = allocate_and_select(sets, &timeout, NULL, poller);
    *time =
        (struct timeval){(time_t)(timeout / SECOND), (suseconds_t)(timeout % SECOND / MICROSECOND)};
    return result;
}

int pselect_by_poll(struct select_sets *sets, const struct timespec *time, const sigset_t *mask,
                    select_poller *poller)
{
    uint64_t timeout = 0;
    if (!timeout_from_timespec(time, &timeout))
        return (int)libc_result(-EINVAL);
    return allocate_and_select(sets, &timeout, mask, poller);
}
