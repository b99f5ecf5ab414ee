#include "sim/scenario.h"

#include <inttypes.h>

static void add_allocation_faults(struct scenario *scenario)
{
    struct world *world = scenario->world;
    LIST_EACH (entry, &world->nodes) {
        struct node *node = CONTAINER_OF(entry, struct node, entry);
        if (!often(world, 20))
            continue;
        node->refusal = (uint32_t)world_scale(world, 200, 10 * PERCENT);
        if (often(world, 40)) {
            node->refusal /= 8;
            node->refusal_burst = MIN(4 * scenario->round_trip, SECOND);
        }
    }
}

void scenario_play(struct world *world)
{
    struct scenario scenario = {.world = world};
    scenario.round_trip = world_scale(world, 4 * MICROSECOND, 200 * MILLISECOND);
    scenario.fault_period = world_scale(world, 500 * MILLISECOND, 8 * SECOND);
    world->heals_at = world->now + scenario.fault_period;
    LOG(world, "faults last %" PRIu64 " ms", scenario.fault_period / MILLISECOND);
    scenario_build_networks(&scenario);
    scenario_add_applications(&scenario);
    add_allocation_faults(&scenario);
    if (often(world, 8)) {
        world_run_for(world, world_scale(world, scenario.round_trip, 40 * scenario.round_trip));
    } else {
        world_run_applications(world);
        world_run_until_idle(world);
    }
    LIST_EACH (entry, &world->nodes)
        node_check_drops(CONTAINER_OF(entry, struct node, entry));
    world_finish(world);
}
