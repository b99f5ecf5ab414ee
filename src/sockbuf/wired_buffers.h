/*
 * Wired buffers: each socket keeps the two that it used last faulted in. Payload always goes
 * through the caller's address, so a buffer that is taken for wired in error, or is not wired at
 * all, costs page faults and nothing else.
 */
#ifndef SOCKBUF_WIRED_BUFFERS_H
#define SOCKBUF_WIRED_BUFFERS_H

#include "api/polling.h"
#include "base/runtime.h"
#include "base/util.h"

#define WIRED_LENGTH_MIN (4 * KIB)
#define WIRED_LENGTH_MAX (8 * MIB)

/* A stack's part. A zeroed one wires nothing. */
struct wiring {
    struct wire_hook *wire_hook;
    uint64_t budget_used_until; /* when the allowance will have covered all wiring so far */
    uint16_t generation;        /* it may wrap, since a stale hit is harmless */
};

struct wired_buffer {
    const void *address;
    uint32_t length;
    uint16_t generation;
    bool is_wired; /* or else only noted */
};

/* A socket's part. A zeroed one is empty. */
struct wired_pair {
    struct wired_buffer newer;
    struct wired_buffer older;
};

/* Makes the buffer the newer of the pair. Lengths outside the limits are passed over. */
void wired_use(struct wiring *wiring, struct runtime *runtime, struct wired_pair *pair,
               void *address, size_t length, bool to_fill);

#endif
