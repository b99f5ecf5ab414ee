/*
 * Provides the buffers that hold bytes for a guest, from when they are read from the host's socket
 * until the guest acknowledges them. They are a bounded part of the link's own memory, and come in
 * three size classes so that a short message occupies little. Buffers are carved from blocks of the
 * link's memory. A block that stays unused is freed.
 */
#include "gateway/tcp/relay.h"

#include <stdlib.h>

#include "api/links.h"

#define BLOCK_SIZE (256 * KIB)
#define TRIM_BLOCKS_INTERVAL SECOND

static const size_t capacities[BUFFER_SIZE_COUNT] = {
    [BUFFER_SMALL] = 2 * KIB,
    [BUFFER_MEDIUM] = 16 * KIB,
    [BUFFER_LARGE] = 64 * KIB,
};

struct block {
    struct list_node node;
    struct size_class *size_class;
    size_t count;
    size_t taken;
    const void *region; /* the link's, which changes with its peer */
    bool was_used;      /* since the latest trim */
    struct buffer buffers[];
};

static void schedule_trim(struct buffers *buffers)
{
    if (!timer_is_armed(&buffers->trim))
        guest_arm(buffers->guest, &buffers->trim, TRIM_BLOCKS_INTERVAL);
}

static const void *region_of(const struct buffers *buffers)
{
    return stack_link_status(buffers->guest->link).buffer_memory;
}

static bool add_block(struct buffers *buffers, enum buffer_size size)
{
    struct size_class *size_class = &buffers->classes[size];
    const size_t capacity = capacities[size];
    const size_t count = BLOCK_SIZE / capacity;
    if (size_class->block_count >= buffers->guest->shard->tcp_budget.ceiling / BLOCK_SIZE)
        return false;
    /* Do so even if allocation fails, because the timer also makes the waiters try again. */
    schedule_trim(buffers);
    struct block *block = malloc(sizeof *block + count * sizeof block->buffers[0]);
    uint8_t *bytes = block ? sheaf_buffer_new(buffers->guest->link, BLOCK_SIZE) : NULL;
    if (!bytes) {
        free(block);
        return false;
    }
    *block = (struct block){.size_class = size_class, .count = count, .region = region_of(buffers)};
    for (size_t i = 0; i < count; i++) {
        block->buffers[i] =
            (struct buffer){.block = block, .bytes = bytes + i * capacity, .capacity = capacity};
        list_append(&size_class->idle, &block->buffers[i].node);
    }
    list_append(&buffers->blocks, &block->node);
    size_class->block_count++;
    return true;
}

static void remove_block(struct buffers *buffers, struct block *block)
{
    for (size_t i = 0; i < block->count; i++)
        list_remove(&block->buffers[i].node);
    sheaf_buffer_free(buffers->guest->stack, block->buffers[0].bytes);
    block->size_class->block_count--;
    list_remove(&block->node);
    free(block);
}

/* A buffer of an earlier peer's memory would cost a copy, so it is left to be trimmed. */
static bool has_buffer(struct buffers *buffers, enum buffer_size size)
{
    struct list *idle = &buffers->classes[size].idle;
    for (const struct list_node *node; (node = list_first(idle)); list_pop(idle)) {
        if (CONTAINER_OF(node, struct buffer, node)->block->region == region_of(buffers))
            return true;
    }
    return add_block(buffers, size);
}

static void serve_waiters(struct deferred_work *work)
{
    struct buffers *buffers = CONTAINER_OF(work, struct buffers, serve_waiters);
    buffers->serving = true;
    for (enum buffer_size size = 0; size < BUFFER_SIZE_COUNT; size++) {
        struct list *waiters = &buffers->classes[size].waiters;
        while (!list_is_empty(waiters) && has_buffer(buffers, size)) {
            if (!guest_run_next(buffers->guest, waiters)) {
                guest_defer(buffers->guest, work);
                break;
            }
        }
    }
    buffers->serving = false;
}

static void trim(struct timer *timer)
{
    struct buffers *buffers = CONTAINER_OF(timer, struct buffers, trim);
    LIST_EACH (node, &buffers->blocks) {
        struct block *block = CONTAINER_OF(node, struct block, node);
        if (block->taken || block->was_used)
            block->was_used = false;
        else
            remove_block(buffers, block);
    }
    if (!list_is_empty(&buffers->blocks))
        schedule_trim(buffers);
    guest_defer(buffers->guest, &buffers->serve_waiters);
}

void buffers_init(struct buffers *buffers, struct guest *guest)
{
    *buffers =
        (struct buffers){.guest = guest, .serve_waiters.run = serve_waiters, .trim.fire = trim};
    list_init(&buffers->blocks);
    for (size_t i = 0; i < BUFFER_SIZE_COUNT; i++) {
        list_init(&buffers->classes[i].idle);
        list_init(&buffers->classes[i].waiters);
    }
}

void buffers_destroy(struct buffers *buffers)
{
    guest_disarm(buffers->guest, &buffers->trim);
    deferred_work_cancel(&buffers->serve_waiters);
    LIST_EACH (node, &buffers->blocks)
        free(CONTAINER_OF(node, struct block, node));
}

struct buffer *buffers_take(struct buffers *buffers, enum buffer_size size)
{
    struct size_class *size_class = &buffers->classes[size];
    if ((!buffers->serving && !list_is_empty(&size_class->waiters)) || !has_buffer(buffers, size))
        return NULL;
    struct buffer *buffer = CONTAINER_OF(list_pop(&size_class->idle), struct buffer, node);
    buffer->block->taken++;
    buffer->block->was_used = true;
    return buffer;
}

void buffers_put(struct buffers *buffers, struct buffer *buffer)
{
    struct size_class *size_class = buffer->block->size_class;
    buffer->block->taken--;
    list_prepend(&size_class->idle, &buffer->node);
    if (!list_is_empty(&size_class->waiters))
        guest_defer(buffers->guest, &buffers->serve_waiters);
}

void buffers_await(struct buffers *buffers, enum buffer_size size, struct deferred_work *work)
{
    if (!list_is_linked(&work->node))
        list_append(&buffers->classes[size].waiters, &work->node);
}
