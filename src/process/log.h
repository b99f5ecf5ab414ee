/* Prints a process's messages on stderr. Each stays one line, whatever text it quotes. */
#ifndef PROCESS_LOG_H
#define PROCESS_LOG_H

#include "os/error.h"

/* The exit status of the process. */
enum status {
    STATUS_DONE,
    STATUS_FAILED,
    STATUS_USAGE,
};

/* Writes one line to stderr. */
__attribute__((format(printf, 1, 2))) void log_message(const char *format, ...);

/*
 * For a line that a peer can cause at will, as Linux's printk_ratelimit(). After a burst, there is
 * one such line in ten seconds, and it says how many were left out.
 */
__attribute__((format(printf, 1, 2))) void log_rate_limited(const char *format, ...);

/*
 * For an error that recurs with every retry. It is printed once for each `cause`, and again only
 * after a minute without it. All ways of running out of descriptors are one cause.
 */
void log_once(const char *what, const char *cause);

/* From now on, lines wait in a queue while stderr is full, so that a slow reader stops no traffic.
 */
void log_queue_start(struct sheaf_loop *loop);

/*
 * Writes what is left and ends the queue's use, before the loop is freed. It enlarges a full pipe,
 * and gives any other reader a second.
 */
void log_queue_finish(void);

#endif
