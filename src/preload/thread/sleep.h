/*
 * The threads that sleep inside. One or two of them are lookouts, which also wake for the stack's
 * links and timers. Everything here needs the lock.
 */
#ifndef PRELOAD_THREAD_SLEEP_H
#define PRELOAD_THREAD_SLEEP_H

#include <poll.h>

#include "preload/thread/thread.h"

#define DOZE_SPARE_FDS 2

struct doze {
    uint64_t deadline;
    struct pollfd *kernel; /* the program's, with room for DOZE_SPARE_FDS more; or NULL */
    nfds_t kernel_count;
    bool eager;    /* be a lookout even if there is one: the next event is likely to be ours */
    bool unbroken; /* sleep even if a signal waits */
};

/*
 * One sleep without the lock, or none if the stack has work. It ends early for any reason. Returns
 * how many of the kernel's descriptors are ready, or -errno.
 */
int sleepers_doze(const struct doze *doze);

/* Before a thread leaves: sees to it that somebody hears of the stack's next event. */
void sleepers_hand_over(void);

bool sleepers_exist(void);
struct thread *sleepers_find(pthread_t id);
void sleepers_after_fork(void);

#endif
