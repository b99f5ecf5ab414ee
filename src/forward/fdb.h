/*
 * A bridge's forwarding database (FDB) says on which port each MAC address was learnt, for each
 * VLAN. Entries age out, and each port has a share of the table.
 */
#ifndef FORWARD_FDB_H
#define FORWARD_FDB_H

#include "base/hash_table.h"
#include "forward/forwarder.h"

#define FDB_AGEING_TIME (300 * SECOND)

/* A port learns while it has fewer entries than are left of the shared ones, or than its own. */
#define FDB_ENTRIES_SHARED 32768
#define FDB_ENTRIES_PER_PORT 16
#define FDB_BLACKHOLE_MAX 4096

struct fdb_entry {
    struct table_node table_node;
    uint64_t key;
    uint64_t expires;
    struct switch_port *port;
    struct list_node port_node;
};

struct fdb {
    struct net *net;
    struct runtime *runtime;
    uint64_t hash_factors[3];
    struct table table;
    struct timer ageing_timer;
};

int fdb_init(struct fdb *fdb, struct net *net);

/* Every port must have been flushed. */
void fdb_destroy(struct fdb *fdb);

static inline uint64_t fdb_key(const uint8_t mac[MAC_SIZE], uint16_t vlan)
{
    uint32_t front;
    uint16_t back;
    memcpy(&front, mac, sizeof front);
    memcpy(&back, mac + sizeof front, sizeof back);
    return (uint64_t)vlan << 48 | (uint64_t)back << 32 | front;
}

/* Multiply, add and shift is universal under secret factors, and much cheaper than SipHash. */
static inline uint32_t fdb_hash(const struct fdb *fdb, uint64_t key)
{
    const uint64_t *factors = fdb->hash_factors;
    return (uint32_t)((factors[0] * (uint32_t)key + factors[1] * (key >> 32) + factors[2]) >> 32);
}

/* The entry may have expired. */
static inline struct fdb_entry *fdb_find(const struct fdb *fdb, uint64_t key)
{
    TABLE_EACH_MATCH (node, &fdb->table, fdb_hash(fdb, key)) {
        if (CONTAINER_OF(node, struct fdb_entry, table_node)->key == key)
            return CONTAINER_OF(node, struct fdb_entry, table_node);
    }
    return NULL;
}

/* Returns NULL for an unknown address. A group address is never learnt. */
static inline struct switch_port *fdb_lookup(const struct fdb *fdb, uint64_t key)
{
    const struct fdb_entry *entry = fdb_find(fdb, key);
    return entry && entry->expires > fdb->runtime->now ? entry->port : NULL;
}

/*
 * The link of that port, if it has `pool`, or else NULL. One with another pool belongs to another
 * thread, which may be renewing the entry.
 */
static inline struct link_queue *fdb_lookup_link(const struct fdb *fdb, uint64_t key,
                                                 const struct pool *pool)
{
    const struct fdb_entry *entry = fdb_find(fdb, key);
    struct link_queue *link = entry ? entry->port->link : NULL;
    return link && link->pool == pool && entry->expires > fdb->runtime->now ? link : NULL;
}

/* Renews an address that was learnt on `port`. Returns false for any other. */
static inline bool fdb_refresh(const struct fdb *fdb, uint64_t key, const struct switch_port *port)
{
    struct fdb_entry *entry = fdb_find(fdb, key);
    if (!entry || entry->port != port)
        return false;
    /* The time stands still for workers, so they rarely write a cache line that others read. */
    if (entry->expires != fdb->runtime->now + FDB_AGEING_TIME)
        entry->expires = fdb->runtime->now + FDB_AGEING_TIME;
    return true;
}

/* For an address that fdb_refresh() refused. Beyond the port's share it becomes unknown. */
void fdb_learn(struct fdb *fdb, uint64_t key, struct switch_port *port);
void fdb_flush(struct fdb *fdb, struct switch_port *port);

/* Moves a port's entries to `blackhole` for one more ageing time. The oldest there give way. */
void fdb_move_all(struct fdb *fdb, struct switch_port *port, struct switch_port *blackhole);

#endif
