/*
 * Decides when an idle loop busy-polls (spins) before it sleeps.
 *
 * A spin pays if the peer answers from another core. If the peer is slow, or waits for this very
 * core, the spin is lost time, so each miss doubles the number of waits that go straight to sleep.
 * Then comes another full spin, long enough for a sleeping peer to wake and answer, so that two
 * ends that both sleep can return to spinning.
 *
 * There is no sched_yield(). Beside a busy third program it gives away a whole time slice, which
 * no wake-up cuts short, whereas a loop that sleeps is woken at once.
 */
#ifndef EVENT_BUSY_POLL_H
#define EVENT_BUSY_POLL_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/util.h"

#define SPIN_TIME (50 * MICROSECOND)
#define SPIN_MISSES_MAX 10U /* one spin in 512 waits */
#define SPIN_LOCK_TRIES 100 /* a few microseconds */

/* A zeroed one spins. */
struct spin {
    unsigned misses;
    unsigned waits_to_skip;
};

/* Asked once for each wait that follows work. */
static inline bool spin_is_advised(struct spin *spin)
{
    if (!spin->waits_to_skip)
        return true;
    spin->waits_to_skip--;
    return false;
}

static inline void spin_hit(struct spin *spin)
{
    if (spin->misses)
        spin->misses--;
}

static inline void spin_missed(struct spin *spin)
{
    spin->misses = MIN(spin->misses + 1, SPIN_MISSES_MAX);
    spin->waits_to_skip = (1U << (spin->misses - 1)) - 1;
}

/* Leaves the core to its other hardware thread for a moment. */
static inline void spin_pause(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/*
 * For threads that share a loop: tries for a moment to change a lock word from 0 to 1. Most holders
 * are done by then, and one that only busy-polls gives way sooner.
 */
static inline bool spin_for_lock(_Atomic uint32_t *word)
{
    for (unsigned i = 0; i < SPIN_LOCK_TRIES; i++) {
        uint32_t expected = 0;
        spin_pause();
        if (!atomic_load_explicit(word, memory_order_relaxed) &&
            atomic_compare_exchange_strong(word, &expected, 1))
            return true;
    }
    return false;
}

#endif
