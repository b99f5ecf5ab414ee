/* This module queues lines for stderr while that is full, so that a slow reader stops no traffic.
 */
#ifndef PROCESS_LOG_QUEUE_H
#define PROCESS_LOG_QUEUE_H

#include <sheaf/host.h>

/* Zero it first. */
struct log_queue {
    struct sheaf_watch *watch; /* while lines wait */
    char *waiting;
    size_t length;
    size_t dropped; /* lines that found no room */
};

/* `line` is printable, and no longer than log_message() makes it. */
void log_queue_add(struct log_queue *queue, struct sheaf_loop *loop, const char *line);

/* Writes what is left, before the loop is freed. It enlarges a full pipe, and gives any other
 * reader a second. */
void log_queue_close(struct log_queue *queue);

#endif
