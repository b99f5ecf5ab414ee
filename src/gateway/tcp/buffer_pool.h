/*
 * Provides the buffers that hold bytes for a guest, from when they are read from the host's socket
 * until the guest acknowledges them. They are a bounded part of the link's own memory, and come in
 * three size classes so that a short message occupies little.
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
    struct list idle;    /* the most recently used first */
    struct list waiters; /* deferred work */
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

/* Call it after the stack is freed, which frees the buffers' bytes. */
void buffers_destroy(struct buffers *buffers);

/* NULL if there is none, or if others wait for one. */
struct buffer *buffers_take(struct buffers *buffers, enum buffer_size size);
void buffers_put(struct buffers *buffers, struct buffer *buffer);

/* Queues the work, to run when a buffer of this size is free. */
void buffers_await(struct buffers *buffers, enum buffer_size size, struct deferred_work *work);

#endif
