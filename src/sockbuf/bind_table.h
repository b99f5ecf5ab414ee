/* One protocol's bound ports, and its choice of ephemeral ones. */
#ifndef SOCKBUF_BIND_TABLE_H
#define SOCKBUF_BIND_TABLE_H

#include "sockbuf/socket.h"

#define EPHEMERAL_FIRST 32768U
#define EPHEMERAL_COUNT 32768U

struct bind_table {
    struct table table;
    struct runtime *runtime;
    struct net *net;
};

int bind_table_init(struct bind_table *bind_table, struct runtime *runtime, struct net *net);

/* Port 0 picks a random free one (RFC 6056). */
int bind_table_add(struct bind_table *bind_table, struct sheaf_socket *socket,
                   const struct endpoint *local);
void bind_table_remove(struct bind_table *bind_table, struct sheaf_socket *socket);

/* Ends a bound socket's sharing of its port. -EADDRINUSE if another has done so. */
int bind_table_claim(const struct bind_table *bind_table, struct sheaf_socket *socket);

/*
 * The socket that is bound to this address or a wildcard for it, and has no peer but `remote`,
 * which may be NULL. Of several, the one that has claimed the port or else fits most closely.
 */
struct sheaf_socket *bind_table_find(const struct bind_table *bind_table,
                                     const struct endpoint *local, const struct endpoint *remote);

#endif
