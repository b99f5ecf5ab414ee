/* This module lists the TCP sockets of a network namespace that can still send, by sock_diag(7). */
#ifndef NETNS_TCP_SOCKETS_H
#define NETNS_TCP_SOCKETS_H

#include "netlink/netlink.h"

struct tcp_socket {
    uint16_t local_port;
    uint16_t remote_port;
    bool is_closing; /* its program has ended the stream, and its FIN is not acknowledged */
    uint32_t unacknowledged;
};

/* Zero it first. */
struct tcp_sockets {
    struct tcp_socket *items;
    size_t count;
    size_t capacity;
};

/* `sock_diag` is a NETLINK_SOCK_DIAG socket of the namespace, or NULL. Returns 0 or -errno. */
int tcp_sockets_read(struct tcp_sockets *sockets, const struct mnl_socket *sock_diag);

/* Returns NULL if there is no such socket. */
const struct tcp_socket *tcp_sockets_find(const struct tcp_sockets *sockets, uint16_t local_port,
                                          uint16_t remote_port, bool is_closing);

void tcp_sockets_free(struct tcp_sockets *sockets);

#endif
