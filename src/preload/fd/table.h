/*
 * The descriptor table says which descriptors are Sheaf's, and which file each refers to. Each is
 * also a real descriptor, its placeholder, so that its number, FD_CLOEXEC and fstat() are right. A
 * socket is the kernel's until it is attached to a file.
 */
#ifndef PRELOAD_FD_TABLE_H
#define PRELOAD_FD_TABLE_H

#include <stdatomic.h>
#include <stdint.h>

#include "preload/fd/file.h"
#include "preload/libc.h"

#define DESCRIPTORS_MAX (1U << 20)
#define PRIVATE_ROOM 64

enum descriptor_kind {
    DESCRIPTOR_KERNEL,
    DESCRIPTOR_PRIVATE,       /* the stack's own, which the program must not close */
    DESCRIPTOR_SHARED_STREAM, /* these two are Unix sockets that stand for sockets (shared/shared.h)
                               */
    DESCRIPTOR_SHARED_DATAGRAM,
    DESCRIPTOR_EPOLL,
    DESCRIPTOR_SOCKET,
    DESCRIPTOR_INHERITED, /* a placeholder of another process's file, to be claimed at first use */
};

/* Whether a descriptor of the kernel's may yet move to Sheaf. It is a hint, and may be stale. */
enum movability {
    IMMOVABLE,
    MOVABLE_STREAM,     /* a TCP socket that has no address yet */
    MOVABLE_DATAGRAM,   /* a UDP socket likewise */
    MOVABLE_CONNECTING, /* a TCP socket that a blocking connect() is making a shared one */
    MOVABLE_SET,        /* an epoll set */
};

extern _Atomic uint8_t descriptor_kinds[DESCRIPTORS_MAX] __attribute__((visibility("hidden")));
extern _Atomic uint8_t descriptor_movabilities[DESCRIPTORS_MAX]
    __attribute__((visibility("hidden")));

/* This wait queue is woken whenever a movable descriptor moves to Sheaf. It needs the lock. */
extern struct list descriptor_moves __attribute__((visibility("hidden")));

/* ---- These need no lock, and take any number ---- */

static inline enum descriptor_kind descriptor_kind(int fd)
{
    return (unsigned)fd < DESCRIPTORS_MAX
               ? atomic_load_explicit(&descriptor_kinds[fd], memory_order_relaxed)
               : DESCRIPTOR_KERNEL;
}

static inline bool descriptor_is_shared(int fd)
{
    const enum descriptor_kind kind = descriptor_kind(fd);
    return __builtin_expect(kind == DESCRIPTOR_SHARED_STREAM || kind == DESCRIPTOR_SHARED_DATAGRAM,
                            0);
}

/* Whether it is neither the kernel's alone nor private. */
static inline bool descriptor_is_known(int fd)
{
    return __builtin_expect(descriptor_kind(fd) >= DESCRIPTOR_SHARED_STREAM, 0);
}

/* Inherited descriptors count, so that their first use is noticed. */
static inline bool descriptor_is_socket(int fd)
{
    return __builtin_expect(descriptor_kind(fd) >= DESCRIPTOR_SOCKET, 0);
}

/* Whether waiting for it needs Sheaf. */
static inline bool descriptor_is_ours(int fd)
{
    return __builtin_expect(descriptor_kind(fd) >= DESCRIPTOR_EPOLL, 0);
}

static inline enum movability descriptor_movability(int fd)
{
    return (unsigned)fd < DESCRIPTORS_MAX
               ? atomic_load_explicit(&descriptor_movabilities[fd], memory_order_acquire)
               : IMMOVABLE;
}

void descriptor_set_movability(int fd, enum movability movability);

/* Whether calls on it must go through our entry points, as it is or may become Sheaf's. */
static inline bool descriptor_concerns_us(int fd)
{
    return descriptor_movability(fd) != IMMOVABLE || descriptor_is_known(fd);
}

/* glibc clears this when it starts a second thread. Other libcs lack it. */
extern char __libc_single_threaded __attribute__((weak));

