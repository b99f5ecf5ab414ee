/*
 * Replaces the epoll calls. A set is the kernel's alone until one of Sheaf's descriptors joins it.
 * From then on it has two halves, and the loop watches the kernel's, so that a wait asks the kernel
 * only when there is something to fetch.
 */
#ifndef PRELOAD_WAIT_EPOLL_H
#define PRELOAD_WAIT_EPOLL_H

/* Call it inside, when `fd` has become ours: if it is in an epoll set, it moves to Sheaf's half. */
void epoll_adopt(int fd);

#endif
