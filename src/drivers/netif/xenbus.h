/*
 * The xenbus handshake of a netif frontend and of a backend. It negotiates offloads and the MTU,
 * and sets up the rings. A feature is used only if our settings allow it and the peer has
 * advertised it.
 */
#ifndef DRIVERS_NETIF_XENBUS_H
#define DRIVERS_NETIF_XENBUS_H

#include "drivers/netif/netif.h"

/* Starts a connection, taking the reference to `space`. */
void netif_begin(struct netif *netif, struct grant_space *space);
void netif_peer_changed(struct netif *netif, enum netif_state peer);

#define KEY_MTU "mtu"
#define KEY_SIZE 48

/* Reads a decimal number and nothing else. `text` may be NULL. */
bool key_parse(const char *text, uint32_t *value);

/* Whether the peer has set this key to a number other than 0. */
bool key_is_on(struct transport *transport, const char *key);

/* The name of a ring's or channel's key for one of `count` queues. It may lie in `buffer`. */
const char *key_of_queue(char buffer[KEY_SIZE], const char *key, size_t queue, size_t count);

#endif
