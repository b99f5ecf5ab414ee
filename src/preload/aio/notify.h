/* Notifies the program that a request, or all requests of one lio_listio(), have completed. */
#ifndef PRELOAD_AIO_NOTIFY_H
#define PRELOAD_AIO_NOTIFY_H

#include <signal.h>

#include "base/list.h"

/* Inside. Queues the signal or starts the thread that `event` asks for, if any. */
void notify(const struct sigevent *event);

/* The requests of one lio_listio(). It is allocated, and frees itself once nobody uses it. */
struct request_group {
    struct list wait_queue; /* woken when the last member leaves */
    struct sigevent event;
    size_t members;
    bool failed;
    bool has_caller; /* lio_listio() has not returned yet */
};

/* Inside. The last member to leave sends the notification. */
void group_leave(struct request_group *group, bool failed);

#endif
