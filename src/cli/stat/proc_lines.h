/* Parses the lines of /proc that describe a TCP socket of the kernel's. */
#ifndef CLI_STAT_PROC_LINES_H
#define CLI_STAT_PROC_LINES_H

#include <sheaf/core.h>

#include "preload/launch/connection_state.h"

struct kernel_socket {
    struct sheaf_endpoint local;
    struct sheaf_endpoint remote;
    unsigned tcp_state; /* TCP_ESTABLISHED and so on */
    uint64_t inode;     /* 0 until it is accepted, and after it is closed */
};

/* A line of /proc/net/tcp or tcp6. False for any other, such as the heading. */
bool kernel_socket_parse(const char *line, struct kernel_socket *socket);

/* Named as the stack's own states are. */
const char *kernel_socket_state_name(const struct kernel_socket *socket);

/* A line of /proc/PID/fdinfo/N. False unless it is the lock that records a state. */
bool connection_state_parse(const char *line, enum connection_state *state);

#endif
