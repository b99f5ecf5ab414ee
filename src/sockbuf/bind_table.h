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

/* Whether their SO_REUSEADDR or SO_REUSEPORT lets `socket` have the same port as `other`. */
bool bind_table_can_share(const struct sheaf_socket *socket, const struct sheaf_socket *other);

/* Lets a bound socket listen. -EADDRINUSE if it cannot share the port with one that does. */
int bind_table_claim(const struct bind_table *bind_table, struct sheaf_socket *socket);

/*
 * Whether a socket on this port is bound to the address or a wildcard for it, and has no peer other
 * than `remote`, which may be NULL.
 */
bool bind_table_matches(const struct sheaf_socket *socket, const struct endpoint *local,
                        const struct endpoint *remote);

/*
 * Returns a socket that matches, or NULL. Of several, it prefers a listener, and then the most
 * specific. Among equals with SO_REUSEPORT, a hash of `remote` decides.
 */
struct sheaf_socket *bind_table_find(const struct bind_table *bind_table,
                                     const struct endpoint *local, const struct endpoint *remote);

#endif
