/* The messages of the handshake on a Unix socket: lines of KEY=VALUE, with descriptors. */
#ifndef DRIVERS_NETIF_UNIX_MESSAGE_H
#define DRIVERS_NETIF_UNIX_MESSAGE_H

#include <stdint.h>

#include "drivers/netif/transport.h"
#include "os/unix_socket.h"

#define MESSAGE_SIZE 4096
#define MESSAGE_VERSION 1

#define KEY_ERROR "error"

/* A zeroed message is empty. */
struct message {
    size_t length;
    char text[MESSAGE_SIZE];
    struct descriptors descriptors;
};

/* ---- Sending. Our own keys are few, so they always fit. ---- */

void message_add_number(struct message *message, const char *key, uint32_t value);

/* The descriptor stays the caller's. */
void message_add_descriptor(struct message *message, const char *key, int fd);

/* Sends the keys under a heading with the version and `state`. */
int message_send(const struct message *message, int socket, enum netif_state state);

/* `reason` may be NULL. This may fail, because closing the socket also tells the peer. */
void message_send_closed(int socket, const char *reason);

/* ---- Receiving ---- */

/* Checks the received text and prepares it for look-ups. Returns NULL, or what is wrong. */
const char *message_parse(struct message *message, uint32_t *state);

/* The first value of `key`, which is printable ASCII; or NULL. */
const char *message_find(const struct message *message, const char *key);

/* The descriptor that `key` points to, still the message's; or -1. */
int message_find_descriptor(const struct message *message, const char *key);

#endif
