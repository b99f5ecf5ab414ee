/*
 * The datagram queue keeps received datagrams for the application. They stay in the link's memory
 * for as long as that may be borrowed, and are then copied out.
 */
#ifndef SOCKBUF_DATAGRAM_QUEUE_H
#define SOCKBUF_DATAGRAM_QUEUE_H

#include "buf/chain.h"
#include "sockbuf/socket.h"

struct datagram {
    struct list_node node;
    struct chain data;
    struct datagram_info info;
};

struct datagram_queue {
    struct completion_queue *cq;
    struct slab *datagrams;
    struct list owned; /* the older ones, in our own memory */
    struct list borrowed;
    struct delayed_work work;
    size_t cost; /* each datagram counts as its length, and a small cluster at least */
};

void datagram_queue_init(struct datagram_queue *queue, struct completion_queue *cq,
                         struct slab *datagrams);
void datagram_queue_clear(struct datagram_queue *queue);

static inline bool datagram_queue_is_empty(const struct datagram_queue *queue)
{
    return queue->cost == 0;
}

/* Takes the bytes of `data`. False without memory. */
bool datagram_queue_push(struct datagram_queue *queue, struct chain *data,
                         const struct datagram_info *info);

/* NULL if there is none. */
struct datagram *datagram_queue_oldest(const struct datagram_queue *queue);

/* Frees the oldest datagram, of which the application has read `taken` bytes. */
void datagram_queue_consume(struct datagram_queue *queue, size_t taken);

/* Copies the oldest datagram to the application, truncated to fit. -EAGAIN if there is none. */
int datagram_queue_pop(struct datagram_queue *queue, struct sheaf_datagram *to);

const char *datagram_queue_audit(const struct datagram_queue *queue);

#endif
