#include "workers/placement.h"

static struct work_unit *unit_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct work_unit, node);
}

static struct work_unit *leader_of(struct work_unit *unit)
{
    while (unit->leader != unit)
        unit = unit->leader;
    return unit;
}

unsigned placement_group(struct list *units)
{
    unsigned count = 0;
    LIST_EACH (node, units)
        unit_of(node)->leader = unit_of(node);
    LIST_EACH (node, units) {
        struct work_unit *unit = unit_of(node);
        if (!unit->partner || unit->sent_to_partners < PARTNER_PACKETS_MIN)
            continue;
        struct work_unit *own = leader_of(unit);
        struct work_unit *other = leader_of(unit->partner);
        if (own != other) {
            own->leader = other;
            other->cost += own->cost;
            own->cost = 0;
        }
    }
    LIST_EACH (node, units) {
        unit_of(node)->leader = leader_of(unit_of(node));
        count += unit_of(node)->cost >= UNIT_COST_MIN;
    }
    return count;
}

static struct work_unit *costliest_unplanned(struct list *units)
{
    struct work_unit *found = NULL;
    LIST_EACH (node, units) {
        struct work_unit *unit = unit_of(node);
        if (!unit->planned && unit->leader == unit && (!found || unit->cost > found->cost))
            found = unit;
    }
    return found;
}

/* The costliest goes first, to the worker with the least load. Idle units are spread by number. */
uint64_t placement_plan(struct list *units, unsigned workers)
{
    uint64_t loads[WORKERS_MAX + 1] = {0};
    unsigned counts[WORKERS_MAX + 1] = {0};
    uint64_t highest = 0;
    LIST_EACH (node, units) {
        struct work_unit *unit = unit_of(node);
        unit->planned = unit->cost < UNIT_COST_MIN && unit->thread <= workers ? unit->thread : 0;
        loads[unit->planned] += unit->cost;
        counts[unit->planned]++;
    }
    for (struct work_unit *unit; (unit = costliest_unplanned(units));) {
        const bool is_idle = unit->cost < UNIT_COST_MIN;
        unsigned best = unit->thread && unit->thread <= workers ? unit->thread : 1;
        for (unsigned other = 1; other <= workers; other++) {
            if (is_idle ? counts[other] < counts[best]
                        : loads[other] + UNIT_COST_MIN <= loads[best])
                best = other;
        }
        unit->planned = best;
        loads[best] += unit->cost;
        counts[best]++;
    }
    LIST_EACH (node, units) {
        unit_of(node)->planned = unit_of(node)->leader->planned;
        highest = MAX(highest, loads[unit_of(node)->planned]);
    }
    return highest;
}
