/* Replaces fcntl() and ioctl(), which set a socket's flags and read its queues' lengths. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "preload/fd/table.h"
#include "preload/shared/shared.h"
#include "preload/sockets/interfaces.h"
#include "preload/sockets/sigio.h"
#include "preload/sockets/socket.h"

static int set_flags(struct socket *socket, int fd, int flags)
{
    if (REAL(fcntl)(fd, F_SETFL, flags & ~O_ASYNC) < 0)
        return -errno;
    socket->nonblocking = (flags & O_NONBLOCK) != 0;
    return sigio_enable(socket, fd, (flags & O_ASYNC) != 0);
}

static bool concerns_socket(int command)
{
    return command == F_GETFL || command == F_SETFL || command == F_GETSIG || command == F_SETSIG ||
           command == F_SETOWN || command == F_SETOWN_EX;
}

static int socket_fcntl(struct socket *socket, int fd, int command, void *argument)
{
    if (command == F_SETFL)
        return set_flags(socket, fd, (int)(intptr_t)argument);
    if (command == F_SETSIG)
        return sigio_set_signal(socket, fd, (int)(intptr_t)argument);
    if (command == F_GETSIG)
        return sigio_signal(socket);
    const int result = or_errno(REAL(fcntl)(fd, command, argument));
    if (command == F_GETFL)
        return result >= 0 && sigio_is_enabled(socket) ? result | O_ASYNC : result;
    sigio_update_owner(socket, fd);
    return result;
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
    if (command == F_SETSIG)
        sigio_note_chosen_signal();
    if (concerns_socket(command))
        RETURN_IF_SOCKET(int, fd, CALL_PLAIN, socket_fcntl(socket, fd, command, argument));
    return REAL(fcntl)(fd, command, argument);
}

EXPORT_ALIAS(fcntl64, fcntl);

/* The kernel needs no alignment, and Python gives none. */
static bool is_on(const void *argument)
{
    int number = 0;
    memcpy(&number, argument, sizeof number);
    return number != 0;
}

static int socket_ioctl(struct socket *socket, int fd, unsigned long request, void *argument)
{
    int result = info_ioctl(socket, request, argument);
    if (result != -ENOTTY)
        return result;
    if (request == FIOASYNC && argument)
        return sigio_enable(socket, fd, is_on(argument));
    result = REAL(ioctl)(fd, request, argument);
    if (result < 0)
        return -errno;
    if (request == FIONBIO && argument)
        socket->nonblocking = is_on(argument);
    if (request == FIOSETOWN || request == SIOCSPGRP)
        sigio_update_owner(socket, fd);
    return result;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (interfaces_serve(request))
        return interfaces_ioctl(fd, request, argument);
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, socket_ioctl(socket, fd, request, argument));
    return descriptor_is_shared(fd) ? shared_ioctl(fd, request, argument)
                                    : REAL(ioctl)(fd, request, argument);
}
