/*
 * What posted reads held where a device is about to put a frame that nobody has seen yet. A byte is
 * saved once, however many reads of the device find nothing or fall short of it.
 */
#ifndef LINK_READ_BACKUP_H
#define LINK_READ_BACKUP_H

#include "buf/pool.h"
#include "link/tcp_flow.h"

/* A zeroed one holds nothing. */
struct backup {
    struct store *store; /* a cluster, indexed by the low bits of the sequence number */
    struct tcp_flow_key key;
    uint64_t layout;
    uint32_t sequence; /* of the first byte that is saved */
    uint32_t length;
};

/* False without memory. */
bool read_backup_reserve(struct backup *backup, struct pool *pool);
void read_backup_destroy(struct backup *backup);

/* The spaces have at most CLUSTER_MAX bytes in all. */
void read_backup_save(struct backup *backup, struct pool *pool, const struct tcp_flow_key *key,
                      const struct tcp_flow_state *aim);

/* Puts back all but the first `skipped` bytes. `aim` is the latest saved, and may be shorter now.
 */
void read_backup_restore(const struct backup *backup, const struct tcp_flow_state *aim,
                         size_t skipped);

#endif
