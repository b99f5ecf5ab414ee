/* Reads the control messages (ancillary data) of sendmsg(), and writes those of recvmsg(). */
#ifndef PRELOAD_SOCKETS_CMSG_H
#define PRELOAD_SOCKETS_CMSG_H

#include "preload/sockets/socket.h"

/* What a datagram's control messages ask for. */
struct send_controls {
    struct sheaf_address source;
    unsigned stamping; /* SOF_TIMESTAMPING_ flags */
    uint16_t segment_size;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t flags; /* enum datagram_flag */
};

/* Changes only the fields that the message names for a peer of this family. 0 or -EINVAL. */
int cmsg_read(const struct msghdr *message, bool to_ipv4, struct send_controls *controls);

/* Whether SCM_RIGHTS names one of Sheaf's sockets. This one needs no lock. */
bool cmsg_passes_socket(const struct msghdr *message);

struct cmsg_writer {
    struct msghdr *message;
    size_t room;
};

/* Sets msg_controllen to 0. Each control message then adds to it. */
static inline struct cmsg_writer cmsg_begin(struct msghdr *message)
{
    const struct cmsg_writer writer = {message, message->msg_control ? message->msg_controllen : 0};
    message->msg_controllen = 0;
    return writer;
}

/* A control message that does not fit is truncated, as by Linux. */
void cmsg_put(const struct cmsg_writer *writer, int level, int type, const void *data, size_t size);

/* Converts a time of sheaf_now() to CLOCK_REALTIME. */
struct timespec cmsg_real_time(uint64_t time);

/* These write the control messages that the socket's options ask for. */
void cmsg_put_timestamps(const struct cmsg_writer *writer, const struct socket *socket,
                         uint64_t time, bool was_sent);
void cmsg_put_ip_fields(const struct cmsg_writer *writer, const struct socket *socket,
                        const struct datagram_info *envelope);

#endif
