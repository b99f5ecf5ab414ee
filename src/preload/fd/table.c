#include "preload/fd/table.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "os/internal_fd.h"
#include "preload/fd/holders.h"
#include "preload/fd/lasting.h"
#include "preload/fd/mirror.h"
#include "preload/libc.h"
#include "preload/thread/entry.h"

/* This is a placeholder's F_SETSIG. No program would choose it, and it is harmless if sent. */
#define MARK SIGWINCH

/*
 * The stack's own descriptors lie just below this, or below the limit if that is lower. Higher
 * numbers would only make the kernel's table grow.
 */
#define PRIVATE_END 1024

_Atomic uint8_t descriptor_kinds[DESCRIPTORS_MAX];
_Atomic uint8_t descriptor_movabilities[DESCRIPTORS_MAX];
struct list descriptor_moves = {{&descriptor_moves.ends, &descriptor_moves.ends}};
static struct file *files[DESCRIPTORS_MAX];
static atomic_int end;
static int (*share_hook)(void);

/* Kernel descriptors that may have a duplicate. A stale entry costs one system call. */
static atomic_bool copied[DESCRIPTORS_MAX];
static atomic_int copied_end;

static void raise_past(atomic_int *limit, int fd)
{
    int seen = atomic_load_explicit(limit, memory_order_relaxed);
    while (seen <= fd && !atomic_compare_exchange_weak(limit, &seen, fd + 1))
        continue;
}

static void set_kind(int fd, enum descriptor_kind kind)
{
    raise_past(&end, fd);
    if (descriptor_kind(fd) == DESCRIPTOR_PRIVATE)
        mirror_update(fd, false);
    atomic_store_explicit(&descriptor_kinds[fd], (uint8_t)kind, memory_order_release);
    descriptor_set_movability(fd, IMMOVABLE);
}

void descriptor_set_movability(int fd, enum movability movability)
{
    if ((unsigned)fd >= DESCRIPTORS_MAX || descriptor_movability(fd) == movability)
        return;
    raise_past(&end, fd);
    atomic_store_explicit(&descriptor_movabilities[fd], (uint8_t)movability, memory_order_release);
}

int descriptors_end(void)
{
    return atomic_load_explicit(&end, memory_order_relaxed);
}

struct file *descriptor_file(int fd)
{
    const enum descriptor_kind kind = descriptor_kind(fd);
    return kind == DESCRIPTOR_SOCKET || kind == DESCRIPTOR_EPOLL ? files[fd] : NULL;
}

static void install(int fd, enum descriptor_kind kind, struct file *file)
{
    if (file) {
        file_hold(file);
        file->descriptors++;
        file->latest_fd = fd;
    }
    files[fd] = file;
    set_kind(fd, kind);
}

int descriptor_mark(int fd)
{
    return or_errno(REAL(fcntl)(fd, F_SETSIG, MARK));
}

void descriptor_unmark(int fd)
{
    REAL(fcntl)(fd, F_SETSIG, 0);
}

bool descriptor_is_marked(int fd)
{
    return REAL(fcntl)(fd, F_GETSIG) == MARK;
}

int descriptor_attach(int fd, enum descriptor_kind kind, struct file *file,
                      void (*attached)(int fd))
{
    if ((unsigned)fd >= DESCRIPTORS_MAX)
        return -EMFILE;
    if (descriptor_mark(fd) < 0)
        return -errno;
    const bool was_movable = descriptor_movability(fd) != IMMOVABLE;
    install(fd, kind, file);
    /* The mark belongs to the kernel's open file, so it shows on every duplicate. */
    const int search_end = atomic_exchange(&copied[fd], false) ? copied_end : 0;
    for (int other = 0; other < search_end; other++) {
        if (copied[other] && descriptor_kind(other) == DESCRIPTOR_KERNEL &&
            descriptor_is_marked(other)) {
            copied[other] = false;
            install(other, kind, file);
            attached(other);
        }
    }
    attached(fd);
    if (was_movable)
        wait_queue_wake(&descriptor_moves, 0);
    return 0;
}

