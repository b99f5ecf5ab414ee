/* One lock guards the stack and everything else in this library. Calls take it through entry.h. */
#ifndef PRELOAD_THREAD_LOCK_H
#define PRELOAD_THREAD_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct lock {
    pthread_mutex_t mutex;
    atomic_uint waiters;
};

/* Most calls last a few microseconds at most, which an adaptive mutex waits out without a sleep. */
#define LOCK_INITIALIZER                               \
    {                                                  \
        .mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP \
    }

extern struct lock process_lock __attribute__((visibility("hidden")));

static inline void lock_take(void)
{
    if (pthread_mutex_trylock(&process_lock.mutex) == 0)
        return;
    process_lock.waiters++;
    pthread_mutex_lock(&process_lock.mutex);
    process_lock.waiters--;
}

static inline void lock_drop(void)
{
    pthread_mutex_unlock(&process_lock.mutex);
}

/* Whether another thread waits for the lock. If so, that thread is sure to take it. */
static inline bool lock_is_wanted(void)
{
    return atomic_load_explicit(&process_lock.waiters, memory_order_relaxed) != 0;
}

#endif
