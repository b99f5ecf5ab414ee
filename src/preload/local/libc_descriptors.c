/* Replaces the calls that make, duplicate and close sockets, or give them to libc's own code. */
#include <aio.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "preload/calls/dup.h"
#include "preload/local/epoll_set.h"
#include "preload/local/fork.h"
#include "preload/local/handover.h"
#include "preload/local/holders.h"

#define RANGE_CLOSE_ON_EXEC 0x4 /* CLOSE_RANGE_CLOEXEC */

/* ---- Making ---- */

static int record(int fd, bool is_tcp)
{
    if (descriptor_kind(fd) != KIND_OTHER && !process_is_vfork_child())
        WITH_TABLE(descriptor_forget(fd));
    if (is_tcp && fd > STDERR_FILENO && !is_confined && !process_is_vfork_child())
        descriptor_set_kind(fd, KIND_CANDIDATE);
    return fd;
}

EXPORT int socket(int family, int type, int protocol)
{
    return record(REAL(socket)(family, type, protocol),
                  (family == AF_INET || family == AF_INET6) &&
                      (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
                      (protocol == 0 || protocol == IPPROTO_TCP));
}

EXPORT int listen(int fd, int backlog)
{
    const int result = REAL(listen)(fd, backlog);
    if (result == 0 && descriptor_kind(fd) == KIND_CANDIDATE)
        descriptor_set_kind(fd, KIND_LISTENER);
    return result;
}

static int record_accepted(int listener, int fd)
{
    if (fd >= 0 && descriptor_kind(listener) != KIND_LISTENER && !is_confined) {
        const int saved_errno = errno;
        if (socket_is_tcp(listener))
            descriptor_set_kind(listener, KIND_LISTENER);
        errno = saved_errno;
    }
    return record(fd, descriptor_kind(listener) == KIND_LISTENER);
}

EXPORT int accept(int fd, struct sockaddr *address, socklen_t *length)
{
    return record_accepted(fd, REAL(accept)(fd, address, length));
}

EXPORT int accept4(int fd, struct sockaddr *address, socklen_t *length, int flags)
{
    return record_accepted(fd, REAL(accept4)(fd, address, length, flags));
}

/* ---- Ending ---- */

static void disconnect(int fd)
{
    descriptor_release(fd);
    socket_set_state(fd, CONNECTION_CLOSING);
}

EXPORT int connect(int fd, const struct sockaddr *address, socklen_t length)
{
    if (descriptor_is_tcp(fd) && address && length >= sizeof address->sa_family &&
        address->sa_family == AF_UNSPEC)
        WITH_TABLE(connection_of(fd) ? disconnect(fd) : socket_abandon(fd, CONNECTION_CLOSING));
    return REAL(connect)(fd, address, length);
}

EXPORT int shutdown(int fd, int how)
{
    if (descriptor_is_tcp(fd) && descriptors[fd].connection)
        WITH_TABLE(socket_stop_accelerating(fd, CONNECTION_CLOSING));
    return REAL(shutdown)(fd, how);
}

/* To the program, the library's own descriptors look closed. */
EXPORT int close(int fd)
{
    const enum descriptor_kind kind = descriptor_kind(fd);
    if (kind == KIND_OTHER || process_is_vfork_child())
        return REAL(close)(fd);
    if (kind == KIND_PRIVATE)
        return (int)libc_result(-EBADF);
    descriptors[fd].closes++;
    WITH_TABLE(descriptor_release(fd));
    return REAL(close)(fd);
}

/* The kernel closes each range between two of the library's own descriptors. */
EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    const bool closes =
        !(flags & RANGE_CLOSE_ON_EXEC) && first <= last && !process_is_vfork_child();
    for (unsigned fd = first; closes && fd <= last && fd < (unsigned)descriptors_end(); fd++) {
        const enum descriptor_kind kind = descriptor_kind((int)fd);
        if (kind == KIND_PRIVATE) {
            if (fd > first && REAL(close_range)(first, fd - 1, flags) < 0)
                return -1;
            first = fd + 1;
        } else if (kind != KIND_OTHER) {
            close((int)fd);
        }
    }
    return closes && first > last ? 0 : REAL(close_range)(first, last, flags);
}

EXPORT void closefrom(int first)
{
    const int end = descriptors_end();
    for (int fd = MAX(first, 0); fd < end; fd++)
        close(fd);
    REAL(closefrom)(MAX(first, end));
}

/* ---- Duplicating ---- */

static int make_room(int fd)
{
    if (descriptor_kind(fd) != KIND_PRIVATE) {
        if (descriptor_is_tcp(fd))
            descriptors[fd].closes++;
        descriptor_release(fd);
        return 0;
    }
    const int moved = REAL(fcntl)(fd, F_DUPFD_CLOEXEC, fd);
    if (moved < 0)
        return -errno;
    descriptor_keep_private(moved, descriptors[fd].owner);
    descriptor_set_kind(fd, KIND_OTHER);
    return 0;
}

