/*
 * This module passes what a gateway needs of a guest's network namespace, from a process inside it
 * to the gateway, which stays in the host's: its TAP device, and a way to list its TCP sockets.
 */
#ifndef NETNS_GUEST_NAMESPACE_H
#define NETNS_GUEST_NAMESPACE_H

#include "config/spec.h"
#include "netlink/netlink.h"
#include "process/control_channel.h"

struct guest_namespace {
    struct tap_handover tap;
    struct mnl_socket *sock_diag; /* lists the namespace's sockets; NULL if it could not be made */
};

/* Called inside the namespace, with the TAP device and its name. It closes `tap`. */
void guest_namespace_send(int channel, int tap, const char *name);

/* `sender` names the other process, in case it dies. */
int guest_namespace_receive(struct guest_namespace *namespace, int channel, const char *sender,
                            struct sheaf_error *error);

/* Does nothing if `tap.fd` is -1. */
void guest_namespace_close(struct guest_namespace *namespace);

struct tcp_socket {
    uint16_t local_port;
    uint16_t remote_port;
    bool is_closing; /* its program has ended the stream, and its FIN is not acknowledged */
    uint32_t unacknowledged;
};

/* Zero it first, and free `items`. */
struct tcp_sockets {
    struct tcp_socket *items;
    size_t count;
    size_t capacity;
};

/* Lists the sockets that can still send, with sock_diag(7). Returns 0 or -errno. */
int tcp_sockets_read(struct tcp_sockets *sockets, const struct guest_namespace *namespace);

/* Returns NULL if there is no such socket. */
const struct tcp_socket *tcp_sockets_find(const struct tcp_sockets *sockets, uint16_t local_port,
                                          uint16_t remote_port, bool is_closing);

#endif
