/*
 * This module passes what a gateway needs of a guest's network namespace, from a process inside it
 * to the gateway, which stays in the host's.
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

#endif
