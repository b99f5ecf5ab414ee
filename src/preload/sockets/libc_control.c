/* Replaces fcntl() and ioctl(), which set a socket's flags and read its queues' lengths. */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/sockets/socket.h"

static int refuse_signals(void)
{
    return log_error(-EINVAL, "signal-driven I/O (O_ASYNC, SIGIO) is not supported; use poll, "
                              "select or epoll");
}

static int set_flags(struct socket *socket, int fd, int flags)
{
    if (flags & O_ASYNC)
        return refuse_signals();
    if (REAL(fcntl)(fd, F_SETFL, flags) < 0)
        return -errno;
    socket->nonblocking = (flags & O_NONBLOCK) != 0;
    return 0;
}

/* Whatever its type, the argument travels as a pointer would, and libc passes it on so too. */
EXPORT int fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    const int number = (int)(intptr_t)argument;
    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
        return descriptor_duplicate(fd, command, number);
    if (command == F_SETFL)
        RETURN_IF_SOCKET(int, fd, CALL_NO_DATA, set_flags(socket, fd, number));
    if (command == F_SETSIG && descriptor_is_socket(fd))
        return (int)libc_result(refuse_signals());
    return REAL(fcntl)(fd, command, argument);
}

EXPORT_ALIAS(fcntl64, fcntl);

static int socket_ioctl(struct socket *socket, int fd, unsigned long request, int *argument)
{
    int result = info_ioctl(socket, request, argument);
    if (result != -ENOTTY)
        return result;
    if (request == FIOASYNC && argument && *argument)
        return refuse_signals();
    result = REAL(ioctl)(fd, request, argument);
    if (result < 0)
        return -errno;
    if (request == FIONBIO && argument)
        socket->nonblocking = *argument != 0;
    return result;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    RETURN_IF_SOCKET(int, fd, CALL_NO_DATA, socket_ioctl(socket, fd, request, argument));
    return REAL(ioctl)(fd, request, argument);
}
