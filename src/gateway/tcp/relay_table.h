/* Relays each of a guest's TCP connections through one socket on the host. */
#ifndef GATEWAY_TCP_RELAY_TABLE_H
#define GATEWAY_TCP_RELAY_TABLE_H

#include "gateway/guest.h"

/* Intercepts every connection of the guest that no socket of its stack is bound for. */
int relays_start(struct guest *guest);

/*
 * Resets all connections toward the guest. The bytes that they have acknowledged go to lingering
 * sockets. Their last completions run when the stack is freed. Accepts NULL.
 */
void relays_stop(struct relays *relays);

/* The guest has gone. Each connection passes on what it had received, and is then reset. */
void relays_abandon(struct relays *relays);

/* Sends keep-alives on idle connections for a while, in case the guest has restarted. */
void relays_probe_idle(struct relays *relays);

/* Call it after the stack is freed. Accepts NULL. */
void relays_free(struct relays *relays);

/* Takes `fd`, which a published port accepted from `client`, and connects it to `target`. */
void relays_connect_in(struct relays *relays, int fd, const struct sheaf_endpoint *client,
                       const struct sheaf_endpoint *target);

#endif
