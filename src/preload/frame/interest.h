/* Sheaf's half of an epoll set: its interests in objects, and which are ready. With the lock. */
#ifndef PRELOAD_FRAME_INTEREST_H
#define PRELOAD_FRAME_INTEREST_H

#include <sys/epoll.h>

#include "preload/object.h"

/* The kernel's half is the set that the program made, which the object shares. */
struct interest_set {
    struct object object;
    struct list interests;
    struct list candidates; /* those that may be ready */
    bool kernel_first;      /* the halves take turns, so that neither starves */
    int rouser;             /* see epoll.c; else -1 */
    uint64_t rouse_until;
    int roused_fd;
};

/* NULL without memory. */
struct interest_set *interest_set_new(void);

/* epoll_ctl() for the object behind `fd`. Returns 0 or -errno. */
int interest_control(struct interest_set *set, int operation, int fd, struct object *object,
                     const struct epoll_event *event);

/* Returns how many it wrote. */
int interest_collect(struct interest_set *set, struct epoll_event *events, int room);

#endif
