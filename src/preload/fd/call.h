/* Routes a program's call on a descriptor: to one of Sheaf's sockets, or on to libc. */
#ifndef PRELOAD_FD_CALL_H
#define PRELOAD_FD_CALL_H

#include "preload/fd/table.h"
#include "preload/thread/entry.h"

enum call_flag {
    CALL_PLAIN = 0,
    CALL_CANCELLABLE = 0x1,
    CALL_NO_DATA = 0x2, /* moves no data, so it may go to an inherited descriptor's placeholder */
};

struct call {
    struct file *file; /* held for the call; NULL if the call is refused with `result` */
    ssize_t result;
};

/* Enters, and call_end() must follow. Returns false, outside, if `fd` is the kernel's after all. */
bool call_begin(struct call *call, int fd, unsigned flags);

/* Leaves, and sets errno and `call->result` as libc would. Returns false after -ERESTART. */
bool call_end(struct call *call, ssize_t result);

/*
 * If `fd` is one of Sheaf's sockets, returns from the entry point with `expression`: a count or a
 * negated errno, evaluated inside, where `file` names the socket's file. For example:
 *
 *     EXPORT ssize_t read(int fd, void *data, size_t size)
 *     {
 *         RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, receive(file, data, size));
 *         return REAL(read)(fd, data, size);
 *     }
 *
 * In a call that programs often make on other descriptors, put this in a function of its own that
 * is not inlined, behind descriptor_is_socket(): the entry point is then a test and a jump.
 */
#define RETURN_IF_SOCKET(type, fd, flags, expression)                                     \
    for (struct call call_; descriptor_is_socket(fd) && call_begin(&call_, fd, flags);) { \
        struct file *const file = call_.file;                                             \
        if (call_end(&call_, file ? (expression) : call_.result))                         \
            return (type)call_.result;                                                    \
    }

#endif
