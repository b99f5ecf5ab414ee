/*
 * Puts a thread that is inside to sleep, without the lock. One or two of the sleeping threads are
 * watchers: they also wake for the loop's links and timers. These calls need the lock.
 */
#ifndef PRELOAD_THREAD_SLEEP_H
#define PRELOAD_THREAD_SLEEP_H

#include <poll.h>

#include "preload/thread/thread.h"

#define SLEEP_SPARE_FDS 2

struct sleep {
    uint64_t deadline;     /* a time of sheaf_now(), or NEVER */
    struct pollfd *kernel; /* the kernel's descriptors, with room for SLEEP_SPARE_FDS more */
    nfds_t kernel_count;
    bool expects_event;   /* watch even if another thread does: the next event is likely ours */
    bool uninterruptible; /* sleep even if a signal is deferred */
};

/*
 * Sleeps once, or not at all if the stack has work. It may end early for any reason. Returns how
 * many of the kernel's descriptors are ready, or -errno.
 */
int sleep_once(const struct sleep *sleep);

/* Before a thread leaves: makes sure that some thread will handle the stack's next event. */
void sleepers_hand_over(void);

bool sleepers_exist(void);
struct thread *sleepers_find(pthread_t id);
void sleepers_after_fork(void);

#endif
