/*
 * The calls that close and copy descriptors. To the program, the stack's own are not open.
 *
 * The child of a vfork() has descriptors of its own but our memory, so it leaves the table alone.
 */
#include <fcntl.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/fd/call.h"
#include "preload/fd/log.h"
#include "preload/fd/stdio_streams.h"
#include "preload/fd/table.h"
#include "preload/process/fork.h"

#define RANGE_CLOSE_ON_EXEC 0x4 /* CLOSE_RANGE_CLOEXEC */

/* Older libcs lack these. */
int close_range(unsigned first, unsigned last, int flags); /* NOLINT(*-redundant-declaration) */
void closefrom(int first);                                 /* NOLINT(*-redundant-declaration) */

static int close_inside(int fd)
{
    struct file *file = descriptor_detach(fd);
    const int result = REAL(close)(fd) < 0 ? -errno : 0;
    table_let_go(file);
    return result;
}

__attribute__((noinline)) static int close_known(int fd)
{
    if (preload_is_inside())
        return (int)libc_result(close_inside(fd));
    if (thread_is_vfork_child())
        return REAL(close)(fd);
    preload_enter();
    const int result = descriptor_kind(fd) == DESCRIPTOR_PRIVATE ? -EBADF : close_inside(fd);
    preload_leave();
    return (int)libc_result(result);
}

EXPORT int close(int fd)
{
    return descriptor_kind(fd) == DESCRIPTOR_KERNEL ? REAL(close)(fd) : close_known(fd);
}

static int kernel_close_range(unsigned first, unsigned last, int flags)
{
    return REAL(syscall)(SYS_close_range, first, last, flags) < 0 ? -errno : 0;
}

/* The kernel closes each stretch between two descriptors that we know. */
static int close_stretches(unsigned first, unsigned last, int flags)
{
    for (unsigned fd = first; fd <= last && fd < (unsigned)descriptors_end(); fd++) {
        if (descriptor_kind((int)fd) == DESCRIPTOR_KERNEL)
            continue;
        const int result = fd > first ? kernel_close_range(first, fd - 1, flags) : 0;
        if (result < 0)
            return result;
        if (descriptor_kind((int)fd) != DESCRIPTOR_PRIVATE)
            close_inside((int)fd);
        first = fd + 1;
    }
    return first <= last ? kernel_close_range(first, last, flags) : 0;
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    if (first > last || first >= (unsigned)descriptors_end() || (flags & RANGE_CLOSE_ON_EXEC) ||
        thread_is_vfork_child())
        return (int)libc_result(kernel_close_range(first, last, flags));
    preload_enter();
    const int result = close_stretches(first, last, flags);
    preload_leave();
    return (int)libc_result(result);
}

EXPORT void closefrom(int first)
{
    const int end = descriptors_end();
    for (int fd = MAX(first, 0); fd < end; fd++)
        close(fd);
    REAL(closefrom)(MAX(first, end));
}

enum copier {
    BY_FCNTL,
    BY_DUP2,
    BY_DUP3
};

struct copying {
    enum copier copier;
    int from;
    int to;     /* for fcntl(), the least */
    int detail; /* fcntl()'s command, or dup3()'s flags */
};

static int kernel_copy(const struct copying *copying)
{
    if (copying->copier == BY_FCNTL)
        return REAL(fcntl)(copying->from, copying->detail, copying->to);
    return copying->copier == BY_DUP2 ? REAL(dup2)(copying->from, copying->to)
                                      : REAL(dup3)(copying->from, copying->to, copying->detail);
}

static int copy_inside(const struct copying *copying)
{
    if (descriptor_kind(copying->from) == DESCRIPTOR_PRIVATE)
        return -EBADF;
    if (copying->copier != BY_FCNTL && descriptor_kind(copying->to) == DESCRIPTOR_PRIVATE)
        return log_error(-EBUSY, "dup2() would replace a descriptor that Sheaf's links need, "
                                 "and fails; use a lower number");
    const int fd = kernel_copy(copying);
    if (fd < 0)
        return -errno;
    if (fd == copying->from)
        return fd;
    if ((unsigned)fd >= DESCRIPTORS_MAX) {
        REAL(close)(fd);
        return -EMFILE;
    }
    struct file *replaced = descriptor_detach(fd);
    if (descriptor_is_ours(copying->from))
        descriptor_copy(copying->from, fd);
    else
        descriptor_record_kernel_copy(copying->from, fd);
    table_let_go(replaced);
    return fd;
}

static int copy(const struct copying *copying)
{
    if (descriptor_kind(copying->from) == DESCRIPTOR_KERNEL &&
        (copying->copier == BY_FCNTL || descriptor_kind(copying->to) == DESCRIPTOR_KERNEL)) {
        const int fd = kernel_copy(copying);
        descriptor_record_kernel_copy(copying->from, fd);
        return fd;
    }
    if (preload_is_inside() || thread_is_vfork_child())
        return kernel_copy(copying);
    preload_enter();
    const int result = copy_inside(copying);
    preload_leave();
    stdio_follow(result);
    return (int)libc_result(result);
}

int descriptor_duplicate(int fd, int command, int least)
{
    return copy(&(struct copying){BY_FCNTL, fd, least, command});
}

EXPORT int dup(int fd)
{
    if (descriptor_kind(fd) != DESCRIPTOR_KERNEL)
        return descriptor_duplicate(fd, F_DUPFD, 0);
    const int twin = REAL(dup)(fd);
    descriptor_record_kernel_copy(fd, twin);
    return twin;
}

EXPORT int dup2(int from, int to)
{
    return copy(&(struct copying){BY_DUP2, from, to, 0});
}

EXPORT int dup3(int from, int to, int flags)
{
    return copy(&(struct copying){BY_DUP3, from, to, flags});
}
