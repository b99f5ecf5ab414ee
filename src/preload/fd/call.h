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

#endif
