/* Unpublished: what a layer of BSD sockets needs of a stack, beside <sheaf/core.h>. */
#ifndef STACK_BSD_H
#define STACK_BSD_H

#include "sockbuf/status.h"

enum stack_reach {
    REACH_NONE,
    REACH_SELF, /* an address of the stack's own, which takes a loop link to talk to */
    REACH_HOST,
    REACH_MANY, /* a broadcast address or a group */
};

/* Where the links lead for this address and its link. */
enum stack_reach stack_reach(struct sheaf_stack *stack, const struct sheaf_endpoint *endpoint);

/*
 * For a handler whose reader posts again only after the poll: rings and TAP devices keep the rest
 * of their frames for the next one.
 */
void stack_cut_batch(struct sheaf_stack *stack);

/* Makes the wildcard of all zeros stand for IPv6 alone. Call it before binding. */
void stack_keep_to_ipv6(struct sheaf_socket *socket);

/*
 * Lets sockets that all ask for it bind to one port; call it before binding. Only one of them may
 * listen. A datagram goes to the one that names most of its addresses.
 */
void stack_share_port(struct sheaf_socket *socket);

/* For what it sends in one family, and what it accepts from now on. A hop limit of 0 is the link's.
 */
void stack_set_ip_fields(struct sheaf_socket *socket, bool ipv6, uint8_t traffic_class,
                         uint8_t hop_limit);

struct socket_status stack_status(const struct sheaf_socket *socket);

/* Toward the peer, or 0 if there is none. */
unsigned stack_path_mtu(const struct sheaf_socket *socket);

/* Whether a send would take a useful amount. If not, SHEAF_WRITABLE tells when. */
bool stack_is_writable(struct sheaf_socket *socket);

/* Copies from the queued bytes, or from the oldest datagram, and leaves them. Returns the count. */
size_t stack_copy_queued(const struct sheaf_socket *socket, size_t offset, void *to, size_t length);

/* ---- TCP ---- */

/*
 * Reads that find nothing end the stream from now on, posted ones too. Once both directions are
 * shut, more data resets the connection.
 */
void stack_shut_reading(struct sheaf_socket *socket);

/* A cork holds a short segment back. It comes off by itself after 200 ms. */
void stack_cork(struct sheaf_socket *socket, bool corked);

/* sheaf_cancel() for the request with this context, where several may share a buffer. */
int stack_cancel(struct sheaf_socket *socket, const void *buffer, const void *context);

/* ---- UDP ---- */

/* The oldest datagram's length, or -EAGAIN. It stays queued until it is consumed. */
ptrdiff_t stack_peek_datagram(const struct sheaf_socket *socket,
                              struct datagram_envelope *envelope);
void stack_consume_datagram(struct sheaf_socket *socket);

/* 0, or an error of sheaf_send_datagrams(). */
int stack_send_datagram(struct sheaf_socket *socket, const struct datagram_order *order);

/* Forgets the peer and the port, so that the socket can be bound anew. Its datagrams stay. */
void stack_unbind_datagrams(struct sheaf_socket *socket);

#endif
