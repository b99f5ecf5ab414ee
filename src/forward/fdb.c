/* A bridge's table of stations: learning, moves, each port's share, and ageing. */
#include "forward/fdb.h"

#include "net/internal.h"

#define SWEEP_INTERVAL (30 * SECOND)
#define IDLE_STATIONS 16

static void forget(struct stations *stations, struct station *station)
{
    net_invalidate_paths(stations->net);
    station->port->station_count--;
    list_remove(&station->node);
    table_remove(&stations->table, &station->entry);
    slab_put(&stations->slab, station);
}

/* Its link will tell when such a host goes, and a flood would show its frames to all. */
static bool is_lasting(const struct bridge_port *port)
{
    return port->link && port->link->device->abilities.peer == LINK_PEER_HOST &&
           port->station_count <= FDB_ENTRIES_PER_PORT;
}

static void sweep(struct timer *timer)
{
    struct stations *stations = CONTAINER_OF(timer, struct stations, sweeper);
    struct runtime *runtime = stations->runtime;
    struct table_node *next = NULL;
    for (struct table_node *entry = table_walk(&stations->table, NULL); entry; entry = next) {
        struct station *station = CONTAINER_OF(entry, struct station, entry);
        next = table_walk(&stations->table, entry);
        if (is_lasting(station->port))
            station->expires = NEVER;
        else if (station->expires <= runtime->now || station->expires == NEVER)
            forget(stations, station);
    }
    if (stations->table.count > 0)
        timer_arm(&runtime->timers, timer, runtime->now + SWEEP_INTERVAL);
}

int fdb_init(struct stations *stations, struct net *net)
{
    struct runtime *runtime = net->runtime;
    *stations = (struct stations){.net = net, .runtime = runtime, .sweeper.fire = sweep};
    for (size_t i = 0; i < ARRAY_LENGTH(stations->factors); i++)
        stations->factors[i] = runtime_random(runtime);
    slab_init(&stations->slab, &runtime->memory, sizeof(struct station), IDLE_STATIONS);
    return table_init(&stations->table, &runtime->memory);
}

void fdb_destroy(struct stations *stations)
{
    timer_cancel(&stations->runtime->timers, &stations->sweeper);
    slab_destroy(&stations->slab);
    table_destroy(&stations->table);
}

static bool has_share(const struct stations *stations, const struct bridge_port *port)
{
    return port->station_count < FDB_ENTRIES_PER_PORT ||
           (port->station_count + stations->table.count < FDB_ENTRIES_SHARED &&
            !memory_is_tight(&stations->runtime->memory));
}

static void add(struct stations *stations, uint64_t key, struct bridge_port *port)
{
    struct runtime *runtime = stations->runtime;
    struct station *station = has_share(stations, port) ? slab_get(&stations->slab) : NULL;
    if (!station) {
        runtime->counters.events[EVENT_STATIONS_REFUSED]++;
        return;
    }
    *station =
        (struct station){.key = key, .expires = runtime->now + FDB_AGEING_TIME, .port = port};
    table_insert(&stations->table, &station->entry, fdb_hash(stations, key));
    list_append(&port->stations, &station->node);
    port->station_count++;
    if (!timer_is_armed(&stations->sweeper))
        timer_arm(&runtime->timers, &stations->sweeper, runtime->now + SWEEP_INTERVAL);
}

void fdb_learn(struct stations *stations, uint64_t key, struct bridge_port *port)
{
    if (fdb_refresh(stations, key, port))
        return;
    struct station *station = fdb_find(stations, key);
    if (station) {
        stations->runtime->counters.events[EVENT_STATION_MOVES] += station->port->link != NULL;
        forget(stations, station);
    }
    add(stations, key, port);
}

void fdb_flush(struct stations *stations, struct bridge_port *port)
{
    LIST_EACH (node, &port->stations)
        forget(stations, CONTAINER_OF(node, struct station, node));
}

void fdb_move_all(struct stations *stations, struct bridge_port *port, struct bridge_port *departed)
{
    net_invalidate_paths(stations->net);
    for (struct list_node *node; (node = list_pop(&port->stations));) {
        struct station *station = CONTAINER_OF(node, struct station, node);
        station->port = departed;
        station->expires = stations->runtime->now + FDB_AGEING_TIME;
        list_append(&departed->stations, node);
        if (++departed->station_count > FDB_ENTRIES_DEPARTED_MAX)
            forget(stations, CONTAINER_OF(list_first(&departed->stations), struct station, node));
    }
    port->station_count = 0;
}
