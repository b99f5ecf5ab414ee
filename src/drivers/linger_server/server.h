/* Lets other processes use a link of a lingering stack: see protocol.h. */
#ifndef DRIVERS_LINGER_SERVER_SERVER_H
#define DRIVERS_LINGER_SERVER_SERVER_H

#include <sheaf/core.h>

#include "drivers/linger/protocol.h"
#include "os/poller.h"

/* Each takes two descriptors of the server's. */
#define LINGER_CLIENTS_MAX 4096

struct linger_server;

/* Steps between the link and its stack, for good. NULL without memory. */
struct linger_server *linger_server_new(struct sheaf_link *attached, struct poller *poller);

/* Takes `socket`, a caller's. It is closed if there is an active client, or no room. */
void linger_server_accept(struct linger_server *server, int socket);

/* The connections of the link's own stack. */
void linger_server_set_own_flows(struct linger_server *server, const struct linger_flow_list *list);

bool linger_server_has_clients(const struct linger_server *server);

#endif
