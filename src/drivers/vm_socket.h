/* The Unix socket on which a vhost or stream link serves one virtual machine after another. */
#ifndef DRIVERS_VM_SOCKET_H
#define DRIVERS_VM_SOCKET_H

#include "link/link.h"
#include "os/unix_connector.h"

struct vm_socket {
    struct link_device *device;
    struct unix_connector connector;
    struct poller_watch watch;
    int fd; /* -1 while no machine is connected */

    /* The poller sets these, and the driver clears them. */
    bool is_readable;
    bool is_writable; /* only after vm_socket_await_room() */
};

/* Leaves the link down, waiting for a machine. vm_socket_close() must follow, even on failure. */
int vm_socket_open(struct vm_socket *socket, struct link_queue *link, struct poller *poller,
                   const struct unix_connector_settings *settings, struct sheaf_error *error);
void vm_socket_close(struct vm_socket *socket);

/*
 * Call it when the connector is due. Returns true if a machine has connected, and then watches its
 * socket for `events`. A second machine is refused. An error becomes the link's reason to be down.
 */
bool vm_socket_accept(struct vm_socket *socket, unsigned events);

void vm_socket_await_room(struct vm_socket *socket);

/* Closes the machine's connection, if there is one. unix_connector_reconnect() finds the next. */
void vm_socket_hang_up(struct vm_socket *socket);

#endif
