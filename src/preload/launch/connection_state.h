/*
 * Says whether libsheaf-local.so has accelerated a TCP connection and, if not, why.
 *
 * The library has no thread that `sheaf stat` could ask. It records the state on the socket itself,
 * as an open file description lock on the one byte at CONNECTION_STATE_OFFSET + 2 * state, which
 * /proc/PID/fdinfo shows. A socket without such a lock is in CONNECTION_NEW. Locks at offsets
 * outside that range are the library's own.
 */
#ifndef PRELOAD_LAUNCH_CONNECTION_STATE_H
#define PRELOAD_LAUNCH_CONNECTION_STATE_H

#define LOCAL_FILE "libsheaf-local.so"
#define CONNECTION_STATE_OFFSET 1000

/* A process that maps a memfd of this name marks no more sockets: all are CONNECTION_CONFINED. */
#define CONFINED_NAME "sheaf-confined"

enum connection_state {
    CONNECTION_NEW, /* it has not carried enough traffic yet */
    CONNECTION_ACCELERATED,

    /* These may change while the connection carries traffic. */
    CONNECTION_NEGOTIATING,
    CONNECTION_PEER_PLAIN,   /* the peer lacks the library, or has a reason of its own */
    CONNECTION_PEER_VERSION, /* the peer has another version of the library */
    CONNECTION_SHARED,       /* another process or descriptor holds the socket too */
    CONNECTION_EPOLL,        /* it is in several epoll sets, or in a nested one */
    CONNECTION_IDLE,         /* it was seldom used, beside many others in an epoll set */
    CONNECTION_NO_RESOURCES, /* of descriptors or memory, or there are too many connections */

    /* These last. */
    CONNECTION_REMOTE,      /* the peer is not in this network namespace */
    CONNECTION_CLOSING,     /* one end has shut it down */
    CONNECTION_HANDED_OVER, /* to or from a program that does not load the library */
    CONNECTION_RELAYED,  /* it had unread bytes when it changed hands, and sheaf-relay carries it */
    CONNECTION_BYPASSED, /* used by stdio, splice() or POSIX AIO */
    CONNECTION_OPTION,   /* a socket option or a flag needs the kernel */
    CONNECTION_CONFINED, /* the program has entered a seccomp filter, Landlock or a namespace */
    CONNECTION_NO_SOCK_DIAG, /* netlink's sock_diag or Unix sockets are not available */
    CONNECTION_STATE_COUNT
};

#endif
