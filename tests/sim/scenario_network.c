/*
 * Draws a seed's nodes, ports and wires. Each draw is a statement of its own, because C leaves the
 * order of initialisers and arguments open, and a seed must replay under any compiler.
 */
#include "sim/scenario.h"

static uint32_t draw_chance(struct world *world, unsigned percent, uint32_t most)
{
    return often(world, percent) ? (uint32_t)world_scale(world, most / 64, most) : 0;
}

static void draw_faults(const struct scenario *scenario, struct wire_plan *wire)
{
    struct world *world = scenario->world;
    wire->loss = draw_chance(world, 50, 30 * PERCENT);
    wire->syn_loss = (uint32_t)sometimes(world, 15, 50 * PERCENT);
    wire->fin_loss = (uint32_t)sometimes(world, 20, 60 * PERCENT);
    wire->update_loss = (uint32_t)sometimes(world, 30, 80 * PERCENT);
    wire->link_down = draw_chance(world, 20, 5 * PERCENT);
    wire->link_down_time = world_scale(world, scenario->round_trip, 3 * SECOND);
    wire->duplication = draw_chance(world, 25, 30 * PERCENT);
    wire->reordering = draw_chance(world, 35, 50 * PERCENT);
    wire->max_lateness = world_scale(world, scenario->round_trip / 4, 5 * scenario->round_trip);
    if (often(world, 10))
        wire->max_lateness = 2 * SECOND;
    wire->corruption = draw_chance(world, 20, 20 * PERCENT);
    wire->marking = draw_chance(world, 30, 50 * PERCENT);
}

static void draw_wire(const struct scenario *scenario, struct wire_plan *wire, uint32_t mtu)
{
    struct world *world = scenario->world;
    wire->delay = world_between(world, scenario->round_trip / 4, scenario->round_trip / 2);
    wire->cuts = often(world, 50);
    wire->pads = often(world, 50);
    if (often(world, 35)) {
        wire->rate = world_scale(world, 4000000, 10000000000);
        wire->queue = world_scale(world, 8 * KIB, 256 * KIB);
    }
    if (often(world, 12)) {
        wire->path_mtu = (uint32_t)world_scale(world, mtu >= 1280 ? 1280 : 576, mtu);
        wire->black_hole = often(world, 40);
    }
}

static void draw_ring(const struct scenario *scenario, struct port_plan *plan)
{
    struct world *world = scenario->world;
    const size_t least = (CLUSTER_LEAD + plan->mtu + ETHERNET_SIZE + SLOT_SIZE - 1) / SLOT_SIZE;
    plan->ring.slots = PICK(world, 36, 64, 256);
    plan->ring.segments = often(world, 50) ? 18 : world_between(world, least, 18);
    plan->ring.region_size = PICK(world, 0, 0, 512 * KIB, 8 * MIB);
    plan->ring.hold_time =
        world_scale(world, MICROSECOND, MIN(8 * scenario->round_trip, SECOND / 20));
}

static uint32_t draw_mtu(struct world *world)
{
    if (often(world, 15))
        return (uint32_t)world_scale(world, 576, 65521);
    return (uint32_t)PICK(world, 576, 1280, 1500, 1500, 1500, 1500, 9000, 20000, 65521);
}

static void join(struct scenario *scenario, struct node *first, struct node *second)
{
    struct world *world = scenario->world;
    struct node *nodes[2] = {first, second};
    struct port_plan plans[2] = {0};
    const uint32_t mtu = draw_mtu(world);
    const bool bare_ip = often(world, 25);
    const bool faulty = often(world, 80);
    const unsigned stripped = often(world, 25) ? (unsigned)world_between(world, 1, STRIP_ALL) : 0;
    for (size_t i = 0; i < 2; i++) {
        struct port_plan *plan = &plans[i];
        plan->mtu = often(world, 15) ? draw_mtu(world) : mtu;
        plan->bare_ip = bare_ip;
        plan->checksum = often(world, 70);
        plan->segmentation = plan->checksum && often(world, 70);
        if (nodes[i]->plan.paged && often(world, 85))
            draw_ring(scenario, plan);
        else
            plan->device = often(world, 50);
        draw_wire(scenario, &plan->wire, plan->mtu);
        plan->wire.stripped = stripped;
        if (!faulty)
            continue;
        draw_faults(scenario, &plan->wire);
        plan->stall = draw_chance(world, 20, 20 * PERCENT);
        plan->stall_time = world_scale(world, scenario->round_trip, SECOND);
    }
    struct port *port = ports_join(nodes, plans, (uint8_t)scenario->network_count);
    scenario->networks[scenario->network_count++] = port;
    if (faulty && often(world, 30)) {
        const uint64_t delay =
            world_scale(world, scenario->round_trip / 2, scenario->fault_period / 2);
        const uint64_t duration = world_scale(world, MICROSECOND, scenario->fault_period / 2);
        (often(world, 50) ? port_plan_restart : port_plan_replacement)(port, delay, duration);
    }
}

static struct node *draw_node(struct world *world)
{
    struct node_plan plan = {0};
    plan.memory_limit = PICK(world, 0, 0, 0, MIB, MIB, 2 * MIB);
    plan.paged = often(world, 35);
    plan.lateness = PICK(world, 0, 0, 0, 50 * MICROSECOND, 2 * MILLISECOND);
    return node_new(world, &plan);
}

void scenario_build_networks(struct scenario *scenario)
{
    struct world *world = scenario->world;
    struct node *first = draw_node(world);
    struct node *second = draw_node(world);
    join(scenario, first, second);
    if (!often(world, 20))
        return;
    struct node *third = draw_node(world);
    join(scenario, first, third);
    if (often(world, 50))
        join(scenario, second, third);
}
