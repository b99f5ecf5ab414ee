/* Keeps the simulator's own timers, which are called alarms, in a binary heap. */
#include <stdlib.h>

#include "sim/world.h"

static bool is_before(const struct alarm *a, const struct alarm *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

static void put(struct world *world, struct alarm *alarm, size_t place)
{
    world->alarms[place] = alarm;
    alarm->place = place;
}

/* Moves the vacancy at `place` up or down until `alarm` fits it. */
static void sift(struct world *world, struct alarm *alarm, size_t place)
{
    struct alarm **heap = world->alarms;
    for (; place > 1 && is_before(alarm, heap[place / 2]); place /= 2)
        put(world, heap[place / 2], place);
    for (size_t child = 2 * place; child <= world->alarm_count; child = 2 * place) {
        if (child < world->alarm_count && is_before(heap[child + 1], heap[child]))
            child++;
        if (!is_before(heap[child], alarm))
            break;
        put(world, heap[child], place);
        place = child;
    }
    put(world, alarm, place);
}

void alarm_clear(struct world *world, struct alarm *alarm)
{
    if (!alarm_is_set(alarm))
        return;
    struct alarm *last = world->alarms[world->alarm_count--];
    if (last != alarm)
        sift(world, last, alarm->place);
    alarm->place = 0;
}

void alarm_set(struct world *world, struct alarm *alarm, uint64_t delay,
               void (*ring)(struct alarm *alarm))
{
    alarm_clear(world, alarm);
    if (world->alarm_count + 1 >= world->alarm_room) {
        world->alarm_room = 2 * world->alarm_room + 64;
        world->alarms = must_have(reallocarray(world->alarms, world->alarm_room, sizeof(void *)));
    }
    *alarm = (struct alarm){.ring = ring, .at = world->now + delay, .order = world->alarms_set++};
    sift(world, alarm, ++world->alarm_count);
}

uint64_t alarms_next(const struct world *world)
{
    return world->alarm_count ? world->alarms[1]->at : NEVER;
}

void alarms_fire(struct world *world)
{
    while (alarms_next(world) <= world->now) {
        struct alarm *alarm = world->alarms[1];
        alarm_clear(world, alarm);
        alarm->ring(alarm);
    }
}
