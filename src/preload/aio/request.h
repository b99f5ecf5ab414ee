/*
 * One request on one of Sheaf's sockets. A stream's is posted to the stack. A datagram's waits in
 * its socket's line, and is tried whenever the socket changes.
 */
#ifndef PRELOAD_AIO_REQUEST_H
#define PRELOAD_AIO_REQUEST_H

#include <aio.h>

#include "preload/aio/group.h"
#include "preload/sockets/socket.h"

/* Of one socket, in each direction. */
#define REQUESTS_MAX 65536

/* Beside what libc returns: the descriptor is not Sheaf's, and nothing was done. */
#define REQUEST_NOT_OURS (-2)

/* These two are called without the lock, and set errno. `group` may be NULL. */
int request_start(struct aiocb *block, int opcode, struct group *group);
int request_cancel(int fd, struct aiocb *block);

/* ---- The rest needs the lock ---- */

/* A socket's pending jobs, oldest first. It lasts as long as the socket. */
struct line {
    struct list_node node;
    struct observer observer;
    struct socket *socket;
    struct request_queue {
        struct list requests;
        size_t count;
    } reads, writes;
};

/* What has become of the jobs that one aio_cancel() has recalled. */
struct recall {
    size_t pending;
    bool cancelled;
};

struct request {
    struct list_node node;
    struct list_node among_writes;
    struct line *line;   /* NULL once the socket is gone */
    struct aiocb *block; /* NULL once the program has been told */
    struct group *group;
    struct recall *recall;
    struct sigevent event;
    struct iovec bytes;
    size_t copied; /* the start of a write, which went as a plain one would */
    int fd;
    int generation;
    bool writes;
};

/* Tells the program of a count or a negated errno, unless it has been told, and frees the job. */
void request_end(struct request *request, ssize_t result);

/* In transfer.c. 0 once the job is under way or has ended, else -EAGAIN. */
int transfer_post(struct request *request);
void transfer_datagrams(struct line *line);

#endif
