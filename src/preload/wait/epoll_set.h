/* Sheaf's half of an epoll set: its interests in objects, and which are ready. With the lock. */
#ifndef PRELOAD_WAIT_EPOLL_SET_H
#define PRELOAD_WAIT_EPOLL_SET_H

#include <sys/epoll.h>

#include "preload/fd/file.h"

/* The kernel's half is the set that the program made, which the object shares. */
struct epoll_set {
    struct file file;
    struct list items;
    struct list candidates; /* those that may be ready */
    bool kernel_first;      /* the halves take turns, so that neither starves */
    int rouser;             /* see epoll.c; else -1 */
    uint64_t rouse_until;
    int roused_fd;
};

/* NULL without memory. */
struct epoll_set *epoll_set_new(void);

/* epoll_ctl() for the object behind `fd`. Returns 0 or -errno. */
int epoll_set_control(struct epoll_set *set, int operation, int fd, struct file *file,
                      const struct epoll_event *event);

/* Returns how many it wrote. */
int epoll_set_collect(struct epoll_set *set, struct epoll_event *events, int room);

#endif
