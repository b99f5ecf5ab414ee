/*
 * The send queue keeps a stream's bytes until they are acknowledged: copies in clusters and posted
 * buffers, in one chain. Sending never walks that chain: appending uses its tail, acknowledging its
 * head, and new segments a cursor.
 */
#ifndef SOCKBUF_SEND_QUEUE_H
#define SOCKBUF_SEND_QUEUE_H

#include "buf/chain.h"
#include "sockbuf/completion_queue.h"

/* A zeroed queue is empty. */
struct send_queue {
    struct chain chain;
    size_t sent;        /* how much of the chain was sent at least once */
    struct cursor next; /* just past that, if `sent` is not 0 */
    struct write_list *pending;
};

static inline size_t send_queue_unsent(const struct send_queue *queue)
{
    return queue->chain.length - queue->sent;
}

/* The first unsent byte. As a mark for retransmission it holds until that byte is dropped. */
struct cursor send_queue_next(const struct send_queue *queue);

/* Records that `length` more bytes were sent, up to `end`. */
static inline void send_queue_advance(struct send_queue *queue, size_t length, struct cursor end)
{
    queue->sent += length;
    queue->next = end;
}

/* Frees sent bytes that the peer has acknowledged. */
static inline void send_queue_drop(struct pool *pool, struct send_queue *queue, size_t length)
{
    chain_trim_front(pool, &queue->chain, length);
    queue->sent -= length;
}

int send_queue_post(struct completion_queue *cq, struct send_queue *queue, const void *buffer,
                    size_t length, sheaf_completion_handler *handler, void *context);
int send_queue_cancel(struct completion_queue *cq, struct send_queue *queue, const void *buffer,
                      const void *context);

/* Empties the queue. Its writes fail with `error`, each once no link refers to it any more. */
void send_queue_discard(struct completion_queue *cq, struct send_queue *queue, int error);

const char *send_queue_audit(const struct send_queue *queue);

#endif
