/* Replaces libc's syscall(), through which libuv, libseccomp and others make calls by number. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/local/confinement.h"
#include "preload/local/handover.h"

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

/* libuv would change its epoll set through io_uring, and does without. Others have to be obeyed. */
static long set_up_io_uring(long call, const union word *words)
{
    if (dlsym(RTLD_DEFAULT, "uv_version") && !is_confined)
        return libc_result(-ENOSYS);
    dlerror();
    process_confine();
    return pass(call, words);
}

/* These calls concern descriptors that the library keeps track of. */
static long serve_descriptor(long call, int fd, const union word *words)
{
    switch (call) {
    case SYS_close:
        return close(fd);
    case SYS_dup:
        return dup(fd);
    case SYS_fcntl:
        return fcntl(fd, (int)words[1].number, words[2].pointer);
    case SYS_shutdown:
        return shutdown(fd, (int)words[1].number);
    case SYS_epoll_pwait:
        return epoll_pwait(fd, words[1].pointer, (int)words[2].number, (int)words[3].number,
                           words[4].pointer);
    case SYS_epoll_pwait2:
        return epoll_pwait2(fd, words[1].pointer, (int)words[2].number, words[3].pointer,
                            words[4].pointer);
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
        return epoll_wait(fd, words[1].pointer, (int)words[2].number, (int)words[3].number);
#endif
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmmsg:
    case SYS_sendfile:
    case SYS_splice:
        if (descriptor_is_tcp(fd))
            WITH_TABLE(socket_abandon(fd, CONNECTION_BYPASSED));
        return pass(call, words);
    default:
        return pass(call, words);
    }
}

static long serve(long call, int fd, const union word *words)
{
    switch (call) {
    case SYS_accept4:
        return accept4(fd, words[1].pointer, words[2].pointer, (int)words[3].number);
    case SYS_close_range:
        return close_range((unsigned)fd, (unsigned)words[1].size, (int)words[2].number);
    case SYS_dup3:
        return dup3(fd, (int)words[1].number, (int)words[2].number);
    case SYS_sendmsg:
        return sendmsg(fd, words[1].pointer, (int)words[2].number);
    case SYS_epoll_ctl:
        return epoll_ctl(fd, (int)words[1].number, (int)words[2].number, words[3].pointer);
    case SYS_ppoll:
        return ppoll(words[0].pointer, words[1].size, words[2].pointer, words[3].pointer);
    case SYS_prctl:
        return prctl(fd, words[1].number, words[2].number, words[3].number, words[4].number);
    case SYS_unshare:
        return unshare(fd);
    case SYS_setns:
        return setns(fd, (int)words[1].number);
    case SYS_io_uring_setup:
        return set_up_io_uring(call, words);
    case SYS_seccomp:
        /* libseccomp probes for features with no filter. */
        if (fd == SECCOMP_SET_MODE_STRICT ? !words[1].number
                                          : fd == SECCOMP_SET_MODE_FILTER && words[2].pointer)
            process_confine();
        return pass(call, words);
    case SYS_landlock_restrict_self:
        process_confine();
        return pass(call, words);
#ifdef SYS_fork
    case SYS_fork:
#endif
    case SYS_clone:
    case SYS_clone3:
    case SYS_execve:
    case SYS_execveat:
        process_abandon_sockets();
        return pass(call, words);
    default:
        return descriptor_kind(fd) == KIND_OTHER ? pass(call, words)
                                                 : serve_descriptor(call, fd, words);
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
    return serve(call, (int)words[0].number, words);
}
