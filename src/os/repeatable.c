/* Nothing else may go in this file, because the preload library replaces it at link time. */
#include "os/repeatable.h"

#include <sys/syscall.h>
#include <unistd.h>

ssize_t repeatable_readv(int fd, const struct iovec *vector, int count)
{
    return readv(fd, vector, count);
}

ssize_t repeatable_writev(int fd, const struct iovec *vector, int count)
{
    return writev(fd, vector, count);
}

ssize_t repeatable_read_now(int fd, const struct iovec *into)
{
    return syscall(SYS_preadv2, READ_NOW_ARGUMENTS(fd, into));
}

int repeatable_epoll_wait(int fd, struct epoll_event *events, int room, int timeout)
{
    return epoll_wait(fd, events, room, timeout);
}

int repeatable_set_timer(int fd, const struct itimerspec *setting)
{
    return timerfd_settime(fd, TFD_TIMER_ABSTIME, setting, NULL);
}
