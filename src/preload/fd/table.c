#include "preload/fd/table.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "os/internal_fd.h"
#include "preload/fd/lasting.h"
#include "preload/fd/log.h"
#include "preload/fd/mirror.h"
#include "preload/libc.h"

/* This is a placeholder's F_SETSIG. No program would choose it, and it is harmless if sent. */
#define MARK SIGWINCH

/*
 * The stack's own descriptors lie just below this, or below the limit if that is lower. Higher
 * numbers would only make the kernel's table grow.
 */
#define PRIVATE_END 1024

_Atomic uint8_t descriptor_kinds[DESCRIPTORS_MAX];
static struct file *files[DESCRIPTORS_MAX];
static atomic_int end;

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
    if (file)
        file_hold(file);
    files[fd] = file;
    set_kind(fd, kind);
}

static bool is_marked(int fd)
{
    return REAL(fcntl)(fd, F_GETSIG) == MARK;
}

int descriptor_attach(int fd, enum descriptor_kind kind, struct file *file,
                      void (*attached)(int fd))
{
    if ((unsigned)fd >= DESCRIPTORS_MAX)
        return -EMFILE;
    if (REAL(fcntl)(fd, F_SETSIG, MARK) < 0)
        return -errno;
    install(fd, kind, file);
    /* The mark belongs to the kernel's open file, so it shows on every duplicate. */
    const int search_end = atomic_exchange(&copied[fd], false) ? copied_end : 0;
    for (int other = 0; other < search_end; other++) {
        if (copied[other] && descriptor_kind(other) == DESCRIPTOR_KERNEL && is_marked(other)) {
            copied[other] = false;
            install(other, kind, file);
            attached(other);
        }
    }
    attached(fd);
    return 0;
}

struct file *descriptor_detach(int fd)
{
    struct file *file = descriptor_file(fd);
    if (descriptor_kind(fd) != DESCRIPTOR_KERNEL) {
        set_kind(fd, DESCRIPTOR_KERNEL);
        files[fd] = NULL;
    }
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
    atomic_store_explicit(&copied[from], true, memory_order_relaxed);
    atomic_store_explicit(&copied[to], true, memory_order_relaxed);
    raise_past(&copied_end, MAX(from, to));
}

int descriptor_refuse_inherited(int fd)
{
    return log_error(-EBADF,
                     "descriptor %d was Sheaf's before a fork or an exec, and cannot be used "
                     "across one; run the program as one process, in the foreground",
                     fd);
}

void descriptors_disown(void)
{
    mirror_send_to(-1);
    list_init(&open_files);
    for (int fd = 0; fd < end; fd++) {
        const enum descriptor_kind kind =
            fd == lasting_fd ? DESCRIPTOR_KERNEL : descriptor_kind(fd);
        if (kind == DESCRIPTOR_PRIVATE) {
            set_kind(fd, DESCRIPTOR_KERNEL);
            REAL(close)(fd);
        } else if (kind != DESCRIPTOR_KERNEL) {
            set_kind(fd, DESCRIPTOR_INHERITED);
        }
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
            descriptor_detach(fd);
            REAL(close)(fd);
        }
    }
}

void descriptors_find_inherited(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const unsigned long fd = strtoul(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd < DESCRIPTORS_MAX &&
            descriptor_kind((int)fd) == DESCRIPTOR_KERNEL && is_marked((int)fd))
            set_kind((int)fd, DESCRIPTOR_INHERITED);
    }
    closedir(folder);
}

int descriptors_private_start(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)MIN(limit.rlim_cur, PRIVATE_END) - PRIVATE_ROOM;
}

/* Programs count on the low numbers: they dup2() onto them, and expect open() to fill the gaps. */
int descriptor_hide(int fd)
{
    if (fd < 0)
        return fd;
    const int least = descriptors_private_start();
    const int moved = fd < least ? REAL(fcntl)(fd, F_DUPFD_CLOEXEC, least) : -1;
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
