/* What a bridge has learnt: behind which port each link address lies, in each VLAN. */
#ifndef FORWARD_FDB_H
#define FORWARD_FDB_H

#include "base/hash_table.h"
#include "net/net.h"
#include "wire/ethernet.h"

#define FDB_AGEING_TIME (300 * SECOND)

/* A port learns while it has fewer than are left of the shared ones, or fewer than its own. */
#define FDB_ENTRIES_SHARED 32768
#define FDB_ENTRIES_PER_PORT 16
#define FDB_ENTRIES_DEPARTED_MAX 4096

struct bridge_port {
    struct list_node node;
    struct bridge *bridge;
    struct interface *interface;
    struct link_queue *link;
    struct list stations;
    size_t station_count;
};

struct station {
    struct table_node entry;
    uint64_t key;
    uint64_t expires;
    struct bridge_port *port;
    struct list_node node;
};

struct stations {
    struct net *net;
    struct runtime *runtime;
    uint64_t factors[3];
    struct table table;
    struct slab slab;
    struct timer sweeper;
};

int fdb_init(struct stations *stations, struct net *net);

/* Every port's must be forgotten. */
void fdb_destroy(struct stations *stations);

static inline uint64_t fdb_key(const uint8_t mac[MAC_SIZE], uint16_t vlan)
{
    uint32_t front;
    uint16_t back;
    memcpy(&front, mac, sizeof front);
    memcpy(&back, mac + sizeof front, sizeof back);
    return (uint64_t)vlan << 48 | (uint64_t)back << 32 | front;
}

/* Multiply, add and shift: universal under secret factors, and much cheaper than SipHash. */
static inline uint32_t fdb_hash(const struct stations *stations, uint64_t key)
{
    const uint64_t *factors = stations->factors;
    return (uint32_t)((factors[0] * (uint32_t)key + factors[1] * (key >> 32) + factors[2]) >> 32);
}

/* It may have expired. */
static inline struct station *fdb_find(const struct stations *stations, uint64_t key)
{
    for (struct table_node *entry = table_find(&stations->table, fdb_hash(stations, key)); entry;
         entry = table_find_next(entry)) {
        if (CONTAINER_OF(entry, struct station, entry)->key == key)
            return CONTAINER_OF(entry, struct station, entry);
    }
    return NULL;
}

/* NULL if that is not known. */
static inline struct bridge_port *fdb_lookup(const struct stations *stations, uint64_t key)
{
    const struct station *station = fdb_find(stations, key);
    return station && station->expires > stations->runtime->now ? station->port : NULL;
}

/* Renews a station that is known to lie behind `port`. False for any other. */
static inline bool fdb_refresh(const struct stations *stations, uint64_t key,
                               const struct bridge_port *port)
{
    struct station *station = fdb_find(stations, key);
    if (!station || station->port != port)
        return false;
    station->expires = stations->runtime->now + FDB_AGEING_TIME;
    return true;
}

/* Past the port's share, or without memory, the station is unknown afterwards. */
void fdb_learn(struct stations *stations, uint64_t key, struct bridge_port *port);
void fdb_flush(struct stations *stations, struct bridge_port *port);

/* Moves a port's stations to `departed` for one more lifetime. There the oldest give way. */
void fdb_move_all(struct stations *stations, struct bridge_port *port,
                  struct bridge_port *departed);

#endif
