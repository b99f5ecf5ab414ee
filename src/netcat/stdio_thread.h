/*
 * Reads stdin or writes stdout in a thread. Those may be any kind of file, and are shared with
 * other processes, so they can neither be made non-blocking nor be allowed to block the stack.
 */
#ifndef NETCAT_STDIO_THREAD_H
#define NETCAT_STDIO_THREAD_H

#include "session/session.h"

#define STDIO_JOBS 32

struct stdio_thread;

struct stdio_job {
    uint8_t *data;
    size_t length; /* a finished read: how many bytes it got, 0 at the end */
};

/* `fd` is STDIN_FILENO or STDOUT_FILENO. NULL on failure, which is left in the session. */
struct stdio_thread *stdio_thread_new(struct session *session, int fd);

/*
 * For stdout: runs the loop until every job is done or one has failed. After SIGINT or SIGTERM, a
 * child process writes what a slow reader has not taken yet, unless stdout is a terminal.
 */
void stdio_thread_flush(struct stdio_thread *thread);

/* Abandons unfinished jobs. NULL is allowed. */
void stdio_thread_free(struct stdio_thread *thread);

/* Jobs run in order. At most STDIO_JOBS may be submitted and not yet collected. */
void stdio_thread_submit(struct stdio_thread *thread, struct stdio_job job);
size_t stdio_thread_pending(const struct stdio_thread *thread);

/*
 * Takes the oldest job if it is finished; finishing wakes the loop. A job that failed is left in
 * the session and never comes back, nor do those after it, or after the end of stdin.
 */
bool stdio_thread_collect(struct stdio_thread *thread, struct stdio_job *job);

/* Whether a job has failed, which it also leaves in the session. */
bool stdio_thread_failed(const struct stdio_thread *thread);

#endif
