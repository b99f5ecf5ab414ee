/*
 * Replaces the epoll calls. A set is the kernel's alone until one of Sheaf's descriptors joins it.
 * From then on it has two halves, and the loop watches the kernel's, so that a wait asks the kernel
 * only when there is something to fetch.
 */
#ifndef PRELOAD_WAIT_EPOLL_H
#define PRELOAD_WAIT_EPOLL_H

#include <sys/epoll.h>

#include "preload/fd/file.h"
#include "preload/wait/registrations.h"

/* The kernel's half is the set that the program made, which is the file's `kernel_fd`. */
struct epoll_set {
    struct file file;
    struct list items;
    struct list ready_list; /* the items that may be ready */
    bool kernel_first;      /* the halves alternate, so that neither starves */
    int wake_fd;            /* see epoll.c; else -1 */
    uint64_t wake_deadline;
};

/* Call it inside, when `fd` has become ours: in each epoll set, it moves to Sheaf's half. */
void epoll_adopt(int fd);

/* Call it inside, once the sockets have returned to the kernel: all sets follow, with all items. */
void epoll_sets_to_kernel(void);

/* ---- Sheaf's half (epoll_set.c). These need the lock. ---- */

/* Returns NULL without memory. */
struct epoll_set *epoll_set_new(void);

/* Adds `fd` in the state that it had in the kernel's half. Returns 0 or -errno. */
int epoll_set_adopt(struct epoll_set *set, int fd, const struct registration *registration);

/* Moves every item to the kernel's half. */
void epoll_set_return_items(struct epoll_set *set);

/* Does epoll_ctl() for the file behind `fd`. Returns 0 or -errno. */
int epoll_set_control(struct epoll_set *set, int operation, int fd, struct file *file,
                      const struct epoll_event *event);

/* Returns how many events it wrote. */
int epoll_set_collect(struct epoll_set *set, struct epoll_event *events, int room);

#endif
