/* Reads the control messages (ancillary data) of sendmsg(), and writes those of recvmsg(). */
#ifndef PRELOAD_SOCKETS_CMSG_H
#define PRELOAD_SOCKETS_CMSG_H

#include "preload/sockets/socket.h"

/* What a datagram's control messages ask for. */
struct send_controls {
    struct sheaf_address source;
    size_t segment_size;
};

/* Changes only the fields that the message names. Returns 0 or -EINVAL. */
int cmsg_read(const struct msghdr *message, struct send_controls *controls);

/* Whether SCM_RIGHTS names one of Sheaf's sockets. This one needs no lock. */
bool cmsg_passes_socket(const struct msghdr *message);

/* Writes the control messages that the socket's options ask for, and sets msg_controllen. */
void cmsg_write(const struct socket *socket, struct msghdr *message,
                const struct datagram_info *envelope);

#endif
