/* epoll over any mix of descriptors. */
#ifndef PRELOAD_WAIT_EPOLL_H
#define PRELOAD_WAIT_EPOLL_H

/* With the lock. `fd` has just become ours: if it is in an epoll set, it moves to Sheaf's half. */
void epoll_adopt(int fd);

#endif
