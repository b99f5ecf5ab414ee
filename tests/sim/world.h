/*
 * The world is one run of the simulator: its virtual clock, its alarms, its one random generator,
 * and the first failure.
 */
#ifndef SIM_WORLD_H
#define SIM_WORLD_H

#include <stdbool.h>

#include "base/list.h"
#include "base/prng.h"
#include "base/util.h"

/* Chances are in parts per million. */
#define ALWAYS 1000000U
#define PERCENT 10000U

#define WORLD_START (1000 * SECOND)
#define WORLD_FAILURE_SIZE 320

/* One of the arguments, at random. */
#define PICK(world, ...)                                 \
    world_pick((world), (const uint64_t[]){__VA_ARGS__}, \
               sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

#define LOG(world, ...)                    \
    do {                                   \
        if ((world)->verbose)              \
            world_log(world, __VA_ARGS__); \
    } while (0)

/* A zeroed alarm is not set. */
struct alarm {
    void (*ring)(struct alarm *alarm);
    uint64_t at;
    uint64_t order; /* alarms of one instant ring as they were set */
    size_t place;   /* in the heap, from 1 */
};

/* Something that lives as long as the world. */
struct fixture {
    struct list_node node;
    void (*finish)(struct fixture *fixture); /* the stacks are gone by then */
};

struct capture;

struct world {
    uint64_t now;
    struct prng prng;
    uint64_t trace;           /* a hash of every frame and result, with its time */
    uint64_t heals_at;        /* from then on, wires and allocators cause no random faults */
    uint64_t moved_at;        /* when an application last got anywhere */
    uint64_t idle_polls;      /* since then */
    size_t unfinished;        /* applications with work left */
    uint64_t disrupted_until; /* the latest loss, lateness, outage or lack of memory ends, or 0 */
    bool corrupted;           /* a frame was */
    bool ending;              /* the stacks are being freed */
    bool verbose;
    struct capture *capture;
    char failure[WORLD_FAILURE_SIZE]; /* the first one */

    struct list nodes;
    struct list fixtures;
    struct alarm **alarms;
    size_t alarm_count;
    size_t alarm_room;
    uint64_t alarms_set;
};

/* Its faults never heal until `heals_at` is set. */
void world_init(struct world *world, uint64_t seed);

/* Frees the stacks, whatever they are doing, and then all else. That can still fail the world. */
void world_finish(struct world *world);

void world_run_for(struct world *world, uint64_t duration);

/* Runs until every application has finished; fails the world if they stall. */
void world_run_applications(struct world *world);

/* Runs until TIME-WAIT and the like are over; fails the world if a stack keeps its memory. */
void world_run_until_idle(struct world *world);

__attribute__((format(printf, 2, 3))) void world_fail(struct world *world, const char *format, ...);
__attribute__((format(printf, 2, 3))) void world_log(const struct world *world, const char *format,
                                                     ...);
void world_trace(struct world *world, uint64_t value);
void world_note_progress(struct world *world);

static inline bool world_failed(const struct world *world)
{
    return world->failure[0] != '\0';
}

static inline bool world_healed(const struct world *world)
{
    return world->now >= world->heals_at;
}

static inline void world_disrupt(struct world *world, uint64_t duration)
{
    world->disrupted_until = MAX(world->disrupted_until, world->now + duration);
}

/* Zeroed memory that starts with a `struct fixture`, and is freed with the world. */
void *world_fixture(struct world *world, size_t size, void (*finish)(struct fixture *fixture));

void alarm_set(struct world *world, struct alarm *alarm, uint64_t delay,
               void (*ring)(struct alarm *alarm));
void alarm_clear(struct world *world, struct alarm *alarm);

static inline bool alarm_is_set(const struct alarm *alarm)
{
    return alarm->place != 0;
}

/* Rings those that are due. */
void alarms_fire(struct world *world);
uint64_t alarms_next(const struct world *world);

bool world_chance(struct world *world, uint32_t chance);

/* A chance that is 0 once the world has healed. */
bool world_fault_chance(struct world *world, uint32_t chance);

/* Both include their bounds. The second makes every order of magnitude as likely. */
uint64_t world_between(struct world *world, uint64_t least, uint64_t most);
uint64_t world_scale(struct world *world, uint64_t least, uint64_t most);
uint64_t world_pick(struct world *world, const uint64_t *choices, size_t count);

/* Passes on what an allocation returned, and ends the program if that is NULL. */
void *must_have(void *memory);

/* Memory that crosses page boundaries at the same offsets in every run, for replays' sake. */
void *allocate_repeatably(size_t size);

#endif
