/* Draws a seed's conversations and datagrams. Most seeds are small, and a few are large. */
#include "sim/datagrams.h"
#include "sim/scenario.h"

#define SERVICE_PORT 80
#define FIXED_PORT 2000
/* Tiny calls and tiny windows go with short streams, so that no seed takes long. */
#define CALLS_MAX 150
#define WINDOWS_MAX 200

struct generator {
    struct scenario *scenario;
    struct world *world;
    uint64_t largest; /* stream */
    struct service *services[SCENARIO_NETWORKS_MAX][2];
    uint16_t count;
};

static uint64_t draw_buffer(const struct generator *generator)
{
    const uint64_t least = MAX(2 * KIB, generator->largest / WINDOWS_MAX);
    return often(generator->world, 35)
               ? world_scale(generator->world, least, MAX(256 * KIB, 4 * generator->largest))
               : 0;
}

static void draw_options(const struct generator *generator, uint64_t options[OPTION_COUNT])
{
    struct world *world = generator->world;
    options[SHEAF_NO_DELAY] = often(world, 40);
    options[SHEAF_SEND_BUFFER] = draw_buffer(generator);
    options[SHEAF_RECEIVE_BUFFER] = draw_buffer(generator);
    options[SHEAF_CONGESTION] = often(world, 35) ? SHEAF_BBR : SHEAF_CUBIC;
    options[SHEAF_ECN] = often(world, 40);
    if (often(world, 10))
        options[SHEAF_MAX_SEGMENT] =
            world_scale(world, generator->largest > MIB ? 1000 : 256, 9000);
    if (often(world, 8)) {
        options[SHEAF_KEEPALIVE] = world_scale(world, SECOND, 10 * SECOND);
        options[SHEAF_KEEPALIVE_INTERVAL] = SECOND;
        options[SHEAF_KEEPALIVE_PROBES] = world_between(world, 1, 5);
    }
    if (often(world, 6))
        options[SHEAF_USER_TIMEOUT] = world_scale(world, 4 * SECOND, 20 * SECOND);
}

static void draw_manner(const struct generator *generator, struct io_plan *io_plan, unsigned modes,
                        uint64_t bytes)
{
    struct world *world = generator->world;
    const uint64_t pause_most = MIN(50 * generator->scenario->round_trip, SECOND);
    io_plan->modes = (unsigned)world_between(world, 1, modes);
    io_plan->size = world_scale(world, bytes / CALLS_MAX + 1, MIN(2 * bytes + 16, 2 * MIB));
    io_plan->uneven = often(world, 70);
    io_plan->depth = (unsigned)PICK(world, 1, 2, 2, 4, 16);
    if (often(world, 20))
        io_plan->delay = world_scale(world, MICROSECOND, 2 * SECOND);
    io_plan->pause = (uint32_t)PICK(world, 0, 0, 5 * PERCENT, 30 * PERCENT, ALWAYS);
    io_plan->pause_time = world_scale(world, MICROSECOND, pause_most);
    io_plan->cancel = (uint32_t)PICK(world, 0, 0, 5 * PERCENT, 30 * PERCENT);
}

static void draw_habits(const struct generator *generator, struct app_plan *app_plan,
                        uint64_t incoming)
{
    struct world *world = generator->world;
    draw_manner(generator, &app_plan->writing, IO_PLAIN | IO_POSTED, app_plan->total);
    draw_manner(generator, &app_plan->reading, IO_PLAIN | IO_POSTED | IO_PEEK, incoming);
    draw_options(generator, app_plan->options);
    app_plan->ending = (enum ending)world_between(world, END_SHUT_AND_WAIT, END_COUNT_BYTES);
    app_plan->uses_link_memory = often(world, 50);
    app_plan->eager = often(world, 50);
    app_plan->aborts = often(world, 50);
    if (often(world, 7))
        app_plan->quit_step = world_scale(world, 1, 100);
    if (often(world, 6))
        app_plan->quit_delay = world_scale(world, 1 + generator->scenario->round_trip / 8,
                                           30 * generator->scenario->round_trip);
}