/* Whether another thread could move it to Sheaf while this one waits for it. */
static inline bool descriptor_may_move(int fd)
{
    return __builtin_expect(descriptor_movability(fd) >= MOVABLE_DATAGRAM, 0) &&
           !(&__libc_single_threaded && __libc_single_threaded);
}

/* All descriptors from this number on have always been the kernel's, and immovable. */
int descriptors_end(void);

/* Private descriptors take the PRIVATE_ROOM numbers from here, and any others once those are used.
 */
int descriptors_private_start(void);

/* Records that `to` is a copy of the kernel's descriptor `from`, which may yet become ours. */
void descriptor_record_kernel_copy(int from, int to);

/* Does the kernel's dup3() from `replacement` to `fd`, whose FD_CLOEXEC stays. 0 or -errno. */
int descriptor_replace(int fd, int replacement);

/* A placeholder's F_SETSIG is a mark, by which other processes and programs recognise it. */
int descriptor_mark(int fd);
void descriptor_unmark(int fd);
bool descriptor_is_marked(int fd);

/* Sets the kind of a descriptor that has no file in this process. */
void descriptor_set_foreign(int fd, enum descriptor_kind kind);

/* Visits every descriptor that is open in the kernel, and maybe others. It does not allocate. */
void descriptors_each_open(void (*visit)(int fd, void *context), void *context);

/* Does all of fcntl(F_DUPFD or F_DUPFD_CLOEXEC), and sets errno. It is in close_dup.c. */
int descriptor_duplicate(int fd, int command, int least);

/* ---- These need the lock ---- */

/* Makes all sockets shared ones, and all epoll sets the kernel's. Returns 0 or -errno. */
int descriptors_share(void);
void descriptors_set_share_hook(int (*share)(void));

/*
 * Sets what makes the owner of a private descriptor do without that number, which dup2() is about
 * to replace. It may drop the lock, and returns 0 or -errno. It is in close_dup.c.
 */
void descriptors_set_vacate_hook(int (*vacate)(int fd));

/* Forgets a descriptor that this process does not have, and leaves its file untouched. */
void descriptor_forget(int fd);

/* Visits the copies that were made of the kernel's socket `fd`, and then `fd`. */
void descriptor_each_copy(int fd, void (*visit)(int fd, void *context), void *context);

/* NULL unless it is a socket or an epoll set. */
struct file *descriptor_file(int fd);

/*
 * Makes the kernel's descriptor `fd`, and the copies that were made of it, placeholders of `file`.
 * Each is marked, takes a reference and is passed to `attached`. Returns 0 or -errno, which is
 * -EMFILE past DESCRIPTORS_MAX.
 */
int descriptor_attach(int fd, enum descriptor_kind kind, struct file *file,
                      void (*attached)(int fd));

/* Returns the file's first descriptor from `least` on, or -1. */
int descriptor_find(const struct file *file, int least);

/*
 * The reverse of descriptor_attach(). Each descriptor of `file` becomes a copy of the kernel's
 * descriptor `replacement`, which stays the caller's, or with -1 remains what its placeholder is.
 * They stay in their epoll sets, and calls that sleep on them start over. They get the
 * `kind`, and their references are released. Returns 0, or -errno if one could not be replaced.
 */
int descriptors_return(struct file *file, int replacement, enum descriptor_kind kind);

/* If the loop watches `fd` for its file, it will watch another descriptor: `fd` is to be closed. */
void descriptor_stop_watching(int fd);

/* Call it before closing `fd`. Returns its file or NULL, to be released once `fd` is closed. */
struct file *descriptor_detach(int fd);

/* Records that `to` is a new copy of `from`, which is known. */
void descriptor_copy(int from, int to);

/* Closes the stack's descriptors, marks ours as inherited, and forgets all files untouched. */
void descriptors_disown(void);

/* Closes the stack's descriptors but those that `stays` names, which may be NULL. */
void descriptors_close_private(bool (*stays)(int fd));

/* Closes all descriptors but the stack's, and leaves the files untouched. */
void descriptors_close_all_but_private(void);

#endif
