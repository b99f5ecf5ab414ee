/*
 * The memory that bytes for a guest lie in, from the host's socket until the guest acknowledges
 * them. It is the link's own, in three sizes so that a short message pins little, and bounded.
 */
#ifndef GATEWAY_TCP_BUFFER_POOL_H
#define GATEWAY_TCP_BUFFER_POOL_H

#include "gateway/guest.h"

enum buffer_size {
    BUFFER_SMALL,
    BUFFER_MEDIUM,
    BUFFER_LARGE,
    BUFFER_SIZE_COUNT,
};

struct buffer {
    struct list_node node;
    struct block *block;
    uint8_t *bytes;
    size_t capacity;
    void *holder;
};

struct size_class {
    struct list idle;    /* the warmest first */
    struct list waiters; /* errands */
    size_t block_count;
};

struct buffers {
    struct guest *guest;
    struct size_class classes[BUFFER_SIZE_COUNT];
    struct list blocks;
    struct deferred_work serve_waiters;
    struct timer trim;
    bool serving;
};

void buffers_init(struct buffers *buffers, struct guest *guest);

/* After the stack was freed, which took the bytes with it. */
void buffers_destroy(struct buffers *buffers);

/* NULL if there is none, or if others wait for one. */
struct buffer *buffers_take(struct buffers *buffers, enum buffer_size size);
void buffers_put(struct buffers *buffers, struct buffer *buffer);

/* Runs the errand in its turn, when there is such a buffer. */
void buffers_await(struct buffers *buffers, enum buffer_size size, struct deferred_work *work);

#endif
