/*
 * Replaces aio_read(), aio_write(), aio_error() and aio_cancel() on Sheaf's sockets. A TCP request
 * is posted to the stack. A UDP request stays queued here, and is tried whenever its socket wakes.
 * aio_return() only loads a field of the control block, so libc's own serves.
 */
#ifndef PRELOAD_AIO_REQUEST_H
#define PRELOAD_AIO_REQUEST_H

#include <aio.h>
#include <signal.h>

#include "base/list.h"
#include "preload/sockets/socket.h"

struct request_group;

/* The limit for one socket, in each direction. */
#define REQUESTS_MAX 65536

/* A result beside libc's: the descriptor is not Sheaf's, and nothing was done. */
#define REQUEST_NOT_OURS (-2)

/* Call it outside. It returns what aio_read() would, and sets errno. `group` may be NULL. */
int request_start(struct aiocb *block, int opcode, struct request_group *group);

/* ---- The rest needs the lock ---- */

/* At exit: no request is reported any more, and no read is filled, since main()'s stack is gone. */
void requests_abandon(void);

/* Visits the program's memory that pending writes have yet to send. */
void requests_each_buffer(void (*visit)(const void *start, size_t length));

/* Before the stack moves out of the process: takes back every request but the TCP writes. */
void requests_withdraw(void);

/* Afterwards: gives those to threads. If the stack has moved, it has a copy of what the writes
 * send. */
void requests_resume(bool has_moved);

/* The child of a fork inherits no request. */
void requests_after_fork(void);

/* ---- Among the files of this folder ---- */

/*
 * A request's state lies in the program's struct aiocb, in the fields that glibc uses for its own,
 * so a block may serve a file and a socket in turn. Reading it takes no lock, and is safe in a
 * signal handler. glibc stores a scheduling policy where this mark goes whenever it takes a block.
 */
#define BLOCK_MARK 0x53484546

/* Whether its latest request went to Sheaf. */
static inline bool block_is_ours(const struct aiocb *block)
{
    return block->__policy == BLOCK_MARK;
}

enum direction {
    DIRECTION_READ,
    DIRECTION_WRITE,
    DIRECTION_COUNT
};

/* A socket's pending requests, oldest first. It lasts as long as the socket. */
struct request_queue {
    struct wait_entry entry;
    struct socket *socket;
    struct list requests[DIRECTION_COUNT];
    size_t counts[DIRECTION_COUNT];
};

struct request {
    struct list_node node;
    struct list_node write_node; /* in the list of all writes */
    struct request_queue *queue; /* NULL once the socket is gone */
    struct aiocb *block;         /* NULL once the program has been told */
    struct request_group *group;
    struct cancellation *cancellation;
    struct sigevent event;
    struct iovec bytes;
    size_t copied; /* the first bytes of a write, which were sent as by write() */
    int fd;
    int generation;
    bool writes;
    bool is_withdrawn; /* being cancelled, only to be started again */
};

/* Reports a count or a negated errno, unless the request has been reported, and frees it. */
void request_end(struct request *request, ssize_t result);

/* Returns 0 once a TCP request is under way or has ended, else -EAGAIN. */
int transfer_post(struct request *request);

/* Ends as many UDP requests as can be served now. */
void transfer_datagrams(struct request_queue *queue);

/* These serve requests with threads (threaded.c). Cancelling returns what aio_cancel() does. */
void threaded_add(struct request *request);
bool threaded_has(int fd);
int threaded_cancel(int fd, const struct aiocb *block);
void threaded_forget(void);

/* Wakes the threads that wait for this block in aio_suspend(), without reading it. */
void suspend_wake(const struct aiocb *block);

/* In the child of a fork, which has none of those threads. */
void suspend_forget_waiters(void);

/* The requests of one lio_listio(). It is allocated, and frees itself once nobody uses it. */
struct request_group {
    struct list wait_queue; /* woken when the last member leaves */
    struct sigevent event;
    size_t members;
    bool failed;
    bool has_caller; /* lio_listio() has not returned yet */
};

/* The last member to leave sends the notification. */
void group_leave(struct request_group *group, bool failed);

#endif
