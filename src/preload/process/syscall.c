/* Follows the calls by number that start or confine a process, or change its rights. */
#include "preload/calls/syscall.h"

#include <sched.h>
#include <sys/syscall.h>

#include "preload/fd/table.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/process/confinement.h"
#include "preload/process/fork.h"
#include "preload/process/handover.h"
#include "preload/process/rights.h"

bool syscall_concerns(int fd)
{
    return descriptor_kind(fd) == DESCRIPTOR_PRIVATE || descriptor_concerns_us(fd);
}

long syscall_serve(long call, const union word *words)
{
    switch (call) {
    case SYS_seccomp:
        seccomp_before_call(words[0].size, words[1].size, words[2].pointer);
        return syscall_pass(call, words);
    case SYS_prctl:
        seccomp_before_prctl((int)words[0].number, words[1].size, words[2].size);
        return syscall_pass(call, words);
    case SYS_clone:
        if (words[0].size & (CLONE_VM | CLONE_FILES) || !settings_get()->spec_count)
            return syscall_pass(call, words);
        fork_begin(words[0].size & CLONE_NEWNET);
        return fork_end(syscall_pass(call, words));
    case SYS_clone3:
        handover_before_spawn(true);
        return syscall_pass(call, words);
    case SYS_io_uring_setup:
        /* io_uring would bypass this library. As on an older kernel, programs use plain calls. */
        return settings_get()->spec_count ? libc_result(-ENOSYS) : syscall_pass(call, words);
    default:
        if (rights_may_change(call))
            return rights_system_call(call, words[0].number, words[1].number, words[2].number);
        return syscall_through_libc(call, words);
    }
}
