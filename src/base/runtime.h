/*
 * The runtime holds what all layers of one stack share in place of globals: the time, secrets,
 * memory, counters and timers.
 */
#ifndef BASE_RUNTIME_H
#define BASE_RUNTIME_H

#include <stdbool.h>
#include <stdint.h>

#include "base/checksum.h"
#include "base/counters.h"
#include "base/memory.h"
#include "base/siphash.h"
#include "base/timer_wheel.h"
#include "base/util.h"

#define RUNTIME_ENTROPY_SIZE 32

/* Memory that goes unused for one whole interval is given back. */
#define TRIM_INTERVAL (2 * SECOND)

struct runtime {
    uint64_t now; /* as of the current poll; whoever drives the runtime sets it */
    checksum_function *checksum;
    struct hash_key secret;
    struct hash_key random_key;
    uint64_t random_count;
    struct memory memory;
    struct timer trim;
    struct counters counters;
    struct timer_wheel timers;
};

void runtime_init(struct runtime *runtime, const struct allocator *allocator, size_t memory_limit,
                  bool caching, const uint8_t entropy[RUNTIME_ENTROPY_SIZE], uint64_t now);

/* Whoever drives the runtime calls this after work that may have freed memory. */
static inline void runtime_schedule_trim(struct runtime *runtime)
{
    if (!timer_is_armed(&runtime->trim) && memory_wants_trim(&runtime->memory))
        timer_arm(&runtime->timers, &runtime->trim, runtime->now + TRIM_INTERVAL);
}

/* Unpredictable to whoever lacks the entropy. */
uint64_t runtime_random(struct runtime *runtime);

#endif