/* A number that was in use may belong to a FILE, whose reads and writes we do not see. */
static int copy_known(const struct dup_call *call)
{
    const int from = call->from;
    const bool replaces = call->kind != BY_FCNTL && REAL(fcntl)(call->to, F_GETFD) >= 0;
    if (descriptor_kind(from) == KIND_PRIVATE || REAL(fcntl)(from, F_GETFD) < 0)
        return -EBADF;
    if (replaces || process_is_vfork_child())
        socket_abandon(from, CONNECTION_BYPASSED);
    if (process_is_vfork_child())
        return or_errno(kernel_copy(call));
    socket_share(from);
    const int error = replaces ? make_room(call->to) : 0;
    const int fd = error ? error : or_errno(kernel_copy(call));
    if (fd < 0)
        return fd;
    descriptor_forget(fd);
    if (descriptor_kind(from) == KIND_EPOLL)
        epoll_set_copy(from, fd);
    if (!descriptor_is_tcp(from))
        return fd;
    if (fd > STDERR_FILENO && descriptor_set_kind(fd, KIND_CANDIDATE)) {
        descriptors[fd].tcp.is_counted = true;
        descriptors[fd].tcp.is_duplicated = descriptors[from].tcp.is_duplicated = true;
    } else {
        socket_abandon(from, CONNECTION_BYPASSED);
    }
    return fd;
}

static bool is_known(const struct dup_call *call)
{
    return call->kind == BY_FCNTL
               ? descriptor_kind(call->from) != KIND_OTHER
               : call->from != call->to && (descriptor_kind(call->from) != KIND_OTHER ||
                                            descriptor_kind(call->to) != KIND_OTHER);
}

static int copy(const struct dup_call *call)
{
    int result = 0;
    if (!is_known(call) || (is_confined && descriptor_kind(call->from) == KIND_LISTENER))
        return kernel_copy(call);
    WITH_TABLE(result = copy_known(call));
    return (int)libc_result(result);
}

int descriptor_duplicate(int fd, int command, int least)
{
    return copy(&(struct dup_call){BY_FCNTL, fd, least, command});
}

EXPORT int dup(int fd)
{
    return descriptor_kind(fd) == KIND_OTHER ? REAL(dup)(fd) : descriptor_duplicate(fd, F_DUPFD, 0);
}

EXPORT int dup2(int from, int to)
{
    return copy(&(struct dup_call){BY_DUP2, from, to, 0});
}

EXPORT int dup3(int from, int to, int flags)
{
    return copy(&(struct dup_call){BY_DUP3, from, to, flags});
}

/* ---- Calls in which libc or the kernel moves the bytes ---- */

static void bypass(int fd)
{
    if (descriptor_is_tcp(fd))
        WITH_TABLE(socket_abandon(fd, CONNECTION_BYPASSED));
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
    bypass(fd);
    return REAL(fdopen)(fd, mode);
}

/* glibc declares these only for programs that are built with _FORTIFY_SOURCE. */
int __vdprintf_chk(int fd, int checks, const char *format, va_list arguments);
int __dprintf_chk(int fd, int checks, const char *format, ...);

EXPORT int __vdprintf_chk(int fd, int checks, const char *format, va_list arguments)
{
    if (descriptor_is_tcp(fd))
        WITH_TABLE(socket_stop_accelerating(fd, CONNECTION_BYPASSED));
    return REAL(__vdprintf_chk)(fd, checks, format, arguments);
}

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
    return __vdprintf_chk(fd, 0, format, arguments);
}

#define PRINT_REST(checks)                                            \
    va_list arguments;                                                \
    va_start(arguments, format);                                      \
    const int result = __vdprintf_chk(fd, checks, format, arguments); \
    va_end(arguments);                                                \
    return result

EXPORT int __dprintf_chk(int fd, int checks, const char *format, ...)
{
    PRINT_REST(checks);
}

EXPORT int dprintf(int fd, const char *format, ...)
{
    PRINT_REST(0);
}

EXPORT int aio_read(struct aiocb *request)
{
    bypass(request->aio_fildes);
    return REAL(aio_read)(request);
}

EXPORT int aio_write(struct aiocb *request)
{
    bypass(request->aio_fildes);
    return REAL(aio_write)(request);
}

EXPORT int lio_listio(int mode, struct aiocb *const list[restrict], int count,
                      struct sigevent *restrict event)
{
    for (int i = 0; i < count; i++)
        bypass(list[i] ? list[i]->aio_fildes : -1);
    return REAL(lio_listio)(mode, list, count, event);
}

EXPORT int aio_read64(struct aiocb64 *request)
{
    return aio_read((struct aiocb *)request);
}

EXPORT int aio_write64(struct aiocb64 *request)
{
    return aio_write((struct aiocb *)request);
}

EXPORT int lio_listio64(int mode, struct aiocb64 *const list[restrict], int count,
                        struct sigevent *restrict event)
{
    return lio_listio(mode, (struct aiocb *const *)list, count, event);
}
