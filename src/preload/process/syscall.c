/*
 * Replaces libc's syscall(), through which libuv and others make some calls by number. A missed
 * close would have the next file taken for the socket, and a missed send would go through the
 * kernel.
 */
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/process/confinement.h"
#include "preload/process/handover.h"
#include "preload/process/rights.h"
#include "preload/thread/entry.h"

union word {
    long number;
    size_t size;
    void *pointer;
};

static long pass(long call, const union word *words)
{
    return REAL(syscall)(call, words[0].number, words[1].number, words[2].number, words[3].number,
                         words[4].number, words[5].number);
}

/* These calls matter only on one of Sheaf's sockets. */
static long serve_socket(long call, int fd, const union word *words)
{
    void *const data = words[1].pointer;
    switch (call) {
    case SYS_read:
        return read(fd, data, words[2].size);
    case SYS_write:
        return write(fd, data, words[2].size);
    case SYS_readv:
        return readv(fd, data, (int)words[2].number);
    case SYS_writev:
        return writev(fd, data, (int)words[2].number);
    case SYS_recvfrom:
        return recvfrom(fd, data, words[2].size, (int)words[3].number, words[4].pointer,
                        words[5].pointer);
    case SYS_recvmsg:
        return recvmsg(fd, data, (int)words[2].number);
    case SYS_recvmmsg:
        return recvmmsg(fd, data, (unsigned)words[2].size, (int)words[3].number, words[4].pointer);
    case SYS_accept:
        return accept(fd, data, words[2].pointer);
    case SYS_accept4:
        return accept4(fd, data, words[2].pointer, (int)words[3].number);
    case SYS_shutdown:
        return shutdown(fd, (int)words[1].number);
    default:
        return pass(call, words);
    }
}

/* These calls may make a socket Sheaf's, or concern any of its descriptors. */
static long serve(long call, int fd, const union word *words)
{
    void *const data = words[1].pointer;
    switch (call) {
    case SYS_close:
        return descriptor_kind(fd) == DESCRIPTOR_KERNEL ? pass(call, words) : close(fd);
    case SYS_close_range:
        return close_range((unsigned)fd, (unsigned)words[1].size, (int)words[2].number);
    case SYS_dup3:
        return dup3(fd, (int)words[1].number, (int)words[2].number);
    case SYS_bind:
        return bind(fd, data, (socklen_t)words[2].size);
    case SYS_listen:
        return listen(fd, (int)words[1].number);
    case SYS_connect:
        return connect(fd, data, (socklen_t)words[2].size);
    case SYS_sendto:
        return sendto(fd, data, words[2].size, (int)words[3].number, words[4].pointer,
                      (socklen_t)words[5].size);
    case SYS_sendmsg:
        return sendmsg(fd, data, (int)words[2].number);
    case SYS_sendmmsg:
        return sendmmsg(fd, data, (unsigned)words[2].size, (int)words[3].number);
    case SYS_epoll_ctl:
        return epoll_ctl(fd, (int)words[1].number, (int)words[2].number, words[3].pointer);
    case SYS_seccomp:
        seccomp_before_call(words[0].size, words[1].size, words[2].pointer);
        return pass(call, words);
    case SYS_prctl:
        seccomp_before_prctl(fd, words[1].size, words[2].size);
        return pass(call, words);
    case SYS_clone:
    case SYS_clone3:
        handover_before_spawn(true);
        return pass(call, words);
    case SYS_io_uring_setup:
        /* io_uring would bypass this library. As on an older kernel, programs use plain calls. */
        return settings_get()->spec_count ? libc_result(-ENOSYS) : pass(call, words);
    default:
        if (rights_may_change(call))
            return rights_system_call(call, words[0].number, words[1].number, words[2].number);
        return descriptor_is_known(fd) ? serve_socket(call, fd, words) : pass(call, words);
    }
}

/* Like libc, it reads six arguments whether or not they were passed. */
EXPORT __attribute__((no_sanitize("address"))) long syscall(long call, ...)
{
    union word words[6];
    va_list arguments;
    va_start(arguments, call);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        words[i].number = va_arg(arguments, long);
    va_end(arguments);
    return preload_is_inside() ? pass(call, words) : serve(call, (int)words[0].number, words);
}
