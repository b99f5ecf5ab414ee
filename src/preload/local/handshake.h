/* Gives a connection a channel, once its traffic is worth that and its peer has proved itself. */
#ifndef PRELOAD_LOCAL_HANDSHAKE_H
#define PRELOAD_LOCAL_HANDSHAKE_H

#include "preload/local/connection.h"

/* Counts a call that has moved `bytes`, and returns the sum. A lost count does no harm. */
static inline uint32_t handshake_add_traffic(int fd, size_t bytes)
{
    _Atomic uint32_t *traffic = &descriptors[fd].tcp.traffic;
    const size_t sum = atomic_load_explicit(traffic, memory_order_relaxed) + 1 + bytes / (32 * KIB);
    atomic_store_explicit(traffic, (uint32_t)MIN(sum, INT32_MAX), memory_order_relaxed);
    return (uint32_t)sum;
}

/* Call it while the connection has a `proof`, which it removes once the peer has seen it. */
void handshake_finish(struct connection *connection);

/* ---- These need the table's lock ---- */

/* Takes the next step for a candidate whose traffic has reached `next_attempt`. */
void handshake_attempt(int fd);

/* Undoes what was begun for a candidate. */
void handshake_cancel(int fd);

/* Call it when `fd` has lost its channel, but may get another. */
void handshake_restart(int fd);

/* Call it when any channel ends. What it has saved may be spent on others. */
void handshake_add_savings(int fd);

#endif
