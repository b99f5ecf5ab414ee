/* A guest's TCP connections, each relayed through one socket of the host's. */
#ifndef GATEWAY_TCP_RELAYS_H
#define GATEWAY_TCP_RELAYS_H

#include "gateway/guest.h"

/* Takes every connection of the guest's that no socket of its stack is bound for. */
int relays_new(struct guest *guest, struct relays **relays);

/*
 * Resets all connections toward the guest. What they had acknowledged goes to the gateway's
 * lingering sockets. Their last completions run when the stack is freed. Copes with NULL.
 */
void relays_stop(struct relays *relays);

/* The same for one connection, so that the link can keep up. False if there is none. */
bool relays_reset_one(struct relays *relays);

/* The guest has gone. Each connection passes on what it had received, and is then reset. */
void relays_abandon(struct relays *relays);

/* The guest may have been restarted, so for a while idle connections are probed. */
void relays_probe_idle(struct relays *relays);

/* After the stack was freed. Copes with NULL. */
void relays_free(struct relays *relays);

/* Takes `fd`, which a published port accepted from `client`, and connects it to `target`. */
void relays_connect_in(struct relays *relays, int fd, const struct sheaf_endpoint *client,
                       const struct sheaf_endpoint *target);

/*
 * Asks, for each stream that has not ended, whether the guest's socket is closed and only its
 * kernel still sends. Those connections then take everything, however slow their peers are.
 */
void relays_drain(struct relays *relays, gateway_closing_test *is_closing, void *context);

/*
 * Marks what the host's sockets have received, or only the streams whose end has come too. All
 * three return how much of what is marked the guest lacks.
 */
uint64_t relays_mark_received(struct relays *relays);
uint64_t relays_mark_ended(struct relays *relays);
uint64_t relays_marked_bytes_left(struct relays *relays);

#endif
