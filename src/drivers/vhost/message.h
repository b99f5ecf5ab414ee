/* Reads whole vhost-user messages, with their descriptors, from a stream socket, and replies. */
#ifndef DRIVERS_VHOST_MESSAGE_H
#define DRIVERS_VHOST_MESSAGE_H

#include <stdbool.h>

#include "drivers/vhost/protocol.h"
#include "os/unix_socket.h"

/* A zeroed message is empty. */
struct vhost_message {
    struct vhost_header header;
    union vhost_payload payload; /* zeros past its size */
    struct descriptors descriptors;
    size_t received;
};

static inline bool vhost_message_is_whole(const struct vhost_message *message)
{
    return message->received == sizeof message->header + message->header.size;
}

/* Reads until the message is whole or the socket is empty. NULL, or why the connection ends. */
const char *vhost_message_read(struct vhost_message *message, int socket);

/* Closes the descriptors that nobody took, and empties the message. */
void vhost_message_clear(struct vhost_message *message);

/* Every reply that we give has eight bytes. */
bool vhost_message_reply(const struct vhost_message *message, int socket,
                         const union vhost_payload *reply);

#endif
