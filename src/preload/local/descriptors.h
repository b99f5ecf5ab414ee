/*
 * Records what libsheaf-local.so knows of each descriptor, and keeps the program's signal handlers
 * out of the library's locks.
 *
 * Locks are taken in this order: the table's, a connection's for reading, its other one for
 * writing, and an epoll set's. Moving data needs only one of the connection's.
 */
#ifndef PRELOAD_LOCAL_DESCRIPTORS_H
#define PRELOAD_LOCAL_DESCRIPTORS_H

#include <sys/single_threaded.h>

#include "preload/launch/connection_state.h"
#include "preload/libc.h"
#include "preload/thread/thread.h"

/* A socket with a higher number stays with the kernel. */
#define DESCRIPTORS_MAX (1 << 18)

enum descriptor_kind {
    KIND_OTHER,
    KIND_PRIVATE, /* the library's own */
    KIND_LISTENER,
    KIND_EPOLL,
    KIND_CANDIDATE, /* a TCP socket that may yet be accelerated */
    KIND_CHANNEL,
};

/* Counts what other threads are doing with the kernel's socket. It starts with the directions. */
enum {
    CONTROLLING = 2,
    KERNEL_CALL_KINDS
};

/* The epoll set that a socket is in. */
struct membership {
    struct epoll_set *set; /* NULL if there is none */
    struct epoll_event event;
};

struct descriptor {
    _Atomic uint8_t kind;
    _Atomic uint8_t closes; /* how often the program has closed this number */
    _Atomic uint16_t kernel_calls[KERNEL_CALL_KINDS];
    struct connection
        *_Atomic connection; /* of a channel, or of a candidate that has offered one */
    union {
        int *owner;            /* where a private descriptor's number is kept */
        struct epoll_set *set; /* of an epoll descriptor */
    };
    struct tcp_socket {
        uint8_t state;
        bool is_counted; /* see holders.h */
        bool is_duplicated;
        atomic_bool is_polled[2]; /* the program waits for that direction by calls that we see */
        bool is_flagged;          /* these two: see handshake.c */
        bool is_marked;
        uint8_t channels;         /* how many in a row it has hardly used */
        _Atomic uint32_t traffic; /* about the number of calls, since its latest channel began */
        uint32_t next_attempt;    /* in units of `traffic`, as is the next field */
        uint32_t interval;
        struct membership membership;
        struct membership second; /* while there is one, there is no channel */
    } tcp;
};

extern struct descriptor descriptors[DESCRIPTORS_MAX] __attribute__((visibility("hidden")));

/* DESCRIPTORS_MAX, until descriptors_shrink(). */
extern atomic_uint descriptors_capacity __attribute__((visibility("hidden")));

/* From now on no socket becomes a candidate, and so the library makes no system call of its own. */
extern atomic_bool is_confined __attribute__((visibility("hidden")));

static inline enum descriptor_kind descriptor_kind(int fd)
{
    return (unsigned)fd < descriptors_capacity ? atomic_load(&descriptors[fd].kind) : KIND_OTHER;
}

static inline bool descriptor_is_tcp(int fd)
{
    return descriptor_kind(fd) >= KIND_CANDIDATE;
}

/* All descriptors from this number on have always been of KIND_OTHER. */
int descriptors_end(void);

#define EACH_SOCKET(fd)                                 \
    for (int(fd) = 0; (fd) < descriptors_end(); (fd)++) \
        if (descriptor_is_tcp(fd))

/* Unmaps the part of the table, or of another array, that was never used. */
void descriptors_shrink(void);
void unmap_unused(void *start, const void *past);

/* Starts a blank entry. Returns NULL, and does nothing, for a number outside the table. */
struct descriptor *descriptor_set_kind(int fd, enum descriptor_kind kind);

/* Stores `fd` in `*owner`, under a number that programs do not expect to get. */
void descriptor_keep_private(int fd, int *owner);
void descriptor_close_private(int *owner);

/*
 * Announces a call of the kernel's on `fd`, by 1, and its end, by -1. A call that began before a
 * channel did cannot follow the channel's rules, which therefore wait for it.
 */
static inline void descriptor_count_call(int fd, unsigned kind, int change)
{
    if (!__libc_single_threaded && (unsigned)fd < descriptors_capacity)
        atomic_fetch_add(&descriptors[fd].kernel_calls[kind], (uint16_t)change);
}

/* Takes a lock, and defers signal handlers until local_unlock(), to which the result goes. */
static inline bool local_lock(pthread_mutex_t *lock)
{
    const bool was_inside = this_thread.inside;
    this_thread.inside = true;
    atomic_signal_fence(memory_order_seq_cst);
    pthread_mutex_lock(lock);
    return was_inside;
}

static inline void local_unlock(pthread_mutex_t *lock, bool was_inside)
{
    pthread_mutex_unlock(lock);
    atomic_signal_fence(memory_order_seq_cst);
    if (!was_inside)
        signals_resume();
}

/* The table's lock may be taken again by its holder. Unlocking restores errno. */
void table_lock(void);
void table_unlock(void);
void table_after_fork(void);

#define WITH_TABLE(statement) \
    do {                      \
        table_lock();         \
        statement;            \
        table_unlock();       \
    } while (0)

#endif
