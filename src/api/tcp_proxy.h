/*
 * With these calls a TCP proxy passes errors, keep-alives and back-pressure from one side to the
 * other. They extend sheaf_intercept().
 */
#ifndef API_TCP_PROXY_H
#define API_TCP_PROXY_H

#include <sheaf/core.h>

#include "api/net_types.h"

/* ---- Opening ---- */

/* Returns the IP fields of an intercepted connection's SYN. */
struct ip_params stack_syn_params(const struct sheaf_socket *socket);

/*
 * Like sheaf_abort(), but reports `error` to a client whose SYN is unanswered: -ECONNREFUSED with a
 * reset, -ETIMEDOUT with silence, and any other with ICMP, as in `struct icmp_error_info`.
 * `reporter` is the source of that ICMP message, or NULL.
 */
void stack_reject(struct sheaf_socket *socket, int error, const struct sheaf_address *reporter);

/* Connects a new socket from any host's address. Port 0 picks a port. -EADDRINUSE on a clash. */
int stack_connect_as(struct sheaf_socket *socket, const struct sheaf_endpoint *local,
                     const struct sheaf_endpoint *remote);

/*
 * Says that the peer is on this machine. Nothing is paced then, because no queue lies in between.
 * An ACK waits for a reply more often, but for only half a millisecond.
 */
void stack_set_peer_local(struct sheaf_socket *socket);

/* ---- Keep-alives ---- */

/* An event beside SHEAF_READABLE: the peer has sent a keep-alive, which is not answered yet. */
#define SOCKET_KEEPALIVE 0x80U

/* From now on a keep-alive raises SOCKET_KEEPALIVE, and waits for stack_answer_keepalive(). */
void stack_defer_keepalives(struct sheaf_socket *socket);
void stack_answer_keepalive(struct sheaf_socket *socket);

/* ---- Flow control ---- */

/*
 * Returns how much the peer's window takes beyond what is queued, up to `most`, which is at least
 * 64 KiB. After a result of 0, SHEAF_WRITABLE reports room, and a closed window is probed although
 * nothing is queued.
 */
size_t stack_peer_window_room(struct sheaf_socket *socket, size_t most);

/*
 * While the receive window is paused, reading does not open it. What was advertised stays valid.
 * Each call that pauses also compacts the unread bytes, so that they take little memory.
 */
void stack_pause_window(struct sheaf_socket *socket, bool paused);

/*
 * Drops the unread bytes that are not acknowledged yet, and shrinks the window. The peer sends them
 * again, but perhaps only after a long timeout. It does nothing once the peer's FIN has arrived.
 */
void stack_drop_unacknowledged(struct sheaf_socket *socket);

#endif
