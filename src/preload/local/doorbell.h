/*
 * Wakes a thread of another process. A doorbell is a Unix datagram socket with a random abstract
 * name, so it can be reached from anywhere in the network namespace, and needs no descriptor at the
 * other end. A sleeper leaves a word in the channel, which names its doorbell and numbers its
 * sleep.
 *
 * A datagram costs 2 us more than an eventfd. So a process that often rings a doorbell sends it an
 * eventfd, which joins the doorbell's epoll set and stays there after the receiver has closed it.
 */
#ifndef PRELOAD_LOCAL_DOORBELL_H
#define PRELOAD_LOCAL_DOORBELL_H

#include <sys/socket.h>

#include "preload/local/channel.h"

#define DOORBELL_ID_BITS 37

/* The word of a thread that sleeps in doorbell_wait(). It needs no doorbell. */
#define DOORBELL_FUTEX UINT64_C(0x100000001)

/* The data of our own epoll entries holds a descriptor, in a way that no program's data does. */
#define TAG_KEY UINT32_C(0xd5eaf0c7)
#define TAG_FLAG UINT32_C(0x80000000)
#define TAG_DOORBELL INT32_MAX
#define TAG_EVENTFD (INT32_MAX - 1)

static inline uint64_t tag_of(int fd)
{
    const uint32_t low = (uint32_t)fd | TAG_FLAG;
    return (uint64_t)(low ^ TAG_KEY) << 32 | low;
}

/* Returns -1 for the program's data. */
static inline int tagged_fd(uint64_t data)
{
    const int fd = (int)((uint32_t)data & ~TAG_FLAG);
    return data == tag_of(fd) ? fd : -1;
}

/* A zeroed one is closed. */
struct doorbell {
    int fd;
    uint64_t id;
    _Atomic uint32_t sleeps;
    atomic_bool has_lost_eventfd;
};

/* The process's own doorbell. It receives offers, and sends everything. */
extern struct doorbell mailbox __attribute__((visibility("hidden")));

static inline bool doorbell_is_open(const struct doorbell *doorbell)
{
    return doorbell->id && doorbell->fd >= 0;
}

/* These two need the table's lock, and do nothing the second time. Opening returns 0 or -errno. */
int doorbell_open(struct doorbell *doorbell);
void doorbell_close(struct doorbell *doorbell);

/* Returns the word for one sleep. After a wake-up, the sleeper must check all of its channels. */
uint64_t doorbell_next_word(struct doorbell *doorbell);

/* Adds the doorbell to the epoll set `set_fd`. Returns false if it cannot. */
bool doorbell_join(const struct doorbell *doorbell, int set_fd);

/* Call it when that set has reported TAG_DOORBELL. Its eventfds report TAG_EVENTFD, which needs
 * nothing. */
void doorbell_clear(struct doorbell *doorbell, int set_fd);

/* Makes past rings outlast this process, whose sockets may now do so too. */
void doorbells_flush(void);

void doorbells_after_fork(void);

/* Sleeps while `*word` is DOORBELL_FUTEX, for up to `timeout` nanoseconds. */
void doorbell_wait(_Atomic uint64_t *word, uint64_t timeout);

void doorbell_ring(uint64_t word);
void doorbell_wake_sleepers(struct sleepers *sleepers);

/* Call it after an atomic read-modify-write has published what the sleepers wait for. */
static inline void sleepers_wake(struct sleepers *sleepers)
{
    if (atomic_load(&sleepers->call) || atomic_load(&sleepers->epoll))
        doorbell_wake_sleepers(sleepers);
}

/* Sends from the mailbox, with the descriptor `fd` unless it is negative. Returns 0 or -errno. */
int doorbell_send(uint64_t id, const void *data, size_t length, int fd);

/*
 * Takes one datagram, and returns its length or -errno. It sets the sender's id, or 0, and a
 * descriptor for the caller to close, or -1.
 */
ssize_t doorbell_receive(const struct doorbell *doorbell, void *data, size_t size, uint64_t *sender,
                         int *fd);

#endif
