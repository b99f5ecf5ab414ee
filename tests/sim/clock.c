/* Runs the virtual clock, which jumps to the next alarm or deadline, and detects stalls. */
#include "sim/node.h"

/* A SYN cookie's life, in which a stack may keep silent, and then the longest retransmission. */
#define STALL_TIMEOUT (190 * SECOND)
/* Longer than TIME-WAIT, an orphan's life and reassembly. */
#define RESTING_TIME (1200 * SECOND)

/* Lets every node do what is due, and returns when something is due next. */
static uint64_t run_instant(struct world *world)
{
    alarms_fire(world);
    uint64_t next = NEVER;
    LIST_EACH (entry, &world->nodes) {
        const uint64_t wake = node_run(CONTAINER_OF(entry, struct node, entry));
        next = MIN(next, wake);
    }
    return MIN(next, alarms_next(world));
}

void world_run_for(struct world *world, uint64_t duration)
{
    const uint64_t end = world->now + duration;
    for (uint64_t next = run_instant(world); next <= end && !world_failed(world);
         next = run_instant(world))
        world->now = next;
    if (!world_failed(world))
        world->now = end;
}

void world_run_applications(struct world *world)
{
    world_note_progress(world);
    for (uint64_t next = run_instant(world); world->unfinished && !world_failed(world);
         next = run_instant(world)) {
        const uint64_t since =
            world->heals_at == NEVER ? world->moved_at : MAX(world->moved_at, world->heals_at);
        if (next > since + STALL_TIMEOUT) {
            world_fail(world, "stall: %zu applications wait, and %s", world->unfinished,
                       next == NEVER ? "no timer is armed" : "get nowhere");
            return;
        }
        world->now = next;
    }
}

void world_run_until_idle(struct world *world)
{
    world_run_for(world, RESTING_TIME);
    LIST_EACH (entry, &world->nodes)
        node_check_idle_memory(CONTAINER_OF(entry, struct node, entry));
}
