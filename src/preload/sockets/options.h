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

/* Each row has our name, Linux's level and name, the protocols, and the size, or 0 for an int. */
#define KEPT_OPTIONS(ROW)                                                                    \
    ROW(OPTION_REUSE_ADDRESS, SOL_SOCKET, SO_REUSEADDR, FOR_BOTH, 0)                         \
    ROW(OPTION_REUSE_PORT, SOL_SOCKET, SO_REUSEPORT, FOR_BOTH, 0)                            \
    ROW(OPTION_SEND_BUFFER, SOL_SOCKET, SO_SNDBUF, FOR_TCP, 0)                               \
    ROW(OPTION_RECEIVE_BUFFER, SOL_SOCKET, SO_RCVBUF, FOR_BOTH, 0)                           \
    ROW(OPTION_SEND_TIMEOUT, SOL_SOCKET, SO_SNDTIMEO, FOR_BOTH, sizeof(struct timeval))      \
    ROW(OPTION_RECEIVE_TIMEOUT, SOL_SOCKET, SO_RCVTIMEO, FOR_BOTH, sizeof(struct timeval))   \
    ROW(OPTION_IPV6_ONLY, IPPROTO_IPV6, IPV6_V6ONLY, FOR_BOTH, 0)                            \
    ROW(OPTION_LINGER, SOL_SOCKET, SO_LINGER, FOR_TCP, sizeof(struct linger))                \
    ROW(OPTION_NO_DELAY, IPPROTO_TCP, TCP_NODELAY, FOR_TCP, 0)                               \
    ROW(OPTION_CORK, IPPROTO_TCP, TCP_CORK, FOR_TCP, 0)                                      \
    ROW(OPTION_MAX_SEGMENT, IPPROTO_TCP, TCP_MAXSEG, FOR_TCP, 0)                             \
    ROW(OPTION_CONGESTION, IPPROTO_TCP, TCP_CONGESTION, FOR_TCP, sizeof(union option_value)) \
    ROW(OPTION_KEEPALIVE, SOL_SOCKET, SO_KEEPALIVE, FOR_TCP, 0)                              \
    ROW(OPTION_KEEPALIVE_IDLE, IPPROTO_TCP, TCP_KEEPIDLE, FOR_TCP, 0)                        \
    ROW(OPTION_KEEPALIVE_INTERVAL, IPPROTO_TCP, TCP_KEEPINTVL, FOR_TCP, 0)                   \
    ROW(OPTION_KEEPALIVE_PROBES, IPPROTO_TCP, TCP_KEEPCNT, FOR_TCP, 0)                       \
    ROW(OPTION_USER_TIMEOUT, IPPROTO_TCP, TCP_USER_TIMEOUT, FOR_TCP, 0)                      \
    ROW(OPTION_BROADCAST, SOL_SOCKET, SO_BROADCAST, FOR_UDP, 0)                              \
    ROW(OPTION_DATAGRAM_CORK, IPPROTO_UDP, UDP_CORK, FOR_UDP, 0)                             \
    ROW(OPTION_DATAGRAM_SEGMENT, IPPROTO_UDP, UDP_SEGMENT, FOR_UDP, 0)                       \
    ROW(OPTION_IPV4_PACKET_INFO, IPPROTO_IP, IP_PKTINFO, FOR_UDP, 0)                         \
    ROW(OPTION_IPV4_TTL, IPPROTO_IP, IP_RECVTTL, FOR_UDP, 0)                                 \
    ROW(OPTION_IPV4_TOS, IPPROTO_IP, IP_RECVTOS, FOR_UDP, 0)                                 \
    ROW(OPTION_IPV6_PACKET_INFO, IPPROTO_IPV6, IPV6_RECVPKTINFO, FOR_UDP, 0)                 \
    ROW(OPTION_IPV6_HOP_LIMIT, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, FOR_UDP, 0)                  \
    ROW(OPTION_IPV6_CLASS, IPPROTO_IPV6, IPV6_RECVTCLASS, FOR_UDP, 0)                        \
    ROW(OPTION_SENT_TTL, IPPROTO_IP, IP_TTL, FOR_BOTH, 0)                                    \
    ROW(OPTION_SENT_TOS, IPPROTO_IP, IP_TOS, FOR_BOTH, 0)                                    \
    ROW(OPTION_SENT_HOP_LIMIT, IPPROTO_IPV6, IPV6_UNICAST_HOPS, FOR_BOTH, 0)                 \
    ROW(OPTION_SENT_CLASS, IPPROTO_IPV6, IPV6_TCLASS, FOR_BOTH, 0)

#define OPTION_NAME(option, ...) option,
enum option {
    KEPT_OPTIONS(OPTION_NAME) OPTION_COUNT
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

/* ---- The socket's state in Linux's terms (info.c) ---- */

/* Room for Linux's struct tcp_info, whose header cannot be included beside libc's. */
#define ANSWER_SIZE_MAX 512

union answer {
    int number;
    char bytes[ANSWER_SIZE_MAX];
};

/* Returns the answer's size, or 0 if this option does not come from the stack. */
socklen_t info_get_option(struct socket *socket, int level, int name, union answer *answer);

/* Answers FIONREAD, SIOCOUTQ, SIOCOUTQNSD and SIOCATMARK. Returns -ENOTTY for any other request. */
int info_ioctl(struct socket *socket, unsigned long request, int *answer);

#endif
