/*
 * Defines what a program and the stack's process say to each other.
 *
 * A request on a channel carries the socket that it concerns (SCM_RIGHTS), which proves that the
 * program holds it, and gets one reply. The reply has a new shared socket if the request carried a
 * placeholder or a socket of the kernel's that has now been adopted.
 */
#ifndef PRELOAD_SHARED_MESSAGE_H
#define PRELOAD_SHARED_MESSAGE_H

#include <stddef.h>
#include <sys/types.h>
#include <unistd.h>

#include "preload/shared/label.h"

#define CONTROL_MAX 256 /* the most bytes of control messages for one datagram */
#define MESSAGE_DATA_MAX 65536

/* The result for a socket that the stack's process does not know, as a rule because it has ended.
 */
#define UNKNOWN_SOCKET (-ESTALE)

enum request_kind {
    REQUEST_CLAIM,    /* asks for the shared socket that replaces a placeholder */
    REQUEST_CATCH_UP, /* has no socket; is answered once all closes so far have taken effect */
    REQUEST_ADOPT,    /* for UDP: before a send to `name`, or else after a wildcard bind() */
    REQUEST_BIND,
    REQUEST_LISTEN, /* arguments: the backlog */
    REQUEST_CONNECT,
    REQUEST_SHUTDOWN,     /* arguments: how */
    REQUEST_KERNELS_SIDE, /* asks for that of a listener on the wildcard address */
    REQUEST_LOCAL_NAME,
    REQUEST_PEER_NAME,
    REQUEST_SET_OPTION,  /* arguments: the level and the name */
    REQUEST_SET_QUIETLY, /* the same without a reply, for a value that cannot be wrong */
    REQUEST_GET_OPTION,  /* arguments: the level, the name and the room */
    REQUEST_IOCTL,       /* arguments: the request, whose answer is an int */
    REQUEST_SEND,        /* arguments: the flags */
    REQUEST_RECEIVE,     /* arguments: the flags and the room; the reply has msg_flags there */
    REQUEST_ACCEPT,      /* asks for the connection that a notice has announced */
    REQUEST_TAKE_RESET,  /* gives -ECONNRESET once, if the Unix socket could not report that */
    REQUEST_KINDS
};

/* Whether it may change what becomes of a datagram that is sent afterwards. */
static inline bool request_affects_sending(enum request_kind kind)
{
    return kind == REQUEST_CONNECT || kind == REQUEST_SHUTDOWN || kind == REQUEST_SET_OPTION ||
           kind == REQUEST_SET_QUIETLY;
}

/* An address and control messages, as in struct msghdr. */
struct envelope {
    uint32_t name_length;
    uint32_t control_length;
    struct sockaddr_storage name;
    _Alignas(struct cmsghdr) uint8_t control[CONTROL_MAX];
};

/* A request or its reply. */
struct message {
    uint32_t kind;
    int32_t result; /* a count or a negated errno; after an error, the data is a line to log */
    int32_t arguments[3];
    uint32_t data_length;
    struct envelope envelope;
    uint8_t data[];
};

#define MESSAGE_HEADER_SIZE offsetof(struct message, data)

union message_buffer {
    struct message message;
    uint8_t bytes[MESSAGE_HEADER_SIZE + MESSAGE_DATA_MAX];
};

/* Whether `length` bytes that were received are a whole message whose lengths are in bounds. */
static inline bool message_is_valid(const struct message *message, size_t length)
{
    return length >= MESSAGE_HEADER_SIZE && message->kind < REQUEST_KINDS &&
           message->data_length == length - MESSAGE_HEADER_SIZE &&
           message->envelope.name_length <= sizeof message->envelope.name &&
           message->envelope.control_length <= CONTROL_MAX;
}

/* Whether an option at SOL_SOCKET must also be set on the Unix socket, on which the program waits.
 */
static inline bool option_concerns_waiting(int name)
{
    return name == SO_RCVTIMEO || name == SO_SNDTIMEO || name == SO_RCVLOWAT ||
           name == SO_OOBINLINE || name == SO_PEEK_OFF;
}

#define PAGES_PER_WRITE_MAX 20 /* in one buffer of the kernel's, with its overhead */

/* With this SO_SNDBUF on the programs' end, the relay may be unable to reset it (relay/stream.c).
 */
static inline bool send_buffer_is_small(int size)
{
    return size < 4 * PAGES_PER_WRITE_MAX * getpagesize();
}

/* ---- What a relay writes to a shared socket, beside the bytes of a stream ---- */

/*
 * A listener gets this with the descriptor of each connection. Without one, it is a notice that a
 * connection waits on the kernel's side, where another program might be the one to accept it.
 */
struct accepted {
    union inet_name peer;
    uint32_t is_shared; /* else it is the kernel's, from a listener on the wildcard address */
};

/*
 * A datagram starts with this header, unless the socket is connected and it has no control
 * messages. So a connected socket also works in a program that does not have this library. One that
 * a program writes may have the header too.
 */
struct datagram_header {
    uint64_t signature; /* rendezvous_sign(SIGNED_DATAGRAM, 0), which no sender knows */
    int64_t error;      /* a negated errno in place of a datagram, or 0 */
    struct envelope envelope;
};

/* ---- Sending and receiving with one descriptor, which is -1 for none (message.c) ---- */

/* Returns 0 or -errno. */
int packet_send(int socket, const void *data, size_t length, int fd, int flags);

/* Returns the length or -errno, which is -EMFILE if a descriptor was lost. */
ssize_t packet_receive(int socket, void *data, size_t room, int *fd, int flags);

#endif
