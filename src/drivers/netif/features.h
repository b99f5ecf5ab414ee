/*
 * Negotiates offloads and the MTU through xenbus keys. A feature is used only if our settings allow
 * it and the peer has advertised it.
 */
#ifndef DRIVERS_NETIF_FEATURES_H
#define DRIVERS_NETIF_FEATURES_H

#include "drivers/netif/transport.h"
#include "link/link.h"

#define KEY_MTU "mtu"
#define KEY_SIZE 48

/* Reads a decimal number and nothing else. `text` may be NULL. */
bool key_parse(const char *text, uint32_t *value);

/* Whether the peer has set this key to a number other than 0. */
bool key_is_on(struct transport *transport, const char *key);

/* The name of a ring's or channel's key for one of `count` queues. It may lie in `buffer`. */
const char *key_of_queue(char buffer[KEY_SIZE], const char *key, size_t queue, size_t count);

/* Tells the peer what we can receive. */
void features_advertise(struct transport *transport, const struct link_settings *settings);

/* Works out what we may send on a transmit ring. Returns NULL, or what is wrong with the keys. */
const char *features_agree(struct transport *transport, const struct link_settings *settings,
                           struct link_capabilities *caps);

#endif
