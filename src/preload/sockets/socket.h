/*
 * Makes a socket of the stack behave as Linux's would: its state, errors, readiness and waiting.
 * These calls need the lock, and return counts or negated errnos. An `fd` is the descriptor that
 * the program named, that is, the placeholder.
 */
#ifndef PRELOAD_SOCKETS_SOCKET_H
#define PRELOAD_SOCKETS_SOCKET_H

#include <netinet/in.h>
#include <sys/types.h>

#include "api/socket_options.h"
#include "base/util.h"
#include "preload/fd/file.h"
#include "preload/fd/table.h"
#include "preload/sockets/options.h"
#include "preload/thread/entry.h"

/* What connect() has reported so far, which may lag behind the connection. */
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
    struct list reads;           /* of struct posted_read */
    struct sheaf_socket *handle; /* never NULL, but replaced when a stream is disconnected */
    struct sheaf_endpoint bound; /* as the program asked; else the wildcard, and port 0 */
    enum socket_phase phase;
    int error; /* negated, and not yet reported */
    sa_family_t family;
    bool is_stream;
    bool nonblocking;
    bool error_fetched; /* the error that ended the connection has gone into `error` */
    bool corked;        /* the handle may be corked, or for UDP the placeholder is */
    bool kernel_first;  /* the sides of a wildcard socket alternate, so that neither starves */
    bool ignores_room;  /* its datagrams join the queue of a link that is full */
    bool is_relayed;    /* the programs have a Unix socket in its place (relay/relay.h) */
    bool reading_shut;
    bool writing_shut;
    struct options options;
    struct earlier_options *earlier_options; /* of a listener, oldest first */
    struct corked_datagram *corked_datagram; /* what UDP_CORK or MSG_MORE holds back, or NULL */
    uint64_t last_arrival;                   /* of the latest datagram read from a link, or 0 */
    uint32_t zero_copy_sends;
    uint32_t zero_copy_reported;
    uint32_t next_stamp_id;
    bool has_owner; /* it was bound with SO_REUSEPORT */
    uid_t owner;
};

/* The buffer of a blocking read, which is posted to the stack while the call sleeps. */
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

enum call_flag {
    CALL_PLAIN = 0,
    CALL_CANCELLABLE = 0x1,
};

struct call {
    struct socket *socket; /* held for the call; NULL if the call is refused with `result` */
    ssize_t result;
};

/* Enters, and call_end() must follow. Returns false, outside, if `fd` is the kernel's or shared. */
bool call_begin(struct call *call, int fd, unsigned flags);

/* Leaves, and sets errno and `call->result` as libc would. Returns false after -ERESTART. */
bool call_end(struct call *call, ssize_t result);

/*
 * If `fd` is one of Sheaf's sockets, returns from the entry point with `expression`: a count or a
 * negated errno, evaluated inside, where `socket` names that socket. For example:
 *
 *     RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, receive(socket, data, size));
 *     return REAL(read)(fd, data, size);
 *
 * In a call that programs often make on other descriptors, put this in a function of its own that
 * is not inlined, behind descriptor_is_socket(): the entry point is then a test and a jump.
 */
#define RETURN_IF_SOCKET(type, fd, flags, expression)                                     \
    for (struct call call_; descriptor_is_socket(fd) && call_begin(&call_, fd, flags);) { \
        struct socket *const socket = call_.socket;                                       \
        if (call_end(&call_, socket ? (expression) : call_.result))                       \
            return (type)call_.result;                                                    \
    }

/* In such an expression: the kernel's socket behind `fd`. */
#define PLACEHOLDER file_placeholder(&socket->file, fd)

static inline int socket_option(const struct socket *socket, enum option option)
{
    return socket->options.numbers[option];
}

/* SO_PEEK_OFF: where in the queue a receive with these flags starts. */
static inline size_t socket_peek_offset(const struct socket *socket, int flags)
{
    return flags & MSG_PEEK ? (size_t)MAX(socket_option(socket, OPTION_PEEK_OFFSET), 0) : 0;
}

/* Moves that offset past `count` bytes that were peeked at, or back by as many that were taken. */
static inline void socket_move_peek_offset(struct socket *socket, int flags, size_t count)
{
    int *offset = &socket->options.numbers[OPTION_PEEK_OFFSET];
    if (!socket->options.changes_receiving ||
        !options_include(&socket->options, OPTION_PEEK_OFFSET) || *offset < 0)
        return;
    const size_t former = (size_t)*offset;
    *offset =
        (int)(flags & MSG_PEEK ? MIN(former + count, INT32_MAX) : former - MIN(count, former));
}

