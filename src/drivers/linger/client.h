/* A link that leads through the process which holds the real one: see protocol.h. */
#ifndef DRIVERS_LINGER_CLIENT_H
#define DRIVERS_LINGER_CLIENT_H

#include "drivers/linger/protocol.h"
#include "os/poller.h"

/* The reason for which the link then stays down. */
#define LINGER_SERVER_GONE \
    "the sheaf-linger process that held it was ended; start the program again"

/*
 * Takes `socket`, which is connected to a server, and waits for the greeting. -EAGAIN if the server
 * has left or has an active client already. `is_impaired` tells whether the real link is.
 */
int linger_client_open(struct pool *pool, struct poller *poller, int socket,
                       const struct link_settings *settings, struct link_queue **link,
                       bool *is_impaired);

bool link_is_linger_client(const struct link_queue *link);

/* It may wait for the server, which takes lists whatever the state of its link. */
void linger_client_send_flows(struct link_queue *link, const struct linger_flow_list *list);

#endif
