/* Copies stdin to one TCP or UDP connection, and the connection to stdout. */
#ifndef NETCAT_NETCAT_H
#define NETCAT_NETCAT_H

#include "session/session.h"

struct nc_options {
    struct link_specs links;
    struct sheaf_endpoint endpoint;
    uint64_t idle_limit; /* 0 for none */
    bool listen;
    bool udp;
    bool verbose;
    bool help;
};

/* Connects or listens, and relays until the end. A failure is left in the session. */
void nc_run(struct session *session, const struct nc_options *options);

/* The second half of nc_run(), for TCP and for UDP. Both take over `socket`. */
void nc_relay_stream(struct session *session, struct sheaf_socket *socket, uint64_t idle_limit);
void nc_relay_datagrams(struct session *session, struct sheaf_socket *socket, uint64_t idle_limit);

#endif
