/*
 * The way into Sheaf and out again, for a program's call.
 *
 * One lock guards the stack and all objects. A thread is "inside" from preload_enter() to
 * preload_leave(), and holds the lock then except while it sleeps. Inside, no signal handler runs
 * and no cancellation acts: both wait for preload_leave(), so a handler may use any socket or jump
 * away, and code inside may raise(SIGPIPE) and needs no clean-up handlers. As in the kernel, a
 * sleep that either of them ends returns -EINTR or -ERESTART, and the call unwinds: it reports what
 * it has done so far, or else that error. After -ERESTART the call starts over.
 *
 * The stack's own libc calls come to our entry points too. They pass, since they name none of the
 * program's descriptors; an entry point that acts on others must first ask preload_is_inside().
 */
#ifndef PRELOAD_FD_CALL_H
#define PRELOAD_FD_CALL_H

#include <errno.h>
#include <sys/types.h>

#include "preload/descriptor.h"
#include "preload/libc.h"

bool preload_is_inside(void);

/* They do not nest. Leaving puts errno back as it was on entry. */
void preload_enter(void);
void preload_leave(void);

/* For a call that is a cancellation point, as all are that may sleep. */
void preload_enter_cancellable(void);

/* Turns a count or a negated errno into what libc returns. */
static inline ssize_t libc_result(ssize_t result)
{
    if (result >= 0)
        return result;
    errno = (int)-result;
    return -1;
}

enum call_flag {
    CALL_PLAIN = 0,
    CALL_CANCELLABLE = 0x1,
    CALL_HARMLESS = 0x2, /* moves no data, so on an orphan it may go to the placeholder */
};

struct call {
    struct file *file; /* held for the call; NULL if it is refused with `result` */
    ssize_t result;
};

/* False if `fd` is the kernel's after all. Else call_end() follows. Orphans are refused aloud. */
bool call_begin(struct call *call, int fd, unsigned flags);

/* Leaves, and sets errno and `call->result` as libc would. False after -ERESTART. */
bool call_end(struct call *call, ssize_t result);

/*
 * If `fd` is one of Sheaf's sockets, returns from the entry point with `expression`: a count or a
 * negated errno, worked out inside, where `object` names the socket's. For example:
 *
 *     EXPORT ssize_t read(int fd, void *data, size_t size)
 *     {
 *         RETURN_IF_SOCKET(ssize_t, fd, CALL_CANCELLABLE, receive(object, data, size));
 *         return REAL(read)(fd, data, size);
 *     }
 *
 * In a call that programs make often on other descriptors, put this in a function of its own that
 * is not inlined, behind descriptor_is_socket(): the entry point is then a test and a jump.
 */
#define RETURN_IF_SOCKET(type, fd, flags, expression)                                     \
    for (struct call call_; descriptor_is_socket(fd) && call_begin(&call_, fd, flags);) { \
        struct file *const file = call_.file;                                             \
        if (call_end(&call_, file ? (expression) : call_.result))                         \
            return (type)call_.result;                                                    \
    }

#endif
