/*
 * A thread that reads stdin or writes stdout. Those may be any kind of file, and are shared with
 * other processes, so they can neither be made non-blocking nor be allowed to block the stack.
 */
#ifndef CLI_NC_WORKER_H
#define CLI_NC_WORKER_H

#include "cli/session.h"

#define WORKER_JOBS 32

struct worker;

struct job {
    uint8_t *data;
    size_t length; /* a finished read: how many bytes it got, 0 at the end */
};

/* `fd` is STDIN_FILENO or STDOUT_FILENO. NULL on failure, which is noted in the session. */
struct worker *worker_new(struct session *session, int fd);

/*
 * For stdout: runs the loop until every job is done or one has failed. After a signal to stop, a
 * process of its own does those that the reader is late for, unless that is a terminal.
 */
void worker_flush(struct worker *worker);

/* Abandons unfinished jobs. NULL is allowed. */
void worker_free(struct worker *worker);

/* Jobs run in order. At most WORKER_JOBS may be submitted and not yet collected. */
void worker_submit(struct worker *worker, struct job job);
size_t worker_pending(const struct worker *worker);

/*
 * Takes the oldest job if it is finished; finishing wakes the loop. A job that failed is noted in
 * the session and never comes back, nor do those after it, or after the end of stdin.
 */
bool worker_collect(struct worker *worker, struct job *job);

/* Whether a job has failed, which it also notes in the session. */
bool worker_failed(const struct worker *worker);

#endif
