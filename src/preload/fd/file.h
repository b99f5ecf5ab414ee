/*
 * A file is what one of Sheaf's descriptors refers to, like the kernel's open file description: a
 * socket or an epoll set. These calls need the lock. Events are poll()'s bits.
 */
#ifndef PRELOAD_FD_FILE_H
#define PRELOAD_FD_FILE_H

#include <poll.h>
#include <stdatomic.h>

#include "base/hash_table.h"
#include "base/list.h"
#include "base/util.h"

/* ---- A wait queue lists those who want to hear when something changes, as in Linux ---- */

/* Embed it, and append `node` to the queue, which is a plain list. */
struct wait_entry {
    struct list_node node;
    /* `events` are poll()'s bits, or 0. It may remove its own entry, and no other. */
    void (*wake)(struct wait_entry *entry, unsigned events);
    /* The queue's file is being freed. An entry whose owner holds a reference does not need it. */
    void (*release)(struct wait_entry *entry);
    /* Its descriptors go back to the kernel. It may remove its own entry. NULL means a wake-up. */
    void (*follow)(struct wait_entry *entry);
};

static inline struct wait_entry *wait_entry_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct wait_entry, node);
}

static inline void wait_queue_wake(struct list *queue, unsigned events)
{
    LIST_EACH (node, queue)
        wait_entry_at(node)->wake(wait_entry_at(node), events);
}

/* ---- Files ---- */

struct file;

struct file_operations {
    /* Returns the events that hold on Sheaf's side. It may omit those that are not `wanted`. */
    unsigned (*poll)(struct file *file, unsigned wanted);
    /* close() has dropped all references but the caller's, and may sleep here. It may be NULL. */
    void (*linger)(struct file *file);
    /* The last reference is gone: close and free. It must not sleep, and may run in a handler. */
    void (*destroy)(struct file *file);
};

/* Embed it. */
struct file {
    const struct file_operations *operations;
    unsigned references; /* each descriptor and each call in progress holds one */
    struct list wait_queue;
    int kernel_fd;       /* after file_watch_kernel(), a descriptor of the placeholder; else -1 */
    bool owns_kernel_fd; /* it is a private copy, since the program has closed its own */
    bool kernel_may_be_ready;
    bool is_returned; /* its descriptors are the kernel's again, so calls must start over */
    int returned_fd;  /* one of those descriptors, for a call that must finish in the kernel */
    unsigned descriptors;
    int latest_fd; /* the last of them that was made, which may be closed by now */
    unsigned
        fork_count; /* `file_fork_count` when it was made: if that differs, a child may hold it */
    int real_fd;    /* see holders_prepare_fork(); else -1 */
    struct {
        struct list_node node;
        struct table_node table_node;
        uint64_t cookie; /* the placeholder's, once that is registered */
        bool is_held;
    } holders; /* belongs to holders.c */
    struct sheaf_watch *kernel_watch;
    struct list_node node; /* in `open_files` */
};

/* All files of this process. The child of a fork starts with none. */
extern struct list open_files __attribute__((visibility("hidden")));

extern atomic_uint file_fork_count __attribute__((visibility("hidden")));

/* Returns the kernel's socket behind the program's descriptor `fd`, which as a rule is that one. */
static inline int file_placeholder(const struct file *file, int fd)
{
    return file->real_fd >= 0 ? file->real_fd : fd;
}

static inline struct file *file_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct file, node);
}

/* The file starts with one reference, the caller's. */
void file_init(struct file *file, const struct file_operations *operations);

static inline void file_hold(struct file *file)
{
    file->references++;
}

/* Accepts NULL. */
void file_release(struct file *file);

/* Once the stack is another process's: ends every call in progress, and never frees a file. */
void files_forget(void);

/*
 * Wakes the file's wait queue, and is an edge for epoll sets that ask for one of `events`. Call it
 * whenever readiness may have grown, and for every arrival of data. With 0 it only ends wait_on().
 */
void file_wake(struct file *file, unsigned events);

/* Sets `is_returned`, and tells the wait queue. */
void file_return(struct file *file);

/*
 * Makes the input of the kernel's descriptor `fd` part of the file's readiness: for an epoll set,
 * or a socket on the wildcard address. Returns 0 or -errno, and does nothing the second time.
 */
int file_watch_kernel(struct file *file, int fd);
void file_watch_kernel_copy(struct file *file, int fd);
void file_unwatch_kernel(struct file *file);

/*
 * Returns POLLIN, POLLRDNORM and POLLERR of `kernel_fd`, or 0 if there is none. It makes a system
 * call only if `force` is set or the loop has seen an event there, which may be 64 us late.
 */
unsigned file_poll_kernel(struct file *file, bool force);

/* Returns those of the `wanted` events that hold on either side. */
static inline unsigned file_poll(struct file *file, unsigned wanted)
{
    const unsigned own = file->operations->poll(file, wanted);
    return wanted & (file->kernel_may_be_ready ? own | file_poll_kernel(file, false) : own);
}

#endif
