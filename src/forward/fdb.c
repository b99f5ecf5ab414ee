#include "forward/fdb.h"

#include "net/internal.h"

#define AGEING_INTERVAL (30 * SECOND)

static struct fdb_entry *entry_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct fdb_entry, port_node);
}

static void remove_entry(struct fdb *fdb, struct fdb_entry *entry)
{
    net_invalidate_paths(fdb->net);
    entry->port->fdb_entry_count--;
    list_remove(&entry->port_node);
    table_remove(&fdb->table, &entry->table_node);
    memory_release(&fdb->runtime->memory, entry, sizeof *entry);
}

/* The link says when such a host goes, and flooding would show its frames to all the others. */
static bool is_exempt_from_ageing(const struct switch_port *port)
{
    return port->link && port->link->device->caps.peer == LINK_PEER_HOST &&
           port->fdb_entry_count <= FDB_ENTRIES_PER_PORT;
}

static void age_entries(struct timer *timer)
{
    struct fdb *fdb = CONTAINER_OF(timer, struct fdb, ageing_timer);
    struct table_node *next = NULL;
    for (struct table_node *node = table_walk(&fdb->table, NULL); node; node = next) {
        struct fdb_entry *entry = CONTAINER_OF(node, struct fdb_entry, table_node);
        next = table_walk(&fdb->table, node);
        if (is_exempt_from_ageing(entry->port))
            entry->expires = NEVER;
        else if (entry->expires <= fdb->runtime->now || entry->expires == NEVER)
            remove_entry(fdb, entry);
    }
    if (fdb->table.count > 0)
        net_arm(fdb->net, timer, AGEING_INTERVAL);
}

int fdb_init(struct fdb *fdb, struct net *net)
{
    struct runtime *runtime = net->runtime;
    *fdb = (struct fdb){.net = net, .runtime = runtime, .ageing_timer.fire = age_entries};
    for (size_t i = 0; i < ARRAY_LENGTH(fdb->hash_factors); i++)
        fdb->hash_factors[i] = runtime_random(runtime);
    return table_init(&fdb->table, &runtime->memory);
}

void fdb_destroy(struct fdb *fdb)
{
    net_disarm(fdb->net, &fdb->ageing_timer);
    table_destroy(&fdb->table);
}

static bool is_within_share(const struct fdb *fdb, const struct switch_port *port)
{
    return port->fdb_entry_count < FDB_ENTRIES_PER_PORT ||
           (port->fdb_entry_count + fdb->table.count < FDB_ENTRIES_SHARED &&
            !memory_is_tight(&fdb->runtime->memory));
}

static void attach(const struct fdb *fdb, struct fdb_entry *entry, struct switch_port *port)
{
    entry->port = port;
    entry->expires = fdb->runtime->now + FDB_AGEING_TIME;
    list_append(&port->fdb_entries, &entry->port_node);
    port->fdb_entry_count++;
}

void fdb_learn(struct fdb *fdb, uint64_t key, struct switch_port *port)
{
    struct fdb_entry *entry = fdb_find(fdb, key);
    if (entry && entry->port->link)
        net_count(fdb->net, EVENT_STATION_MOVES);
    if (entry)
        remove_entry(fdb, entry);
    entry =
        is_within_share(fdb, port) ? memory_allocate(&fdb->runtime->memory, sizeof *entry) : NULL;
    if (!entry) {
        net_count(fdb->net, EVENT_STATIONS_REFUSED);
        return;
    }
    entry->key = key;
    attach(fdb, entry, port);
    table_insert(&fdb->table, &entry->table_node, fdb_hash(fdb, key));
    if (!timer_is_armed(&fdb->ageing_timer))
        net_arm(fdb->net, &fdb->ageing_timer, AGEING_INTERVAL);
}

void fdb_flush(struct fdb *fdb, struct switch_port *port)
{
    LIST_EACH (node, &port->fdb_entries)
        remove_entry(fdb, entry_of(node));
}

void fdb_move_all(struct fdb *fdb, struct switch_port *port, struct switch_port *blackhole)
{
    net_invalidate_paths(fdb->net);
    for (struct list_node *node; (node = list_pop(&port->fdb_entries));) {
        attach(fdb, entry_of(node), blackhole);
        if (blackhole->fdb_entry_count > FDB_BLACKHOLE_MAX)
            remove_entry(fdb, entry_of(list_first(&blackhole->fdb_entries)));
    }
    port->fdb_entry_count = 0;
}
