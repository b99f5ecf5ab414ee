/* This module keeps timers on a hierarchical wheel, so arming and cancelling take constant time. */
#ifndef BASE_TIMER_WHEEL_H
#define BASE_TIMER_WHEEL_H

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

/* Deadlines are exact, but those in one tick (1 us) fire in any order. */
#define TIMER_TICK_BITS 10
#define TIMER_SLOT_BITS 6
#define TIMER_LEVELS 9

/* Zero it and set `fire`, which may arm, cancel or free any timer. */
struct timer {
    struct list_node node;
    uint64_t deadline; /* only timer_arm() changes it */
    void (*fire)(struct timer *timer);
};

struct timer_wheel {
    uint64_t tick;
    uint64_t next; /* no timer is due before this; NEVER if none is armed */
    uint64_t occupied[TIMER_LEVELS];
    struct list slots[TIMER_LEVELS][1U << TIMER_SLOT_BITS];
};

void timer_wheel_init(struct timer_wheel *wheel, uint64_t now);

/* Fires what is due and returns how many. A timer armed meanwhile waits for a later run. */
unsigned timer_wheel_run(struct timer_wheel *wheel, uint64_t now);

/* Moves an armed timer. NEVER cancels it. */
void timer_arm(struct timer_wheel *wheel, struct timer *timer, uint64_t deadline);
void timer_cancel(struct timer_wheel *wheel, struct timer *timer);

/* Moves all of its timers to another wheel. */
void timer_wheel_move(struct timer_wheel *wheel, struct timer_wheel *to);

static inline bool timer_is_armed(const struct timer *timer)
{
    return list_is_linked(&timer->node);
}

#endif
