/*
 * Decides when an idle loop busy-polls (spins) before it sleeps.
 *
 * A spin pays if the peer answers from another core. If the peer is slow, or waits for this very
 * core, the spin is lost time, so each miss doubles the number of waits that go straight to sleep.
 * Then comes another spin, so that two ends that both sleep can return to spinning.
 *
 * As a rule a loop spins only for as long as a sleep would cost, so a paced stream is not worth a
 * core. An end that has just sent data may spin for longer, until a sleeping peer can wake and
 * answer. A miss then costs many sleeps, and it takes as many hits to make up for it.
 *
 * It never calls sched_yield(). Beside a busy third program that gives away a whole time slice,
 * which no wake-up cuts short, whereas a loop that sleeps is woken at once.
 */
#ifndef EVENT_BUSY_POLL_H
#define EVENT_BUSY_POLL_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/util.h"

#define SLEEP_COST (6 * MICROSECOND) /* the CPU time of a sleep and a wake-up, at both ends */
#define SPIN_TIME (50 * MICROSECOND)
#define SPIN_MISSES_MAX 10U /* one spin in 512 waits */
#define SPIN_LOCK_TRIES 100 /* a few microseconds */

/* What a miss adds to the debt, and what a hit takes off if it is worth as much. */
#define SPIN_MISS_DEBT ((unsigned)(SPIN_TIME / SLEEP_COST))

/* A zeroed one spins. */
struct spin {
    unsigned debt;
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

static inline void spin_hit(struct spin *spin, unsigned worth)
{
    spin->debt -= MIN(spin->debt, worth);
}

static inline void spin_missed(struct spin *spin)
{
    spin->debt = MIN(spin->debt + SPIN_MISS_DEBT, SPIN_MISSES_MAX * SPIN_MISS_DEBT);
    spin->waits_to_skip = (1U << (spin->debt / SPIN_MISS_DEBT - 1)) - 1;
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
