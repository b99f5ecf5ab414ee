/*
 * Passes frames between a link of a sheaf-linger process and the programs that use the link through
 * it. The protocol is in drivers/linger/protocol.h. Only the preload library links this folder.
 */
#ifndef DRIVERS_LINGER_SERVER_SERVER_H
#define DRIVERS_LINGER_SERVER_SERVER_H

#include <sheaf/core.h>

#include "drivers/linger/protocol.h"
#include "os/poller.h"

/* Each client takes two of the server's descriptors. */
#define LINGER_CLIENTS_MAX 4096

struct linger_server;

/* Inserts a server between the link and its stack, permanently. Returns NULL without memory. */
struct linger_server *linger_server_new(struct sheaf_link *attached, struct poller *poller);

/* Takes a new client's `socket`. It is closed if there is an active client, or no room. */
void linger_server_accept(struct linger_server *server, int socket);

/* Takes one part of the list of the connections that the link's own stack has. */
void linger_server_set_own_flows(struct linger_server *server, const struct linger_flow_list *list);

bool linger_server_has_clients(const struct linger_server *server);

#endif
