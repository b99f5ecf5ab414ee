/*
 * System calls that do no harm if they are made twice and the first result is lost. libsheaf just
 * makes them. The preload library links its own versions, from which it can resume a killed thread.
 */
#ifndef OS_REPEATABLE_H
#define OS_REPEATABLE_H

#include <linux/fs.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <sys/uio.h>

/* One frame of a link, which may lose and duplicate frames anyway. */
ssize_t repeatable_readv(int fd, const struct iovec *vector, int count);
ssize_t repeatable_writev(int fd, const struct iovec *vector, int count);

/* preadv2() of one buffer, which not every musl wraps. The offset, -1, is passed in two halves. */
#define READ_NOW_ARGUMENTS(fd, into) (long)(fd), (into), 1L, -1L, -1L, RWF_NOWAIT
ssize_t repeatable_read_now(int fd, const struct iovec *into);

/* It is repeated only if it has not yet reported an event. */
int repeatable_epoll_wait(int fd, struct epoll_event *events, int room, int timeout);

/* timerfd_settime() with an absolute time. */
int repeatable_set_timer(int fd, const struct itimerspec *setting);

#endif
