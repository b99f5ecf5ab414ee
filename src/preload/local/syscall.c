/* Follows the calls by number that start or confine a process. */
#include "preload/calls/syscall.h"

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "preload/local/confinement.h"
#include "preload/local/descriptors.h"

/* libuv would change its epoll set through io_uring, and does without. Others have to be obeyed. */
static long set_up_io_uring(long call, const union word *words)
{
    if (dlsym(RTLD_DEFAULT, "uv_version") && !is_confined)
        return libc_result(-ENOSYS);
    dlerror();
    process_confine();
    return syscall_pass(call, words);
}

bool syscall_concerns(int fd)
{
    return descriptor_kind(fd) != KIND_OTHER;
}

long syscall_serve(long call, const union word *words)
{
    const int first = (int)words[0].number;
    switch (call) {
    case SYS_prctl:
        return prctl(first, words[1].number, words[2].number, words[3].number, words[4].number);
    case SYS_unshare:
        return unshare(first);
    case SYS_setns:
        return setns(first, (int)words[1].number);
    case SYS_io_uring_setup:
        return set_up_io_uring(call, words);
    case SYS_seccomp:
        /* libseccomp probes for features with no filter. */
        if (first == SECCOMP_SET_MODE_STRICT ? !words[1].number
                                             : first == SECCOMP_SET_MODE_FILTER && words[2].pointer)
            process_confine();
        return syscall_pass(call, words);
    case SYS_landlock_restrict_self:
        process_confine();
        return syscall_pass(call, words);
#ifdef SYS_fork
    case SYS_fork:
#endif
    case SYS_clone:
    case SYS_clone3:
    case SYS_execve:
    case SYS_execveat:
        process_abandon_sockets();
        return syscall_pass(call, words);
    default:
        return syscall_through_libc(call, words);
    }
}
