/*
 * Adds the events of channels to the program's epoll sets.
 *
 * The program sleeps in its own set, as ever. A socket that gains a channel stays in that set, but
 * edge-triggered and with data of ours, and the set gains a doorbell. Each wait looks at all of the
 * set's channels, and one that is seldom used among many goes back to the kernel.
 */
#ifndef PRELOAD_LOCAL_EPOLL_SET_H
#define PRELOAD_LOCAL_EPOLL_SET_H

#include "preload/local/connection.h"

/* The sockets of any further set stay with the kernel. */
#define EPOLL_SETS_MAX 1024

/* Like a connection, it is never freed but only used again. */
struct epoll_set {
    pthread_mutex_t lock;
    struct list items;
    atomic_uint item_count;
    atomic_uint sleepers;
    uint64_t waits;
    uint64_t word; /* the doorbell's, for the present sleep */
    struct doorbell doorbell;
    bool kernel_first;

    /* These change under the table's lock. */
    bool has_doorbell;
    atomic_bool has_had_members;
    atomic_bool is_plain; /* something else polls it, and would miss a channel's events */
    int fd;
    unsigned references;
};

/* ---- These need the table's lock ---- */

/* For a new epoll descriptor, a duplicate of one, and one that is about to be closed. */
void epoll_set_open(int fd);
void epoll_set_copy(int from, int to);
void epoll_set_close(int fd);

/* Takes over the kernel's entry for a socket that has a channel, if it is in a set and can be. */
void epoll_item_adopt(struct connection *connection);

/* Gives the entry back, as the program last set it. */
void epoll_item_release(struct connection *connection);

/* A set is shared with the child, so a doorbell has to leave it before the fork. */
void epoll_sets_before_fork(void);
void epoll_sets_after_fork(void);

/* ---- These take their own locks ---- */

void epoll_set_make_plain(struct epoll_set *set);

/* The ring has become full, so a thread that sleeps in the set has to wait for room too. */
void epoll_item_wake_sleepers(const struct connection *connection);

/* Does epoll_ctl(). Returns 0 or -errno. */
int epoll_set_control(int set_fd, int operation, int fd, struct epoll_event *event);

/* With the set's lock: has the peer wake the set's sleepers. */
static inline void epoll_item_arm(const struct connection *connection, uint64_t word)
{
    const uint32_t events = connection->item.events;
    const uint64_t reading = events ? word : 0;
    const uint64_t writing = (events & WRITABLE) && connection->full_since ? word : 0;
    _Atomic uint64_t *for_writing = &connection->writer.ring->sleepers[WRITING].epoll;
    atomic_store_explicit(&connection->reader.ring->sleepers[READING].epoll, reading,
                          memory_order_relaxed);
    if (writing || *for_writing)
        atomic_store_explicit(for_writing, writing, memory_order_relaxed);
}

#endif
