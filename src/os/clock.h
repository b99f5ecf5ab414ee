/* Reads the monotonic clock, as sheaf_now(), and converts nanoseconds to and from a timespec. */
#ifndef OS_CLOCK_H
#define OS_CLOCK_H

#include <sheaf/host.h>

#include <time.h>

#include "base/util.h"

static inline uint64_t nanoseconds_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline struct timespec timespec_of(uint64_t nanoseconds)
{
    return (struct timespec){.tv_sec = (time_t)(nanoseconds / SECOND),
                             .tv_nsec = (long)(nanoseconds % SECOND)};
}

#endif
