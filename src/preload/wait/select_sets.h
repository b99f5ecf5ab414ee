/*
 * Carries out select() and pselect() by way of a poll() that the caller supplies. It uses neither
 * the stack, the lock nor the descriptor table. Sets may be larger than an fd_set.
 */
#ifndef PRELOAD_WAIT_SELECT_SETS_H
#define PRELOAD_WAIT_SELECT_SETS_H

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/select.h>

#define SELECT_SET_COUNT 3
#define SELECT_WORD_BITS ((int)sizeof(unsigned long) * CHAR_BIT)

struct select_sets {
    unsigned long *words[SELECT_SET_COUNT]; /* to read, to write, and exceptions; any may be NULL */
    int end;
    int known_end; /* the caller's own descriptors lie below this */
};

static inline struct select_sets select_sets_of(int end, fd_set *read, fd_set *write,
                                                fd_set *except, int known_end)
{
    return (struct select_sets){
        {(unsigned long *)read, (unsigned long *)write, (unsigned long *)except}, end, known_end};
}

/* Returns the bits of the descriptors from `first` on, one word of them, that are in any set. */
static inline unsigned long select_members(const struct select_sets *sets, int first)
{
    unsigned long bits = 0;
    for (int set = 0; set < SELECT_SET_COUNT; set++)
        bits |= sets->words[set] ? sets->words[set][first / SELECT_WORD_BITS] : 0;
    return sets->end - first < SELECT_WORD_BITS ? bits & ((1UL << (sets->end - first)) - 1) : bits;
}

/* Whether `test` holds for any member below `known_end`. */
static inline bool select_sets_have(const struct select_sets *sets, bool (*test)(int fd))
{
    for (int first = 0; first < sets->end && first < sets->known_end; first += SELECT_WORD_BITS) {
        for (unsigned long bits = select_members(sets, first); bits; bits &= bits - 1) {
            if (test(first + __builtin_ctzl(bits)))
                return true;
        }
    }
    return false;
}

/*
 * Does ppoll() for up to `*timeout` nanoseconds, or NEVER, and leaves the remaining time there.
 * Returns a count or -errno.
 */
typedef int select_poller(struct pollfd *fds, nfds_t count, uint64_t *timeout,
                          const sigset_t *mask);

/* These return what libc's calls do, and set errno. */
int select_by_poll(struct select_sets *sets, struct timeval *time, select_poller *poller);
int pselect_by_poll(struct select_sets *sets, const struct timespec *time, const sigset_t *mask,
                    select_poller *poller);

#endif
