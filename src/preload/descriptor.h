/*
 * Which descriptors are Sheaf's. Each is also a real one, its placeholder, so that its number,
 * FD_CLOEXEC and fstat() are right. A socket is the kernel's until it is attached to an object.
 */
#ifndef PRELOAD_DESCRIPTOR_H
#define PRELOAD_DESCRIPTOR_H

#include <stdatomic.h>
#include <stdint.h>

#include "preload/fd/file.h"

#define DESCRIPTORS_MAX (1U << 20)

enum descriptor_kind {
    DESCRIPTOR_KERNEL,
    DESCRIPTOR_PRIVATE, /* the stack's own, which the program must not close */
    DESCRIPTOR_EPOLL,
    DESCRIPTOR_SOCKET,
    DESCRIPTOR_INHERITED, /* Sheaf's before a fork or an exec, and of no use since */
};

extern _Atomic uint8_t descriptor_kinds[DESCRIPTORS_MAX] __attribute__((visibility("hidden")));

/* This and the next need no lock, and take any number. */
static inline enum descriptor_kind descriptor_kind(int fd)
{
    return (unsigned)fd < DESCRIPTORS_MAX
               ? atomic_load_explicit(&descriptor_kinds[fd], memory_order_relaxed)
               : DESCRIPTOR_KERNEL;
}

/* Orphans count, so that their use is refused. */
static inline bool descriptor_is_socket(int fd)
{
    return __builtin_expect(descriptor_kind(fd) >= DESCRIPTOR_SOCKET, 0);
}

/* With the lock. NULL unless it is a socket or an epoll set. */
struct file *descriptor_file(int fd);

/*
 * With the lock. Makes the kernel's socket `fd` the placeholder of `object`, which gains a
 * reference. Copies that were made of `fd` follow, as does its place in an epoll set. The
 * placeholder's F_SETSIG is taken, as the mark by which a later program knows it. Returns 0, or
 * -EMFILE past DESCRIPTORS_MAX.
 */
int descriptor_attach(int fd, struct file *file);

/* Without the lock. All of fcntl(F_DUPFD or F_DUPFD_CLOEXEC), for any descriptor; sets errno. */
int descriptor_duplicate(int fd, int command, int least);

#endif
