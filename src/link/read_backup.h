/*
 * Saves what posted reads hold before a device writes a frame into them that may turn out to belong
 * elsewhere. Each byte is saved once, however many reads of the device fall short of it.
 */
#ifndef LINK_READ_BACKUP_H
#define LINK_READ_BACKUP_H

#include "buf/pool.h"
#include "link/tcp_flow.h"

/* A zeroed backup holds nothing. */
struct read_backup {
    struct store *store; /* a cluster, used as a ring that is indexed by sequence number */
    uint32_t rotation;   /* is added to that index */
    struct tcp_flow_key key;
    uint64_t layout;
    uint32_t sequence; /* of the first byte that is saved */
    uint32_t length;
};

/* Returns false without memory. */
bool read_backup_reserve(struct read_backup *backup, struct pool *pool);
void read_backup_destroy(struct read_backup *backup);

/* The target has at least one space, and at most CLUSTER_MAX bytes in all. */
void read_backup_save(struct read_backup *backup, struct pool *pool, const struct tcp_flow_key *key,
                      const struct tcp_flow_state *target);

/* Restores all but the first `skipped` bytes of the latest target, which may be shorter by now. */
void read_backup_restore(const struct read_backup *backup, const struct tcp_flow_state *target,
                         size_t skipped);

#endif
