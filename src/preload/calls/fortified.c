/*
 * Replaces the calls that programs make when they are built with _FORTIFY_SOURCE, for both preload
 * libraries. An overflow is left to glibc, which ends the program.
 */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "preload/libc.h"

/* glibc declares these only for such programs. */
ssize_t __read_chk(int fd, void *data, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *data, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t room, int flags,
                       struct sockaddr *address, socklen_t *address_length);
int __poll_chk(struct pollfd *fds, nfds_t count, int milliseconds, size_t size);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *time, const sigset_t *mask,
                size_t size);

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int milliseconds, size_t size)
{
    return count > size / sizeof *fds ? REAL(__poll_chk)(fds, count, milliseconds, size)
                                      : poll(fds, count, milliseconds);
}

EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *time,
                       const sigset_t *mask, size_t size)
{
    return count > size / sizeof *fds ? REAL(__ppoll_chk)(fds, count, time, mask, size)
                                      : ppoll(fds, count, time, mask);
}

EXPORT ssize_t __read_chk(int fd, void *data, size_t length, size_t room)
{
    return length > room ? REAL(__read_chk)(fd, data, length, room) : read(fd, data, length);
}

EXPORT ssize_t __recv_chk(int fd, void *data, size_t length, size_t room, int flags)
{
    return length > room ? REAL(__recv_chk)(fd, data, length, room, flags)
                         : recv(fd, data, length, flags);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *data, size_t length, size_t room, int flags,
                              struct sockaddr *address, socklen_t *address_length)
{
    return length > room
               ? REAL(__recvfrom_chk)(fd, data, length, room, flags, address, address_length)
               : recvfrom(fd, data, length, flags, address, address_length);
}
