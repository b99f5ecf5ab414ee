/*
 * A thread that reads stdin or writes stdout. Those may be any kind of file, and are shared with
 * other processes, so they can neither be made non-blocking nor be allowed to block the stack.
 */
#ifndef NETCAT_STDIO_THREAD_H
#define NETCAT_STDIO_THREAD_H

#include "session/session.h"

#define STDIO_JOBS 32

struct worker;

struct job {
    uint8_t *data;
    size_t length; /* a finished read: how many bytes it got, 0 at the end */
};

/* `fd` is STDIN_FILENO or STDOUT_FILENO. NULL on failure, which is noted in the session. */
struct worker *stdio_thread_new(struct session *session, int fd);

/*
 * For stdout: runs the loop until every job is done or one has failed. After a signal to stop, a
 * process of its own does those that the reader is late for, unless that is a terminal.
 */
void stdio_thread_flush(struct worker *worker);

/* Abandons unfinished jobs. NULL is allowed. */
void stdio_thread_free(struct worker *worker);

/* Jobs run in order. At most STDIO_JOBS may be submitted and not yet collected. */
void stdio_thread_submit(struct worker *worker, struct job job);
size_t stdio_thread_pending(const struct worker *worker);

/*
 * Takes the oldest job if it is finished; finishing wakes the loop. A job that failed is noted in
 * the session and never comes back, nor do those after it, or after the end of stdin.
 */
bool stdio_thread_collect(struct worker *worker, struct job *job);

/* Whether a job has failed, which it also notes in the session. */
bool stdio_thread_failed(const struct worker *worker);

#endif
