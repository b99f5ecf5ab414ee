/*
 * One of Sheaf's sockets, as Linux would show it. All of this needs the lock, and results are
 * counts or negated errnos. An `fd` is the descriptor that the program named: the placeholder.
 *
 * Posted requests go straight to `handle`. The stack keeps them in order with the plain calls,
 * which use the same two queues: a blocking read is posted behind them, and a write is queued
 * behind them. They need no reference, since closing the handle completes them.
 */
#ifndef PRELOAD_SOCKETS_SOCKET_H
#define PRELOAD_SOCKETS_SOCKET_H

#include <netinet/in.h>
#include <sys/types.h>

#include "api/sockets.h"
#include "base/util.h"
#include "preload/fd/file.h"
#include "preload/sockets/options.h"

/* What connect() has said so far, which may lag behind the connection. */
enum socket_phase {
    SOCKET_UNCONNECTED,
    SOCKET_CONNECTING,
    SOCKET_CONNECTED,
    SOCKET_CONNECTED_IN_KERNEL, /* UDP on the wildcard address, to a peer that no link routes */
    SOCKET_CONNECTED_TO_PORT_0, /* UDP, connected to an address with port 0 */
    SOCKET_SHUT_AFTER_FAILURE,  /* TCP, shut down after a failure that connect() never reported */
};

struct socket {
    struct file file;
    struct list_node node; /* among all sockets */
    struct list reads;     /* each `struct posted_read` */
    struct sheaf_stack *stack;
    struct sheaf_socket *handle; /* never NULL, but replaced when a stream is disconnected */
    struct sheaf_endpoint bound; /* as the program asked; else the wildcard, and port 0 */
    enum socket_phase phase;
    int error; /* negated, and not yet reported */
    sa_family_t family;
    bool is_stream;
    bool nonblocking;
    bool error_fetched; /* the stream's end has gone into `error` */
    bool corked;        /* the handle may be */
    bool kernel_first; /* to be asked first, so that neither side of a wildcard starves the other */
    bool reading_shut;
    bool writing_shut;
    struct options options;
};

/* The buffer of a call that sleeps. */
struct posted_read {
    struct list_node node; /* unlinked once it is complete */
    struct socket *socket;
    void *buffer;
    ptrdiff_t result;
};

static inline struct socket *socket_of(struct file *file)
{
    return CONTAINER_OF(file, struct socket, file);
}

static inline int socket_option(const struct socket *socket, enum option option)
{
    return socket->options.values[option].number;
}

/* Takes `handle`, also when it returns NULL for lack of memory. The caller has the reference. */
struct socket *socket_new(struct sheaf_stack *stack, struct sheaf_socket *handle,
                          sa_family_t family, bool is_stream);

/* Resets the handle, and puts a new one with the same options in its place. */
int socket_renew(struct socket *socket);

/* For socket_status(), when the handle has an error. */
void socket_fetch_error(struct socket *socket);

/*
 * The handle's, with the socket's own shutdowns. It brings `error` up to date. It is inline because
 * copying the result just after its single bytes were written would stall every call.
 */
static inline struct socket_status socket_status(struct socket *socket)
{
    struct socket_status status = stack_status(socket->handle);
    const bool is_over = status.stage == STAGE_CLOSED;
    if (status.error)
        socket_fetch_error(socket);
    status.reading_shut = socket->reading_shut || status.peer_ended || is_over;
    status.writing_shut = socket->writing_shut || is_over;
    return status;
}

/* The pending error, which is reported once, or 0. */
int socket_take_error(struct socket *socket);

/* The pending error, if any, is being reported. */
void socket_clear_error(struct socket *socket);

/* What a read gets from a stream with nothing queued: 0, an error (once) or -EAGAIN. */
int stream_empty_result(struct socket *socket);

/* Why a stream takes no data: an error (once), -EPIPE, or -EAGAIN while it connects. Else 0. */
int stream_write_error(struct socket *socket);

/* One call's waiting. Zero it, and set the first two. */
struct io_wait {
    enum option timeout;
    bool dont_wait;
    bool driven;
    uint64_t deadline;
};

static inline bool socket_may_sleep(const struct socket *socket, const struct io_wait *io_wait)
{
    return !socket->nonblocking && !io_wait->dont_wait;
}

/*
 * For a call that cannot go on. 0 means that it should try again: after a sleep or, if it may not
 * sleep, after one poll of the stack. Else -EAGAIN, -EINTR or -ERESTART.
 */
int socket_wait(struct socket *socket, struct io_wait *io_wait);

/*
 * Whether the next datagram or connection should be taken from the kernel's side of a wildcard.
 * `certain` spends a system call on it if the links have none.
 */
bool socket_should_try_kernel(struct socket *socket, bool has_own, bool certain);

/* Wakes whoever waits for anything, as a change of state does on Linux. */
void socket_wake_all(struct socket *socket);
void socket_mark_shut(struct socket *socket, int how);

/* For a receive that has no address and no control messages to report. */
static inline void socket_clear_message(struct msghdr *message)
{
    if (message->msg_name)
        message->msg_namelen = 0;
    message->msg_controllen = 0;
    message->msg_flags = 0;
}

/* ---- Addresses (binding.c) ---- */

bool socket_is_on_wildcard(const struct socket *socket);

/* Reads an address, and checks that it suits the socket's family. */
int socket_import(const struct socket *socket, const struct sockaddr *address, socklen_t length,
                  struct sheaf_endpoint *endpoint);

/* Says why the socket cannot go back to the kernel for this address. Returns `error`. */
int socket_refuse_kernels_address(int error, const struct sheaf_endpoint *endpoint);

int socket_local_name(struct socket *socket, int fd, struct sockaddr *address, socklen_t *length);
int socket_peer_name(struct socket *socket, int fd, struct sockaddr *address, socklen_t *length);

/* Gives the handle a port unless it has one. On the wildcard address, that is the placeholder's. */
int socket_claim_port(struct socket *socket, int fd);

int socket_bind(struct socket *socket, int fd, const struct sockaddr *address, socklen_t length);

/* Readies the links for a peer. -EACCES for a broadcast that was not allowed. */
int socket_prepare_route(struct socket *socket, const struct sheaf_endpoint *peer);

#endif
