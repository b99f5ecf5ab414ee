/* A scenario is everything that one seed decides: the network, its faults and its applications. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include "sim/conversation.h"

#define SCENARIO_NETWORKS_MAX 3

struct scenario {
    struct world *world;
    struct port *networks[SCENARIO_NETWORKS_MAX]; /* one end of each */
    size_t network_count;
    uint64_t round_trip;   /* sets the scale of pauses and faults */
    uint64_t fault_period; /* how long faults last */
};

/* Plays the seed of a fresh world, and finishes the world. */
void scenario_play(struct world *world);

void scenario_build_networks(struct scenario *scenario);
void scenario_add_applications(struct scenario *scenario);

/* `value` in `percent` of all seeds, and else 0. */
static inline uint64_t sometimes(struct world *world, unsigned percent, uint64_t value)
{
    return world_chance(world, percent * PERCENT) ? value : 0;
}

static inline bool often(struct world *world, unsigned percent)
{
    return world_chance(world, percent * PERCENT);
}

#endif
