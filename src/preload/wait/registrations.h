/*
 * Remembers which of the kernel's epoll sets a descriptor of the kernel's was added to, so that it
 * can stay in them when it moves to Sheaf. A record may be stale: the kernel decides.
 */
#ifndef PRELOAD_WAIT_REGISTRATIONS_H
#define PRELOAD_WAIT_REGISTRATIONS_H

#include <stdbool.h>
#include <sys/epoll.h>

struct registration {
    int set_fd;
    struct epoll_event event;
    bool is_reported; /* it is edge-triggered, and has no edge that the program has yet to see */
    bool has_fired;   /* it is one-shot, and disabled */
};

/* For a new descriptor. It needs no lock. */
void registrations_clear(int fd);

/* Does the kernel's epoll_ctl(), and returns 0 or -errno. A movable `fd` needs the lock. */
int registrations_control(int set_fd, int operation, int fd, struct epoll_event *event);

/* Removes `fd` from the kernel's sets, and passes each registration to `take`. Needs the lock. */
void registrations_withdraw(int fd, void (*take)(int fd, const struct registration *));

/*
 * Makes `fd` a copy of `with`, with the same FD_CLOEXEC and in the same sets of the kernel's.
 * Returns 0 or -errno, leaves the descriptor table alone, and needs the lock.
 */
int epoll_replace_descriptor(int fd, int with);

#endif
