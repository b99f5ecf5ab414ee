#include "preload/calls/syscall.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "preload/libc.h"
#include "preload/thread/thread.h"
#include "preload/thread/timeout.h"

#define KERNEL_MASK_SIZE sizeof(uint64_t)

long syscall_pass(long call, const union word *words)
{
    return REAL(syscall)(call, words[0].number, words[1].number, words[2].number, words[3].number,
                         words[4].number, words[5].number);
}

/* These calls matter only on a socket that is or may become Sheaf's. */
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
    case SYS_preadv2:
        return preadv2(fd, data, (int)words[2].number, words[3].number, (int)words[5].number);
    case SYS_pwritev2:
        return pwritev2(fd, data, (int)words[2].number, words[3].number, (int)words[5].number);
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
    case SYS_getsockname:
        return getsockname(fd, data, words[2].pointer);
    case SYS_getpeername:
        return getpeername(fd, data, words[2].pointer);
    case SYS_getsockopt:
        return getsockopt(fd, (int)words[1].number, (int)words[2].number, words[3].pointer,
                          words[4].pointer);
    case SYS_setsockopt:
        return setsockopt(fd, (int)words[1].number, (int)words[2].number, words[3].pointer,
                          (socklen_t)words[4].size);
    case SYS_ioctl:
        return ioctl(fd, words[1].size, words[2].pointer);
    default:
        return syscall_pass(call, words);
    }
}

/* libc's signal sets are longer than the kernel's. Returns NULL for no mask. */
static const sigset_t *widen_mask(const void *kernel_mask, sigset_t *mask)
{
    sigemptyset(mask);
    return kernel_mask ? memcpy(mask, kernel_mask, KERNEL_MASK_SIZE) : NULL;
}

/* Unlike libc's calls, the kernel's ppoll() and pselect6() leave the remaining time in `time`. */
static long poll_or_select(long call, const union word *words, struct timespec *time,
                           const union word *masking)
{
    sigset_t room;
    uint64_t timeout = 0;
    if ((masking[0].pointer && masking[1].size != KERNEL_MASK_SIZE) ||
        !timeout_from_timespec(time, &timeout))
        return libc_result(-EINVAL);
    const sigset_t *mask = widen_mask(masking[0].pointer, &room);
    const uint64_t deadline = timeout_to_deadline(sheaf_now(), timeout);
    const int result = call == SYS_ppoll
                           ? ppoll(words[0].pointer, (unsigned)words[1].size, time, mask)
                           : pselect((int)words[0].number, words[1].pointer, words[2].pointer,
                                     words[3].pointer, time, mask);
    if (time && timeout && deadline != NEVER)
        *time = timespec_of(timeout_left(sheaf_now(), deadline));
    return result;
}

static long wait_for_set(long call, int fd, const union word *words)
{
    sigset_t room;
    if (words[4].pointer && words[5].size != KERNEL_MASK_SIZE)
        return libc_result(-EINVAL);
    const sigset_t *mask = widen_mask(words[4].pointer, &room);
    return call == SYS_epoll_pwait
               ? epoll_pwait(fd, words[1].pointer, (int)words[2].number, (int)words[3].number, mask)
               : epoll_pwait2(fd, words[1].pointer, (int)words[2].number, words[3].pointer, mask);
}

static long serve_waiting(long call, int fd, const union word *words)
{
    static const union word no_mask[2];
    switch (call) {
    case SYS_ppoll:
        return poll_or_select(call, words, words[2].pointer, &words[3]);
    case SYS_pselect6:
        return poll_or_select(call, words, words[4].pointer,
                              words[5].pointer ? words[5].pointer : no_mask);
    case SYS_epoll_create1:
        return epoll_create1((int)words[0].number);
    case SYS_epoll_ctl:
        return epoll_ctl(fd, (int)words[1].number, (int)words[2].number, words[3].pointer);
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
        return wait_for_set(call, fd, words);
#ifdef SYS_poll /* newer architectures lack these */
    case SYS_poll:
        return poll(words[0].pointer, (unsigned)words[1].size, (int)words[2].number);
    case SYS_select:
        return select((int)words[0].number, words[1].pointer, words[2].pointer, words[3].pointer,
                      words[4].pointer);
    case SYS_epoll_create:
        return epoll_create((int)words[0].number);
    case SYS_epoll_wait:
        return epoll_wait(fd, words[1].pointer, (int)words[2].number, (int)words[3].number);
#endif
    default:
        return syscall_concerns(fd) ? serve_socket(call, fd, words) : syscall_pass(call, words);
    }
}

long syscall_through_libc(long call, const union word *words)
{
    const int fd = (int)words[0].number;
    void *const data = words[1].pointer;
    switch (call) {
    case SYS_close:
        return syscall_concerns(fd) ? close(fd) : syscall_pass(call, words);
    case SYS_close_range:
        return close_range((unsigned)fd, (unsigned)words[1].size, (int)words[2].number);
    case SYS_dup:
        return dup(fd);
#ifdef SYS_dup2
    case SYS_dup2:
        return dup2(fd, (int)words[1].number);
#endif
    case SYS_fcntl:
        return fcntl(fd, (int)words[1].number, words[2].pointer);
    case SYS_socket:
        return socket((int)words[0].number, (int)words[1].number, (int)words[2].number);
    case SYS_sendfile:
        return sendfile(fd, (int)words[1].number, words[2].pointer, words[3].size);
    case SYS_splice:
        return splice(fd, data, (int)words[2].number, words[3].pointer, words[4].size,
                      (unsigned)words[5].size);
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
    default:
        return serve_waiting(call, fd, words);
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
    return this_thread.inside ? syscall_pass(call, words) : syscall_serve(call, words);
}
