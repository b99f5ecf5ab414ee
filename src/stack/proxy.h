/* For a TCP proxy that lets its peer feel the path and the receiver behind it. */
#ifndef STACK_PROXY_H
#define STACK_PROXY_H

#include "tcp/proxy.h"

/* Of a socket that came from sheaf_intercept(). */
struct syn_marks stack_syn_marks(const struct sheaf_socket *socket);

/* Like stack_turn_down(), with ICMP from `reporter`. -ETIME says that the hop limit ran out. */
void stack_turn_down_as(struct sheaf_socket *socket, int error,
                        const struct sheaf_address *reporter);

/* From now on a keep-alive raises SOCKET_KEEPALIVE, and waits for stack_answer_keepalive(). */
void stack_defer_keepalives(struct sheaf_socket *socket);
void stack_answer_keepalive(struct sheaf_socket *socket);

/*
 * While it is paused, reading does not open the window. What was offered stays offered. Pausing,
 * also again, packs the unread bytes into little memory.
 */
void stack_pause_window(struct sheaf_socket *socket, bool paused);

/*
 * Drops the unread bytes that were not acknowledged yet, and takes the window back. The peer sends
 * them again, but perhaps only after a long time-out. It does nothing once the peer's FIN has come.
 */
void stack_drop_unacknowledged(struct sheaf_socket *socket);

#endif