static uint64_t draw_total(const struct generator *generator)
{
    struct world *world = generator->world;
    if (often(world, 15))
        return 0;
    return world_scale(world, often(world, 70) ? generator->largest / 16 : 1, generator->largest);
}

/* Whether `app` waits for an end of stream that `other` would never send first. */
static bool waits_in_vain(const struct app_plan *app, const struct app_plan *other)
{
    if (app->ending == END_REPLY)
        return other->ending > END_SHUT_AND_LEAVE;
    return app->ending == END_FOLLOW && other->ending == END_FOLLOW;
}

static void draw_parties(const struct generator *generator, struct conversation_plan *plan)
{
    plan->client.total = draw_total(generator);
    plan->server.total = draw_total(generator);
    draw_habits(generator, &plan->client, plan->server.total);
    draw_habits(generator, &plan->server, plan->client.total);
    if (waits_in_vain(&plan->server, &plan->client))
        plan->client.ending = END_SHUT_AND_WAIT;
    if (waits_in_vain(&plan->client, &plan->server))
        plan->server.ending = END_SHUT_AND_LEAVE;
}

static struct service *service_at(struct generator *generator, size_t network, size_t side,
                                  struct node *node)
{
    struct service **service = &generator->services[network][side];
    if (!*service) {
        uint64_t options[OPTION_COUNT] = {0};
        draw_options(generator, options);
        const unsigned backlog = (unsigned)PICK(generator->world, 1, 4, 128, 128, 128);
        *service = service_new(node, (uint16_t)(SERVICE_PORT + network), backlog, options);
    }
    return *service;
}

static void add_conversation(struct generator *generator)
{
    struct world *world = generator->world;
    const struct scenario *scenario = generator->scenario;
    const size_t network = world_between(world, 0, scenario->network_count - 1);
    const size_t side = often(world, 50);
    struct conversation_plan plan = {0};
    plan.port = side ? scenario->networks[network]->peer : scenario->networks[network];
    plan.ipv6 = port_has_ipv6(plan.port) && often(world, 45);
    plan.delay = often(world, 50) ? world_scale(world, 1, 20 * scenario->round_trip) : 0;
    const bool simultaneous = often(world, 8);
    if (!simultaneous)
        plan.service = service_at(generator, network, side, plan.port->peer->node);
    if (simultaneous || often(world, 20))
        plan.client_port = (uint16_t)(FIXED_PORT + generator->count++);
    do {
        plan.client = plan.server = (struct app_plan){0};
        draw_parties(generator, &plan);
        plan.after = conversation_new(&plan);
    } while (!simultaneous && often(world, 15));
}

static void add_exchange(struct generator *generator)
{
    struct world *world = generator->world;
    const struct scenario *scenario = generator->scenario;
    struct exchange_plan plan = {.number = (uint16_t)(FIXED_PORT + generator->count++)};
    plan.port = scenario->networks[world_between(world, 0, scenario->network_count - 1)];
    plan.ipv6 = port_has_ipv6(plan.port) && often(world, 50);
    plan.connected = often(world, 50);
    plan.gap = world_scale(world, 1, scenario->round_trip);
    plan.count = world_scale(world, 1, EXCHANGE_DATAGRAMS_MAX);
    for (size_t i = 0; i < plan.count; i++)
        plan.lengths[i] = often(world, 3) ? DATAGRAM_MAX : world_scale(world, 1, 16 * KIB) - 1;
    exchange_new(&plan);
}

void scenario_add_applications(struct scenario *scenario)
{
    struct world *world = scenario->world;
    struct generator generator = {.scenario = scenario, .world = world};
    uint64_t count = world_scale(world, 1, 5);
    generator.largest = world_scale(world, 4 * KIB, 512 * KIB);
    if (often(world, 4)) {
        count = world_between(world, 10, 40);
        generator.largest = world_scale(world, KIB, 512 * KIB);
    } else if (world_chance(world, PERCENT / 4)) {
        count = world_between(world, 60, 120);
        generator.largest = 64 * KIB;
    } else if (often(world, 3)) {
        generator.largest = world_scale(world, MIB, 4 * MIB);
    }
    while (count--)
        add_conversation(&generator);
    while (often(world, 20))
        add_exchange(&generator);
}
