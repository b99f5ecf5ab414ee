/*
 * The timer wheel. A tick count is read as digits of TIMER_SLOT_BITS. A timer sits at the level of
 * the highest digit in which its tick differs from the wheel's, in the slot of that digit. So the
 * lowest slot of the lowest level is the earliest, and a timer's place follows from its deadline.
 */
#include "base/timer_wheel.h"

#include "base/util.h"

#define SLOTS (1U << TIMER_SLOT_BITS)

struct place {
    unsigned level;
    unsigned slot;
};

void timer_wheel_init(struct timer_wheel *wheel, uint64_t now)
{
    wheel->tick = now >> TIMER_TICK_BITS;
    wheel->next = NEVER;
    for (unsigned level = 0; level < TIMER_LEVELS; level++) {
        wheel->occupied[level] = 0;
        for (unsigned slot = 0; slot < SLOTS; slot++)
            list_init(&wheel->slots[level][slot]);
    }
}

static struct timer *timer_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct timer, node);
}

static struct place place_of(const struct timer_wheel *wheel, uint64_t deadline)
{
    const uint64_t tick = MAX(deadline >> TIMER_TICK_BITS, wheel->tick);
    const unsigned level = highest_bit((tick ^ wheel->tick) | 1) / TIMER_SLOT_BITS;
    return (struct place){level, (unsigned)(tick >> level * TIMER_SLOT_BITS) % SLOTS};
}

static uint64_t first_tick_of(const struct timer_wheel *wheel, struct place place)
{
    const unsigned shift = place.level * TIMER_SLOT_BITS;
    return ((wheel->tick >> shift & ~(uint64_t)(SLOTS - 1)) | place.slot) << shift;
}

static bool find_earliest(const struct timer_wheel *wheel, struct place *place)
{
    for (unsigned level = 0; level < TIMER_LEVELS; level++) {
        if (wheel->occupied[level]) {
            *place = (struct place){level, lowest_bit(wheel->occupied[level])};
            return true;
        }
    }
    return false;
}

static void insert(struct timer_wheel *wheel, struct timer *timer)
{
    const struct place place = place_of(wheel, timer->deadline);
    list_append(&wheel->slots[place.level][place.slot], &timer->node);
    wheel->occupied[place.level] |= UINT64_C(1) << place.slot;
}

static bool vacate_if_empty(struct timer_wheel *wheel, struct place place)
{
    if (!list_is_empty(&wheel->slots[place.level][place.slot]))
        return false;
    wheel->occupied[place.level] &= ~(UINT64_C(1) << place.slot);
    return true;
}

/* Moves `next` as late as can be known without walking a slot. */
static void postpone_next(struct timer_wheel *wheel)
{
    struct place place;
    if (!find_earliest(wheel, &place)) {
        wheel->next = NEVER;
        return;
    }
    const struct list *slot = &wheel->slots[place.level][place.slot];
    const uint64_t tick = first_tick_of(wheel, place);
    if (slot->ends.next == slot->ends.previous)
        wheel->next = timer_of(slot->ends.next)->deadline;
    else if (tick > wheel->tick) /* the current slot also holds deadlines from before its tick */
        wheel->next = MAX(wheel->next, tick << TIMER_TICK_BITS);
}

/* Turns the wheel to `now`, moving what is due to `due` in the order of ticks. */
static void collect(struct timer_wheel *wheel, uint64_t now, struct list *due)
{
    const uint64_t target = MAX(now >> TIMER_TICK_BITS, wheel->tick);
    uint64_t later_this_tick = NEVER;
    struct place place;
    while (later_this_tick == NEVER && find_earliest(wheel, &place) &&
           first_tick_of(wheel, place) <= target) {
        wheel->tick = first_tick_of(wheel, place);
        LIST_EACH (node, &wheel->slots[place.level][place.slot]) {
            struct timer *timer = timer_of(node);
            if (place.level > 0) {
                list_remove(node);
                insert(wheel, timer);
            } else if (timer->deadline <= now) {
                list_remove(node);
                list_append(due, node);
            } else {
                later_this_tick = MIN(later_this_tick, timer->deadline);
            }
        }
        vacate_if_empty(wheel, place);
    }
    wheel->tick = target;
    if (later_this_tick == NEVER)
        postpone_next(wheel);
    else
        wheel->next = later_this_tick;
}

unsigned timer_wheel_run(struct timer_wheel *wheel, uint64_t now)
{
    if (now < wheel->next)
        return 0;
    struct list due;
    unsigned fired = 0;
    list_init(&due);
    collect(wheel, now, &due);
    for (struct list_node *node = list_pop(&due); node; node = list_pop(&due)) {
        timer_of(node)->fire(timer_of(node));
        fired++;
    }
    return fired;
}

void timer_arm(struct timer_wheel *wheel, struct timer *timer, uint64_t deadline)
{
    timer_cancel(wheel, timer);
    timer->deadline = deadline;
    if (deadline == NEVER)
        return;
    insert(wheel, timer);
    wheel->next = MIN(wheel->next, deadline);
}

void timer_cancel(struct timer_wheel *wheel, struct timer *timer)
{
    if (!timer_is_armed(timer))
        return;
    list_remove(&timer->node);
    if (vacate_if_empty(wheel, place_of(wheel, timer->deadline)))
        postpone_next(wheel);
}

void timer_wheel_move(struct timer_wheel *wheel, struct timer_wheel *to)
{
    for (unsigned level = 0; level < TIMER_LEVELS; level++) {
        while (wheel->occupied[level]) {
            const unsigned slot = lowest_bit(wheel->occupied[level]);
            struct timer *timer = timer_of(list_first(&wheel->slots[level][slot]));
            timer_cancel(wheel, timer);
            timer_arm(to, timer, timer->deadline);
        }
    }
}
