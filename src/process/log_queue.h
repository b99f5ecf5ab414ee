/* The gateway's lines on stderr. They wait while it is full, so that traffic does not. */
#ifndef PROCESS_LOG_QUEUE_H
#define PROCESS_LOG_QUEUE_H

#include <sheaf/host.h>

/* Zeroed, it is empty. */
struct notices {
    struct sheaf_watch *watch; /* while lines wait */
    char *waiting;
    size_t length;
    size_t dropped; /* lines that found no room */
};

/* `line` is printable, and no longer than complain() makes it. */
void notices_add(struct notices *notices, struct sheaf_loop *loop, const char *line);

/* Before the loop is freed. A full pipe is enlarged; any other stalled reader has a second. */
void notices_close(struct notices *notices);

#endif
