/*
 * Replaces the calls that close and duplicate descriptors. To the program, the stack's private
 * descriptors look closed. The child of a vfork() has descriptors of its own but shares our memory,
 * so it leaves the table alone.
 */
#include <fcntl.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/calls/dup.h"
#include "preload/fd/holders.h"
#include "preload/fd/lasting.h"
#include "preload/fd/table.h"
#include "preload/thread/entry.h"

#define RANGE_CLOSE_ON_EXEC 0x4 /* CLOSE_RANGE_CLOEXEC */

static int (*vacate_hook)(int fd);

static int close_inside(int fd)
{
    struct file *file = descriptor_detach(fd);
    const int result = or_errno(REAL(close)(fd));
    file_release(file);
    if (file)
        holders_after_close();
    return result;
}

static int close_and_linger(int fd)
{
    struct file *file = descriptor_file(fd);
    if (!file || !file->operations->linger)
        return close_inside(fd);
    file_hold(file);
    const int result = close_inside(fd);
    if (file->references == 1)
        file->operations->linger(file);
    file_release(file);
    return result;
}

__attribute__((noinline)) static int close_known(int fd)
{
    if (preload_is_inside())
        return (int)libc_result(close_inside(fd));
    if (thread_is_vfork_child())
        return REAL(close)(fd);
    return (int)libc_result(
        RUN_INSIDE(descriptor_kind(fd) == DESCRIPTOR_PRIVATE ? -EBADF : close_and_linger(fd)));
}

static void forget_movability(int fd)
{
    if (descriptor_movability(fd) != IMMOVABLE && !thread_is_vfork_child())
        descriptor_set_movability(fd, IMMOVABLE);
}

EXPORT int close(int fd)
{
    forget_movability(fd);
    return descriptor_kind(fd) == DESCRIPTOR_KERNEL ? REAL(close)(fd) : close_known(fd);
}

static int kernel_close_range(unsigned first, unsigned last, int flags)
{
    return or_errno((int)REAL(syscall)(SYS_close_range, first, last, flags));
}

/* The kernel closes each range between two descriptors that are ours or private. */
static int close_range_inside(unsigned first, unsigned last, int flags)
{
    for (unsigned fd = first; fd <= last && fd < (unsigned)descriptors_end(); fd++) {
        descriptor_set_movability((int)fd, IMMOVABLE);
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
    return (int)libc_result(RUN_INSIDE(close_range_inside(first, last, flags)));
}

EXPORT void closefrom(int first)
{
    const int end = descriptors_end();
    for (int fd = MAX(first, 0); fd < end; fd++)
        close(fd);
    REAL(closefrom)(MAX(first, end));
}

/* The file that is replaced is held, so that it is still watched if the call fails. */
static int copy_over(const struct dup_call *call)
{
    struct file *file = call->kind == BY_FCNTL ? NULL : descriptor_file(call->to);
    if (file) {
        file_hold(file);
        if (call->from != call->to)
            holders_before_close(call->to);
        descriptor_stop_watching(call->to);
    }
    const int result = or_errno(kernel_copy(call));
    file_release(file);
    return result;
}

void descriptors_set_vacate_hook(int (*vacate)(int fd))
{
    vacate_hook = vacate;
}

/* A descriptor that has been given up may stay open, and the copy must then succeed. */
static int make_room(const struct dup_call *call)
{
    if (descriptor_kind(call->to) != DESCRIPTOR_PRIVATE)
        return 0;
    if (REAL(fcntl)(call->from, F_GETFD) < 0 || (call->detail & ~O_CLOEXEC))
        return call->detail & ~O_CLOEXEC ? -EINVAL : -EBADF;
    if (call->to != lasting_fd)
        return vacate_hook(call->to);
    const int moved = REAL(fcntl)(lasting_fd, F_DUPFD_CLOEXEC, 0);
    if (moved < 0)
        return -errno;
    lasting_fd_set(moved);
    return 0;
}

static int copy_inside(const struct dup_call *call)
{
    if (descriptor_kind(call->from) == DESCRIPTOR_PRIVATE)
        return -EBADF;
    const int error = call->kind == BY_FCNTL ? 0 : make_room(call);
    if (error)
        return error;
    const int fd = copy_over(call);
    if (fd < 0 || fd == call->from)
        return fd;
    if ((unsigned)fd >= DESCRIPTORS_MAX) {
        REAL(close)(fd);
        return -EMFILE;
    }
    struct file *replaced = descriptor_detach(fd);
    if (descriptor_is_known(call->from))
        descriptor_copy(call->from, fd);
    else
        descriptor_record_kernel_copy(call->from, fd);
    file_release(replaced);
    holders_after_close();
    return fd;
}

static int copy(const struct dup_call *call)
{
    if (descriptor_kind(call->from) == DESCRIPTOR_KERNEL &&
        (call->kind == BY_FCNTL || descriptor_kind(call->to) == DESCRIPTOR_KERNEL)) {
        const int fd = kernel_copy(call);
        descriptor_record_kernel_copy(call->from, fd);
        return fd;
    }
    if (preload_is_inside() || thread_is_vfork_child())
        return kernel_copy(call);
    return (int)libc_result(RUN_INSIDE(copy_inside(call)));
}

int descriptor_duplicate(int fd, int command, int least)
{
    return copy(&(struct dup_call){BY_FCNTL, fd, least, command});
}

EXPORT int dup(int fd)
{
    if (descriptor_kind(fd) != DESCRIPTOR_KERNEL)
        return descriptor_duplicate(fd, F_DUPFD, 0);
    const int duplicate = REAL(dup)(fd);
    descriptor_record_kernel_copy(fd, duplicate);
    return duplicate;
}

EXPORT int dup2(int from, int to)
{
    return copy(&(struct dup_call){BY_DUP2, from, to, 0});
}

EXPORT int dup3(int from, int to, int flags)
{
    return copy(&(struct dup_call){BY_DUP3, from, to, flags});
}
