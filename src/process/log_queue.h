/* This module queues lines for stderr while that is full, so that a slow reader stops no traffic.
 */
#ifndef PROCESS_LOG_QUEUE_H
#define PROCESS_LOG_QUEUE_H

#include <sheaf/host.h>

/* From now on, lines that stderr has no room for wait, and `loop` writes them later. */
void log_queue_start(struct sheaf_loop *loop);

/* For log_message(). Returns false if the queue is not in use. */
bool log_queue_add(const char *line);

/*
 * Writes what is left and ends the queue's use, before the loop is freed. It enlarges a full pipe,
 * and gives any other reader a second.
 */
void log_queue_finish(void);

#endif
