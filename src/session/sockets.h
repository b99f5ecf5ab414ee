/* Opens and connects a session's sockets. Failures are left in the session, with their cure. */
#ifndef SESSION_SOCKETS_H
#define SESSION_SOCKETS_H

#include "session/session.h"

/* NULL on failure. */
struct sheaf_socket *sockets_new(struct session *session, enum sheaf_protocol protocol);

/* A bound socket, which listens if it is TCP. NULL on failure. */
struct sheaf_socket *sockets_serve(struct session *session, enum sheaf_protocol protocol,
                                   struct sheaf_endpoint local);

/* Waits up to `timeout`, and leaves no handler set. A failure frees the socket. NULL fails. */
bool sockets_connect(struct session *session, struct sheaf_socket *socket,
                     struct sheaf_endpoint remote, uint64_t timeout);

/* Reports that `action`, such as "connect to", failed for `remote` with -errno. Returns false. */
bool sockets_fail(struct session *session, const char *action, const struct sheaf_endpoint *remote,
                  int error);

struct sheaf_tcp_info sockets_info(const struct sheaf_socket *socket);

/* How many bytes of writes keep the path full. */
uint64_t sockets_send_target(const struct sheaf_socket *socket);

/* Whether `address` is our own, and a loop link leads there. */
bool sockets_loop_back(struct session *session, const struct sheaf_address *address);

/* Fails if the only link is a loop link. */
bool sockets_reach_others(struct session *session);

#endif
