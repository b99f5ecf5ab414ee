/* The requests of one lio_listio(). Everything here needs the lock. */
#ifndef PRELOAD_AIO_GROUP_H
#define PRELOAD_AIO_GROUP_H

#include <signal.h>
#include <stdbool.h>

#include "preload/fd/file.h"

struct group {
    struct file file; /* changes when the last member leaves */
    struct sigevent event;
    size_t members; /* each holds a reference */
    bool failed;
};

/* With the caller's reference and no member, or NULL. It alone needs no lock. */
struct group *group_new(const struct sigevent *event);

void group_join(struct group *group);

/* The last one to leave sends the notification. */
void group_leave(struct group *group, bool failed);

#endif
