/*
 * Replaces the calls that change a process's user, capabilities, root folder or namespaces. Our
 * background thread and the standby stop for such a call and start again after it, so that they
 * keep no right which the program has given up, and Linux finds the program single-threaded.
 *
 * seteuid() and setegid() give up nothing, since the program can undo them.
 */
#include "preload/process/rights.h"

#include <grp.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/fd/log.h"
#include "preload/fd/table.h"
#include "preload/process/drain.h"
#include "preload/process/standby.h"
#include "preload/shared/client.h"
#include "preload/thread/drive.h"
#include "preload/thread/entry.h"

/* Linux starts no thread for a caller whose children go into another PID namespace. */
static _Thread_local bool cannot_start_threads;

/* If it returns true, the caller is inside. */
static bool before_change(void)
{
    if (!drain_enter())
        return false;
    standby_stop();
    while (background_id() && !cannot_start_threads) {
        background_stop();
        standby_stop();
    }
    return true;
}

static int after_change(bool is_inside, int result)
{
    if (!is_inside)
        return result;
    this_thread.saved_errno = errno;
    const int error = process_stack && !background_id() ? background_start() : 0;
    if (error)
        log_error(0, "cannot start a thread: %s; check 'ulimit -u'", strerror(-error));
    preload_leave();
    return result;
}

#define CHANGING_RIGHTS(call)                   \
    (__extension__({                            \
        const bool is_inside = before_change(); \
        after_change(is_inside, (int)(call));   \
    }))

EXPORT int setuid(uid_t user)
{
    return CHANGING_RIGHTS(REAL(setuid)(user));
}

EXPORT int setreuid(uid_t real, uid_t effective)
{
    return CHANGING_RIGHTS(REAL(setreuid)(real, effective));
}

EXPORT int setresuid(uid_t real, uid_t effective, uid_t saved)
{
    return CHANGING_RIGHTS(REAL(setresuid)(real, effective, saved));
}

EXPORT int setgid(gid_t group)
{
    return CHANGING_RIGHTS(REAL(setgid)(group));
}

EXPORT int setregid(gid_t real, gid_t effective)
{
    return CHANGING_RIGHTS(REAL(setregid)(real, effective));
}

EXPORT int setresgid(gid_t real, gid_t effective, gid_t saved)
{
    return CHANGING_RIGHTS(REAL(setresgid)(real, effective, saved));
}

EXPORT int setgroups(size_t count, const gid_t *groups)
{
    return CHANGING_RIGHTS(REAL(setgroups)(count, groups));
}

/* It asks the name services, whose modules may use sockets, so it must not run inside. */
EXPORT int initgroups(const char *user, gid_t group)
{
    const int result = REAL(initgroups)(user, group);
    rights_restart();
    return result;
}

/* No header of libc declares it. */
int capset(void *header, const void *data);

EXPORT int capset(void *header, const void *data)
{
    return CHANGING_RIGHTS(REAL(syscall)(SYS_capset, header, data));
}

EXPORT int chroot(const char *path)
{
    return CHANGING_RIGHTS(REAL(chroot)(path));
}

void rights_restart(void)
{
    CHANGING_RIGHTS(0);
}

/* The stack's process cannot be found from another network namespace. */
static void before_joining(int types)
{
    bool has_socket = false;
    for (int fd = 0; (types & CLONE_NEWNET) && fd < descriptors_end(); fd++)
        has_socket |= descriptor_is_known(fd);
    if (has_socket && !preload_is_inside() && !thread_is_vfork_child())
        (void)RUN_INSIDE(client_open());
}

/* The PID namespace comes last, once our thread runs again. */
EXPORT int unshare(int flags)
{
    const int first = flags & ~CLONE_NEWPID;
    const bool changes_rights = flags & ~(CLONE_NEWPID | CLONE_NEWNET | CLONE_FILES | CLONE_FS);
    before_joining(flags);
    int result = changes_rights ? CHANGING_RIGHTS(REAL(unshare)(first)) : REAL(unshare)(first);
    if (result == 0 && first != flags && (result = REAL(unshare)(CLONE_NEWPID)) == 0)
        cannot_start_threads = true;
    return result;
}

EXPORT int setns(int fd, int types)
{
    const int last = CLONE_NEWPID | CLONE_NEWNET;
    const int own_type = types ? types : REAL(ioctl)(fd, NS_GET_NSTYPE);
    const int all = MAX(own_type, 0);
    int result = 0;
    before_joining(all);
    if (!all || (all & ~last))
        result = CHANGING_RIGHTS(REAL(setns)(fd, all & ~last));
    if (result == 0 && (all & last) && (result = REAL(setns)(fd, all & last)) == 0)
        cannot_start_threads |= (all & CLONE_NEWPID) != 0;
    return result;
}

bool rights_may_change(long number)
{
    switch (number) {
    case SYS_setuid:
    case SYS_setreuid:
    case SYS_setresuid:
    case SYS_setgid:
    case SYS_setregid:
    case SYS_setresgid:
    case SYS_setgroups:
    case SYS_capset:
    case SYS_chroot:
    case SYS_pivot_root:
    case SYS_landlock_restrict_self:
    case SYS_unshare:
    case SYS_setns:
        return true;
    default:
        return false;
    }
}

long rights_system_call(long number, long first, long second, long third)
{
    if (number == SYS_unshare)
        return unshare((int)first);
    if (number == SYS_setns)
        return setns((int)first, (int)second);
    return CHANGING_RIGHTS(REAL(syscall)(number, first, second, third));
}
