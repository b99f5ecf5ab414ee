/*
 * Lays out a channel: the memory that the two ends of an accelerated TCP connection share. It holds
 * a ring of bytes for each direction. The peer can write anything here, so a value is read once,
 * and an offset is masked before use. Any change to this file needs a new CHANNEL_VERSION.
 *
 * A stream alternates between the kernel's socket and the ring. The writer uses the ring only while
 * the reader keeps it open, and enters it only when it is empty, after noting how many bytes it has
 * sent through the kernel. So the order is always: those bytes, the ring, the rest of the socket.
 */
#ifndef PRELOAD_LOCAL_CHANNEL_H
#define PRELOAD_LOCAL_CHANNEL_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/uio.h>

#include "base/util.h"

#define CHANNEL_VERSION 1
#define RING_SIZE (UINT32_C(512) * 1024)

/* An empty ring starts over past this offset, so that small messages touch few pages. */
#define RING_REWIND_OFFSET (UINT32_C(8) * 1024)

/* Only a connection that keeps carrying bulk data goes past this one. */
#define RING_SMALL_SIZE (UINT32_C(24) * 1024)

/* Processors fetch cache lines in pairs. */
#define OWN_LINE alignas(2 * CACHE_LINE)

enum direction {
    READING,
    WRITING
};

/*
 * The tail has the writer's position in its high half, and these in its low half. The writer
 * commits by compare-and-swap, which fails if the reader has closed the ring meanwhile.
 */
#define TAIL_COUNTED UINT64_C(0x1) /* the writer keeps `kernel_sent` up to date */
#define TAIL_OPEN UINT64_C(0x2)
#define TAIL_ENDED UINT64_C(0x4)    /* by either end, for good */
#define TAIL_CLOSINGS UINT64_C(0x8) /* the unit of a counter, which fills the remaining bits */

/* A ring's `resend` holds one of these, plus RESEND_UNIT times the bytes that were sent again. */
enum resend {
    RESEND_NONE,
    RESEND_ASKED, /* the reader wants its unread bytes through the kernel */
    RESEND_RUNNING,
    RESEND_DONE,
    RESEND_UNIT
};

/* Who waits for a ring, as the values of doorbell.h, or 0. */
struct sleepers {
    OWN_LINE _Atomic uint64_t call; /* a thread in a blocking call or in poll() */
    _Atomic uint64_t epoll;
};

/* Positions count the bytes that have passed through the ring, modulo 2^32. */
struct ring {
    OWN_LINE _Atomic uint64_t tail;
    _Atomic uint64_t kernel_sent;
    _Atomic uint64_t kernel_before; /* `kernel_sent` when the writer last entered the ring */
    _Atomic uint32_t base;          /* a position that lies at offset 0 */
    _Atomic uint32_t resend;
    OWN_LINE _Atomic uint32_t head;
    _Atomic uint32_t kernel_read; /* only shows that the reader is at work */
    struct sleepers sleepers[2];  /* by direction */
};

/* The end that made the offer writes the first ring. */
struct channel {
    struct ring rings[2];
    _Atomic uint32_t is_accepted;
    alignas(4096) uint8_t data[2][RING_SIZE];
};

static inline uint32_t tail_position(uint64_t tail)
{
    return (uint32_t)(tail >> 32);
}

static inline bool tail_is_open(uint64_t tail)
{
    return (tail & (TAIL_OPEN | TAIL_ENDED)) == TAIL_OPEN;
}

/* The writer then uses the kernel. What the ring already holds stays readable. */
static inline void ring_close(struct ring *ring)
{
    uint64_t tail = atomic_load(&ring->tail);
    while (!atomic_compare_exchange_weak(&ring->tail, &tail,
                                         (tail & ~(uint64_t)UINT32_MAX) |
                                             (uint32_t)((tail & ~TAIL_OPEN) + TAIL_CLOSINGS)))
        continue;
}

/* Returns the contiguous part of the `length` bytes that lie `offset` past the base. */
static inline struct iovec ring_span(uint8_t *data, uint32_t offset, size_t length)
{
    offset %= RING_SIZE;
    return (struct iovec){data + offset, MIN(length, RING_SIZE - offset)};
}

#endif
