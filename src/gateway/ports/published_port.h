/* Binds the host sockets of one published port, and passes their clients to the guest. */
#ifndef GATEWAY_PORTS_PUBLISHED_PORT_H
#define GATEWAY_PORTS_PUBLISHED_PORT_H

#include "gateway/host/network_monitor.h"
#include "gateway/ports/acceptor.h"
#include "gateway/ports/port_table.h"

/* A port's socket of one family, or of both. */
struct port_socket {
    struct port *port;
    int fd; /* or -1 */
    struct sheaf_address address;
    struct acceptor acceptor;
    struct nat_published_port *nat;
};

struct port {
    struct list_node node;
    struct ports *ports;
    int64_t id;
    struct port_mapping mapping;
    struct port_socket listeners[FAMILY_COUNT];
};

struct ports {
    struct gateway *gateway;
    struct list all; /* the oldest first */
    struct host_observer observer;
    size_t count;
    size_t sockets;
    int64_t last_id;
    int spare; /* a descriptor to give up for a moment, so that a client can be refused; or -1 */
};

/* Binds the sockets of a port that has none. After a failure it may have one, so close it. */
int port_open(struct port *port, struct sheaf_error *error);
void port_close(struct port *port);

/* Attaches a UDP port to whichever guest has its number now. A failure is reported. */
void port_follow_guest(struct port *port);

#endif
