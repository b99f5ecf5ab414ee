/* Lets other processes use a link of a lingering stack: see protocol.h. */
#ifndef DRIVERS_SHARED_SERVER_H
#define DRIVERS_SHARED_SERVER_H

#include <sheaf/core.h>

#include "drivers/shared/protocol.h"
#include "os/poller.h"

/* Each takes two descriptors of the server's. */
#define SHARED_CLIENTS_MAX 4096

struct shared_server;

/* Steps between the link and its stack, for good. NULL without memory. */
struct shared_server *shared_server_new(struct sheaf_link *attached, struct poller *poller);

/* Takes `socket`, a caller's. It is closed if there is an active client, or no room. */
void shared_server_admit(struct shared_server *server, int socket);

/* The connections of the link's own stack. */
void shared_server_list(struct shared_server *server, const struct shared_list *list);

bool shared_server_has_clients(const struct shared_server *server);

#endif
