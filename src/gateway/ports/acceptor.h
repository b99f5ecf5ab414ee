/* Accepts clients from a listening host socket, and backs off while accept() fails. */
#ifndef GATEWAY_PORTS_ACCEPTOR_H
#define GATEWAY_PORTS_ACCEPTOR_H

#include "gateway/state.h"

/* Embed it, zeroed. */
struct acceptor {
    struct gateway *gateway;
    struct sheaf_watch *watch;
    struct timer retry;
    int (*accept_one)(struct acceptor *acceptor); /* returns 0, or the error of accept() */
};

int acceptor_start(struct acceptor *acceptor, struct gateway *gateway, int listener,
                   int (*accept_one)(struct acceptor *acceptor));

/* Call it before the socket is closed. Accepts one that never started. */
void acceptor_stop(struct acceptor *acceptor);

#endif
