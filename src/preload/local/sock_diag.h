/* Asks the kernel about a TCP connection: what its other end shows, and how far its streams are. */
#ifndef PRELOAD_LOCAL_SOCK_DIAG_H
#define PRELOAD_LOCAL_SOCK_DIAG_H

#include <stdbool.h>
#include <stdint.h>

/* Only a holder of the peer's socket can set the first two. */
struct peer {
    bool is_flagged; /* IP_BIND_ADDRESS_NO_PORT */
    uint64_t mark;   /* SO_MAX_PACING_RATE */
    bool is_lower;   /* its port and address sort before ours */
};

/*
 * Finds the other end of `fd`. Returns 0, -ENOENT if that is not in this network namespace,
 * -ENOTCONN unless both ends are established, or another -errno.
 */
int sock_diag_find_peer(int fd, struct peer *peer);

/*
 * Linux counts the SYN among the acknowledged bytes of one end. Returns 1 if it is this end and
 * otherwise 0. If the counters were disturbed, the two ends' results do not add up to 1.
 */
int socket_syn_count(int fd);

/* How many bytes were written to the socket, with its SYN, or read from it; or -1. */
int64_t socket_bytes_written(int fd);
int64_t socket_bytes_read(int fd);

#endif
