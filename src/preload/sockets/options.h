/*
 * Implements socket options. The placeholder checks and rounds each value, so errors and what is
 * read back are Linux's own. The options that affect Sheaf are also kept here, for an accepted
 * socket to inherit and for the hot paths to read.
 */
#ifndef PRELOAD_SOCKETS_OPTIONS_H
#define PRELOAD_SOCKETS_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/time.h>

struct socket;

enum option {
    OPTION_REUSE_ADDRESS,
    OPTION_REUSE_PORT,
    OPTION_SEND_BUFFER,
    OPTION_RECEIVE_BUFFER,
    OPTION_SEND_TIMEOUT,
    OPTION_RECEIVE_TIMEOUT,
    OPTION_IPV6_ONLY,
    OPTION_LINGER,
    OPTION_NO_DELAY,
    OPTION_CORK,
    OPTION_MAX_SEGMENT,
    OPTION_CONGESTION,
    OPTION_KEEPALIVE,
    OPTION_KEEPALIVE_IDLE,
    OPTION_KEEPALIVE_INTERVAL,
    OPTION_KEEPALIVE_PROBES,
    OPTION_USER_TIMEOUT,
    OPTION_BROADCAST,
    OPTION_DATAGRAM_CORK,
    OPTION_DATAGRAM_SEGMENT,
    OPTION_IPV4_PACKET_INFO,
    OPTION_IPV4_TTL,
    OPTION_IPV4_TOS,
    OPTION_IPV6_PACKET_INFO,
    OPTION_IPV6_HOP_LIMIT,
    OPTION_IPV6_CLASS,
    OPTION_SENT_TTL,
    OPTION_SENT_TOS,
    OPTION_SENT_HOP_LIMIT,
    OPTION_SENT_CLASS,
    OPTION_COUNT,
};

union option_value {
    char name[16];
    int number;
    struct linger linger;
    struct timeval time;
};

struct options {
    union option_value values[OPTION_COUNT];
    uint32_t chosen; /* a bit for each that the program has set */
};

/* Takes over what was set on the kernel's socket `fd`. */
void options_adopt(struct socket *socket, int fd);

/* Applies those that the program has set to a new handle. */
void options_apply(struct socket *socket);

#endif