/* Takes `handle`, also when it returns NULL for lack of memory. The caller has the reference. */
struct socket *socket_new(struct sheaf_socket *handle, sa_family_t family, bool is_stream);

/* Makes the kernel's socket `fd` its placeholder, which takes a reference. */
int socket_attach(struct socket *socket, int fd);

/* Resets the connection, and replaces the handle by a new one with the same options. */
int socket_renew(struct socket *socket);

/* Moves the handle's error into `error`. Only socket_status() calls it. */
void socket_fetch_error(struct socket *socket);

/*
 * Returns the handle's status with the socket's own shutdowns, and updates `error`. It is inline
 * because copying the result just after its single bytes were written would stall every call.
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

/* Returns the pending error, which is reported only once, or 0. */
int socket_take_error(struct socket *socket);

/* Clears the pending error, if any, because the caller is reporting it. */
void socket_clear_error(struct socket *socket);

/* Tracks how one call waits. Zero it, and set the first two fields. */
struct io_wait {
    enum option timeout;
    bool dont_wait;
    bool driven; /* a call that may not sleep has had its one round of the stack */
    uint64_t deadline;
};

static inline bool socket_may_sleep(const struct socket *socket, const struct io_wait *io_wait)
{
    return !socket->nonblocking && !io_wait->dont_wait;
}

/*
 * Waits for a call that cannot proceed. 0 means that it should try again: after a sleep or, if it
 * may not sleep, after one round of the stack. Else it returns -EAGAIN, -EINTR or -ERESTART.
 */
int socket_wait(struct socket *socket, struct io_wait *io_wait);

/*
 * Whether the next datagram or connection should be taken from the kernel's side of a wildcard
 * socket. With `force` it spends a system call to find out, if the links have none.
 */
bool socket_should_try_kernel(struct socket *socket, bool has_own, bool force);

/* Wakes whoever waits for anything, as a change of state does on Linux. */
void socket_wake_all(struct socket *socket);
void socket_mark_shut(struct socket *socket, int how);

/*
 * Call it outside, before a send to `address`. It adopts a UDP socket of the kernel's if a link
 * leads there. Returns false, with errno set, if the send must fail.
 */
bool socket_adopt_to_send(int fd, const struct sockaddr *address, socklen_t length, int flags);

/* Call it outside. Adopts a UDP socket that the kernel has bound to the wildcard address. */
int socket_adopt_bound(int fd);

/* Fills in a receive that has no address and no control messages to report. */
static inline void socket_clear_message(struct msghdr *message)
{
    if (message->msg_name)
        message->msg_namelen = 0;
    message->msg_controllen = 0;
    message->msg_flags = 0;
}

/* ---- All sockets ---- */

/* At exit: leaves only the connected streams open, with no reader. No call may go on afterwards. */
void sockets_abandon(void);

/* Before the stack moves out of the process: takes back the buffers of blocking reads. */
void sockets_withdraw_reads(void);

/* In the process that it has moved to: keeps only the sockets whose placeholders are watched. */
void sockets_take_over(void);

/* Before exec(): resets the connections that have SO_LINGER with a time of 0. */
void sockets_reset_abortive(void);

/* A link has gone down, so the datagrams that waited for it may now be dropped. */
void sockets_wake_senders(void);

bool sockets_include(bool (*matches)(const struct socket *each, const struct socket *given),
                     const struct socket *given);

/* Whether it has unread input, for which Linux resets, and no output that a reset would destroy. */
bool socket_resets_at_exit(const struct socket *socket);

/* ---- Addresses (binding.c) ---- */

bool socket_is_on_wildcard(const struct socket *socket);

/* Reads an address, and checks that it suits the socket's family. */
int socket_import(const struct socket *socket, const struct sockaddr *address, socklen_t length,
                  struct sheaf_endpoint *endpoint);

/* Logs why the socket cannot go back to the kernel for this address, and returns `error`. */
int socket_refuse_kernels_address(int error, const struct sheaf_endpoint *endpoint);

/* Gives an idle stream back to the kernel to reach `peer`, and returns -ERESTART; or refuses. */
int socket_leave_links(struct socket *socket, const struct sheaf_endpoint *peer);

/* Gives the handle a port unless it has one. On the wildcard address, that is the placeholder's. */
int socket_claim_port(struct socket *socket, int fd);

int socket_bind(struct socket *socket, int fd, const struct sockaddr *address, socklen_t length);

/* Gives a stream its port, if it has none, and sends the SYN. */
int socket_connect_handle(struct socket *socket, int fd, const struct sheaf_endpoint *peer);

/* Prepares the links for a peer. Returns -EACCES or -ENETUNREACH if an option forbids the route. */
int socket_prepare_route(struct socket *socket, const struct sheaf_endpoint *peer);

#endif