int descriptor_find(const struct file *file, int least)
{
    if (file->descriptors == 1 && descriptor_file(file->latest_fd) == file)
        return file->latest_fd >= least ? file->latest_fd : -1;
    for (int fd = least; file->descriptors && fd < end; fd++) {
        if (descriptor_file(fd) == file)
            return fd;
    }
    return -1;
}

void descriptor_forget(int fd)
{
    if (descriptor_kind(fd) != DESCRIPTOR_KERNEL) {
        set_kind(fd, DESCRIPTOR_KERNEL);
        files[fd] = NULL;
    }
}

int descriptor_replace(int fd, int replacement)
{
    const int flags = REAL(fcntl)(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
    return REAL(dup3)(replacement, fd, flags) < 0 ? -errno : 0;
}

int descriptors_return(struct file *file, int replacement, enum descriptor_kind kind)
{
    const int first = descriptor_find(file, 0);
    const bool is_set = descriptor_kind(first) == DESCRIPTOR_EPOLL;
    int result = 0;
    file_hold(file);
    file_unwatch_kernel(file);
    for (int fd = first; fd >= 0; fd = descriptor_find(file, fd + 1)) {
        const int error = replacement < 0 ? or_errno(REAL(fcntl)(fd, F_SETSIG, 0))
                                          : descriptor_replace(fd, replacement);
        result = error ? error : result;
        descriptor_set_movability(fd, is_set ? MOVABLE_SET : IMMOVABLE);
    }
    file_return(file);
    for (int fd = first; fd >= 0; fd = descriptor_find(file, fd + 1)) {
        install(fd, kind, NULL);
        file->descriptors--;
        descriptor_set_movability(fd, is_set ? MOVABLE_SET : IMMOVABLE);
        if (fd != first)
            descriptor_record_kernel_copy(first, fd);
        file_release(file);
    }
    file_release(file);
    return result;
}

/* As on Linux, a call in progress keeps the file open, so it gets a private copy if need be. */
void descriptor_stop_watching(int fd)
{
    struct file *file = descriptor_file(fd);
    if (!file || file->kernel_fd != fd)
        return;
    file_unwatch_kernel(file);
    if (file->references == 1)
        return;
    int other = descriptor_find(file, 0);
    if (other == fd)
        other = descriptor_find(file, fd + 1);
    if (other >= 0)
        file_watch_kernel(file, other);
    else
        file_watch_kernel_copy(file, fd);
}

struct file *descriptor_detach(int fd)
{
    struct file *file = descriptor_file(fd);
    if (file) {
        holders_before_close(fd);
        descriptor_stop_watching(fd);
        file->descriptors--;
    }
    descriptor_forget(fd);
    return file;
}

void descriptor_copy(int from, int to)
{
    install(to, descriptor_kind(from), descriptor_file(from));
}

void descriptor_record_kernel_copy(int from, int to)
{
    if ((unsigned)from >= DESCRIPTORS_MAX || (unsigned)to >= DESCRIPTORS_MAX)
        return;
    if (descriptor_movability(to) != descriptor_movability(from) && !thread_is_vfork_child())
        descriptor_set_movability(to, descriptor_movability(from));
    atomic_store_explicit(&copied[from], true, memory_order_relaxed);
    atomic_store_explicit(&copied[to], true, memory_order_relaxed);
    raise_past(&copied_end, MAX(from, to));
}

void descriptor_each_copy(int fd, void (*visit)(int fd, void *context), void *context)
{
    const bool has_copies =
        (unsigned)fd < DESCRIPTORS_MAX && (copied[fd] || descriptor_is_shared(fd));
    const uint64_t cookie = has_copies ? kernel_cookie(fd) : 0;
    for (int other = 0; cookie && other < MAX(copied_end, end); other++) {
        if (other != fd && (copied[other] || descriptor_is_shared(other)) &&
            kernel_cookie(other) == cookie)
            visit(other, context);
    }
    visit(fd, context);
}

void descriptor_set_foreign(int fd, enum descriptor_kind kind)
{
    if ((unsigned)fd < DESCRIPTORS_MAX && descriptor_kind(fd) != kind)
        set_kind(fd, kind);
}

int descriptors_share(void)
{
    return share_hook();
}

void descriptors_set_share_hook(int (*share)(void))
{
    share_hook = share;
}

void descriptors_close_private(bool (*stays)(int fd))
{
    mirror_send_to(-1);
    for (int fd = 0; fd < end; fd++) {
        if (descriptor_kind(fd) == DESCRIPTOR_PRIVATE && fd != lasting_fd &&
            !(stays && stays(fd))) {
            set_kind(fd, DESCRIPTOR_KERNEL);
            REAL(close)(fd);
        }
    }
}

void descriptors_disown(void)
{
    descriptors_close_private(NULL);
    list_init(&open_files);
    list_init(&descriptor_moves);
    for (int fd = 0; fd < end; fd++) {
        if (descriptor_is_ours(fd))
            set_kind(fd, DESCRIPTOR_INHERITED);
    }
}

void descriptors_close_all_but_private(void)
{
    struct rlimit limit = {0};
    if (REAL(syscall)(SYS_close_range, descriptors_end(), ~0U, 0) < 0)
        getrlimit(RLIMIT_NOFILE, &limit);
    const int stop = MAX(descriptors_end(), (int)MIN(limit.rlim_max, DESCRIPTORS_MAX));
    for (int fd = 0; fd < stop; fd++) {
        if (descriptor_kind(fd) != DESCRIPTOR_PRIVATE) {
            descriptor_forget(fd);
            REAL(close)(fd);
        }
    }
}

/* Without /proc it tries the numbers that select() can take. */
void descriptors_each_open(void (*visit)(int fd, void *context), void *context)
{
    const int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int fd = 0; folder < 0 && fd < FD_SETSIZE; fd++)
        visit(fd, context);
    if (folder < 0)
        return;
    struct dirent64 entries[4];
    for (long size; (size = REAL(syscall)(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (const char *at = (const char *)entries; at < (const char *)entries + size;) {
            const char *name = at + offsetof(struct dirent64, d_name);
            unsigned short length = 0;
            memcpy(&length, at + offsetof(struct dirent64, d_reclen), sizeof length);
            if (*name != '.')
                visit((int)strtol(name, NULL, 10), context);
            at += length;
        }
    }
    REAL(close)(folder);
}

int descriptors_private_start(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)MIN(limit.rlim_cur, PRIVATE_END) - PRIVATE_ROOM;
}

/*
 * The clients of a listening ring would otherwise take most of the program's descriptors. The limit
 * applies only when a number is chosen, so it is raised for just that moment.
 */
static int copy_past_limit(int fd)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= DESCRIPTORS_MAX)
        return -1;
    const struct rlimit raised = {MIN(limit.rlim_max, DESCRIPTORS_MAX), limit.rlim_max};
    if (REAL(prlimit)(0, RLIMIT_NOFILE, &raised, &limit) < 0)
        return -1;
    const int copy = REAL(fcntl)(fd, F_DUPFD_CLOEXEC, (int)limit.rlim_cur);
    REAL(prlimit)(0, RLIMIT_NOFILE, &limit, NULL);
    return copy;
}

/* Programs count on the low numbers: they dup2() onto them, and expect open() to fill the gaps. */
int descriptor_hide(int fd)
{
    if (fd < 0)
        return fd;
    const int least = descriptors_private_start();
    int moved = fd < least ? REAL(fcntl)(fd, F_DUPFD_CLOEXEC, least) : -1;
    if (fd < least && moved < 0)
        moved = copy_past_limit(fd);
    if (moved >= 0) {
        REAL(close)(fd);
        fd = moved;
    }
    if ((unsigned)fd < DESCRIPTORS_MAX)
        set_kind(fd, DESCRIPTOR_PRIVATE);
    return fd;
}

/* This replaces libsheaf's version. */
int internal_fd(int fd)
{
    fd = descriptor_hide(fd);
    if ((unsigned)fd < DESCRIPTORS_MAX)
        mirror_update(fd, true);
    return fd;
}
