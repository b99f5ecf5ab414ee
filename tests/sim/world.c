#include "sim/world.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/node.h"

#define PAGE ((size_t)4096)

void *must_have(void *memory)
{
    if (!memory) {
        fputs("the simulator itself is out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *allocate_repeatably(size_t size)
{
    size_t alignment = 16;
    while (alignment < MIN(size, PAGE))
        alignment *= 2;
    void *memory = NULL;
    return must_have(posix_memalign(&memory, alignment, size) == 0 ? memory : NULL);
}

void world_init(struct world *world, uint64_t seed)
{
    *world = (struct world){
        .now = WORLD_START, .prng = {seed}, .heals_at = NEVER, .moved_at = WORLD_START};
    list_init(&world->nodes);
    list_init(&world->fixtures);
}

void *world_fixture(struct world *world, size_t size, void (*finish)(struct fixture *fixture))
{
    struct fixture *fixture = must_have(calloc(1, size));
    fixture->finish = finish;
    list_append(&world->fixtures, &fixture->node);
    return fixture;
}

void world_finish(struct world *world)
{
    world->ending = true;
    LIST_EACH (entry, &world->nodes)
        node_free_stack(CONTAINER_OF(entry, struct node, entry));
    LIST_EACH (entry, &world->fixtures) {
        struct fixture *fixture = CONTAINER_OF(entry, struct fixture, node);
        if (fixture->finish)
            fixture->finish(fixture);
    }
    LIST_EACH (entry, &world->fixtures)
        free(CONTAINER_OF(entry, struct fixture, node));
    free(world->alarms);
}

static double seconds(const struct world *world)
{
    return (double)(world->now - WORLD_START) / (double)SECOND;
}

void world_fail(struct world *world, const char *format, ...)
{
    if (world_failed(world))
        return;
    const int used = snprintf(world->failure, sizeof world->failure, "at %.6f s: ", seconds(world));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(world->failure + used, sizeof world->failure - (size_t)used, format, arguments);
    va_end(arguments);
    LOG(world, "FAILED %s", world->failure);
}

void world_log(const struct world *world, const char *format, ...)
{
    printf("%11.6f ", seconds(world));
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void world_trace(struct world *world, uint64_t value)
{
    struct prng mixer = {(world->trace + world->now) ^ value};
    world->trace = prng_next(&mixer);
}

void world_note_progress(struct world *world)
{
    world->moved_at = world->now;
    world->idle_polls = 0;
}

bool world_chance(struct world *world, uint32_t chance)
{
    return chance && prng_below(&world->prng, ALWAYS) < chance;
}

bool world_fault_chance(struct world *world, uint32_t chance)
{
    return !world_healed(world) && world_chance(world, chance);
}

uint64_t world_between(struct world *world, uint64_t least, uint64_t most)
{
    return least + prng_below(&world->prng, most - least + 1);
}

uint64_t world_scale(struct world *world, uint64_t least, uint64_t most)
{
    unsigned doublings = 0;
    while (least << (doublings + 1) <= most)
        doublings++;
    const uint64_t low = least << world_between(world, 0, doublings);
    return world_between(world, low, MIN(2 * low - 1, most));
}

uint64_t world_pick(struct world *world, const uint64_t *choices, size_t count)
{
    return choices[prng_below(&world->prng, count)];
}
