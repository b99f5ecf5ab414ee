/*
 * Each socket keeps its two most recently posted buffers wired, which here means faulted in.
 * Payload always goes through the caller's own address. So if a buffer is wrongly thought to be
 * wired, or is not wired at all, that costs page faults and never data.
 */
#ifndef SOCKBUF_WIRED_BUFFERS_H
#define SOCKBUF_WIRED_BUFFERS_H

#include "api/stack.h"
#include "base/runtime.h"
#include "base/util.h"

#define WIRED_LENGTH_MIN (4 * KIB)
#define WIRED_LENGTH_MAX (8 * MIB)

/* The state of a whole stack. A zeroed one wires nothing. */
struct wiring {
    wire_hook *wire;
    uint64_t budget_used_until; /* when the rate limit will have covered all wiring so far */
    uint16_t generation;        /* it may wrap, since a stale hit is harmless */
};

struct wired_buffer {
    const void *address;
    uint32_t length;
    uint16_t generation;
    bool is_wired; /* false if the rate limit did not allow it */
};

/* The state of one socket. A zeroed one is empty. */
struct wired_pair {
    struct wired_buffer newer;
    struct wired_buffer older;
};

/* Makes the buffer the newer of the pair. It ignores lengths outside the limits. */
void wired_use(struct wiring *wiring, struct runtime *runtime, struct wired_pair *pair,
               void *address, size_t length, bool to_fill);

#endif
