#include "drivers/vhost/message.h"

#include <errno.h>
#include <string.h>

static const char *explain(ssize_t result)
{
    if (result == -EMFILE)
        return "the frontend's descriptors did not all arrive; raise the limit on open files";
    return "the frontend closed the socket";
}

static const char *check_header(const struct vhost_header *header)
{
    if ((header->flags & VHOST_VERSION_MASK) != VHOST_VERSION ||
        header->size > sizeof(union vhost_payload))
        return "the peer does not speak vhost-user; is it meant for a stream: link?";
    return NULL;
}

const char *vhost_message_read(struct vhost_message *message, int socket)
{
    const size_t header_size = sizeof message->header;
    while (!vhost_message_is_whole(message)) {
        const size_t done = message->received;
        const bool in_header = done < header_size;
        uint8_t *to = in_header ? (uint8_t *)&message->header + done
                                : (uint8_t *)&message->payload + (done - header_size);
        const size_t wanted = header_size + (in_header ? 0 : message->header.size) - done;
        struct descriptors descriptors;
        const ssize_t length = unix_receive(socket, to, wanted, &descriptors);
        if (length <= 0)
            return length == -EAGAIN ? NULL : explain(length);

        /* Descriptors arrive with a message's first byte. */
        if (done == 0)
            message->descriptors = descriptors;
        else
            descriptors_close(&descriptors);
        message->received += (size_t)length;
        const char *fault =
            message->received == header_size ? check_header(&message->header) : NULL;
        if (fault)
            return fault;
    }
    return NULL;
}

void vhost_message_clear(struct vhost_message *message)
{
    descriptors_close(&message->descriptors);
    memset(message, 0, sizeof *message);
}

bool vhost_message_reply(const struct vhost_message *message, int socket,
                         const union vhost_payload *reply)
{
    const struct vhost_header header = {message->header.request, VHOST_VERSION | VHOST_REPLY,
                                        sizeof reply->number};
    uint8_t bytes[sizeof header + sizeof reply->number];
    memcpy(bytes, &header, sizeof header);
    memcpy(bytes + sizeof header, reply, sizeof reply->number);
    return unix_send(socket, bytes, sizeof bytes, NULL) == 0;
}
