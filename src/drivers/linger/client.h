/*
 * Drives a link that leads through the sheaf-linger process which holds the real link. The protocol
 * is in protocol.h.
 */
#ifndef DRIVERS_LINGER_CLIENT_H
#define DRIVERS_LINGER_CLIENT_H

#include "drivers/linger/protocol.h"
#include "os/poller.h"

/*
 * Takes `socket`, which is connected to a server, and waits for the hello. Returns -EAGAIN if the
 * server has left or has an active client already. `is_impaired` is set if the real link is.
 */
int linger_client_open(struct pool *pool, struct poller *poller, int socket,
                       const struct link_settings *settings, struct link_queue **link,
                       bool *is_impaired);

bool link_is_linger_client(const struct link_queue *link);

/* Whether it is such a link, and is down for good because its server has ended. */
bool linger_client_lost_server(struct link_queue *link);

/* Sends part of the list of our connections. It may block until the server takes it. */
void linger_client_send_flows(struct link_queue *link, const struct linger_flow_list *list);

#endif
