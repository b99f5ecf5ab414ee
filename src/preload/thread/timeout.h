/* Reads the time-outs of libc's calls as nanoseconds. NEVER stands for no time-out. */
#ifndef PRELOAD_THREAD_TIMEOUT_H
#define PRELOAD_THREAD_TIMEOUT_H

#include <stdbool.h>

#include "os/clock.h"

/* Returns false if `time` is not valid. NULL and very long times give NEVER. */
static inline bool timeout_from_timespec(const struct timespec *time, uint64_t *timeout)
{
    *timeout = NEVER;
    if (!time)
        return true;
    if (time->tv_sec < 0 || (uint64_t)time->tv_nsec >= SECOND)
        return false;
    if ((uint64_t)time->tv_sec < NEVER / SECOND)
        *timeout = nanoseconds_of(*time);
    return true;
}

static inline uint64_t timeout_from_milliseconds(int milliseconds)
{
    return milliseconds < 0 ? NEVER : (uint64_t)milliseconds * MILLISECOND;
}

static inline uint64_t timeout_to_deadline(uint64_t now, uint64_t timeout)
{
    return now + MIN(timeout, NEVER - now);
}

static inline uint64_t timeout_left(uint64_t now, uint64_t deadline)
{
    return deadline == NEVER ? NEVER : deadline - MIN(now, deadline);
}

#endif
