/* The bind table holds one protocol's bound ports, and chooses ephemeral ones. */
#ifndef SOCKBUF_BIND_TABLE_H
#define SOCKBUF_BIND_TABLE_H

#include "sockbuf/socket.h"

#define EPHEMERAL_FIRST 32768U
#define EPHEMERAL_COUNT 32768U

struct bind_table {
    struct table table; /* the port is its own hash, since only the application adds ports */
    struct runtime *runtime;
    struct net *net;
};

int bind_table_init(struct bind_table *bind_table, struct runtime *runtime, struct net *net);

/* Port 0 picks a random free one (RFC 6056). To unbind, remove the socket's entry from `table`. */
int bind_table_add(struct bind_table *bind_table, struct sheaf_socket *socket,
                   const struct endpoint *local);

/* Stops a bound socket from sharing its port, in order to listen. -EADDRINUSE if another has. */
int bind_table_claim(const struct bind_table *bind_table, struct sheaf_socket *socket);

/*
 * Returns the socket that is bound to this address or a wildcard for it, and has no peer other than
 * `remote`, which may be NULL. Of several, it prefers one that has claimed the port, and then the
 * most specific.
 */
struct sheaf_socket *bind_table_find(const struct bind_table *bind_table,
                                     const struct endpoint *local, const struct endpoint *remote);

#endif
