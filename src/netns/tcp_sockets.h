/* The TCP sockets of a guest's network namespace, as /proc/net lists them, seen from outside. */
#ifndef NETNS_TCP_SOCKETS_H
#define NETNS_TCP_SOCKETS_H

#include <stdbool.h>
#include <stdint.h>

#include "os/unix_socket.h"

struct socket_entry {
    uint16_t local_port;
    uint16_t remote_port;
    bool is_closing; /* its program has ended the stream, and its FIN is not acknowledged */
    uint32_t unacknowledged;
};

/* Zeroed, it is empty. */
struct socket_table {
    struct socket_entry *entries;
    size_t count;
    size_t capacity;
};

/* Inside the namespace: adds those of its two listings that exist. */
void socket_table_open(struct descriptors *descriptors);

/* Adds the sockets of one listing that can still send. */
void socket_table_read(struct socket_table *table, int listing);

/* NULL if there is none. */
const struct socket_entry *socket_table_find(const struct socket_table *table,
                                             const struct socket_entry *like);

void socket_table_free(struct socket_table *table);

#endif
