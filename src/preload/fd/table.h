/* The table of descriptors, as the frame itself sees it. */
#ifndef PRELOAD_FD_TABLE_H
#define PRELOAD_FD_TABLE_H

#include "preload/descriptor.h"

/* Whether waiting for it needs Sheaf. */
static inline bool descriptor_is_ours(int fd)
{
    return __builtin_expect(descriptor_kind(fd) >= DESCRIPTOR_EPOLL, 0);
}

/* Past every descriptor that was ever other than the kernel's. */
int descriptors_end(void);

/* With the lock: descriptor_attach() for either kind. */
int table_attach(int fd, enum descriptor_kind kind, struct file *file);

/* With the lock: `fd` is the kernel's from now on. Returns its object, for table_let_go(). */
struct file *descriptor_detach(int fd);

/* Once the descriptor is closed. Accepts NULL. */
void table_let_go(struct file *file);

/* With the lock: `to` is a new copy of `from`, which is ours. */
void descriptor_copy(int from, int to);

/* The same for a kernel's descriptor, which may yet become ours. It needs no lock. */
void descriptor_record_kernel_copy(int from, int to);

/* Says why it is of no use, and returns the negated errno. */
int descriptor_refuse_inherited(int fd);

/* Closes the stack's descriptors and makes orphans of the rest, without touching any object. */
void descriptors_disown(void);

/* The opposite: closes all but the stack's descriptors, likewise. */
void descriptors_close_all_but_private(void);

/* At the start of a program: finds the placeholders that an earlier one left open. */
void descriptors_find_inherited(void);

#endif
