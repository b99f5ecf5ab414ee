/*
 * The receive queue passes a stream's in-order bytes to the application. They go straight into
 * posted reads if there are any. Otherwise they wait in the link's memory for as long as that may
 * be borrowed, and are then copied out. So queued bytes and posted reads never coexist.
 */
#ifndef SOCKBUF_RECEIVE_QUEUE_H
#define SOCKBUF_RECEIVE_QUEUE_H

#include "buf/chain.h"
#include "link/tcp_flow.h"
#include "sockbuf/socket.h"

struct receive_queue {
    struct sheaf_socket *socket;
    struct chain owned;    /* the older bytes, in our own memory */
    struct chain borrowed; /* the newer ones, as the link delivered them */
    struct list reads;
    struct delayed_work work; /* copies `borrowed` out, or completes a part-filled read */
    uint32_t read_count;
    int16_t end_result; /* what a read gets at the end: 0 or a negated errno */
    bool ended;
    bool shut;   /* a read that finds nothing gets 0, although more may come */
    bool pushed; /* a push came with bytes that the application has not got yet */
};

void receive_queue_init(struct receive_queue *queue, struct sheaf_socket *socket);

static inline size_t receive_queue_length(const struct receive_queue *queue)
{
    return queue->owned.length + queue->borrowed.length;
}

/*
 * Takes the bytes of `data`, leaving those that it has no memory for. `reason` is what a copy into
 * a posted read counts as.
 */
void receive_queue_append(struct receive_queue *queue, struct chain *data, bool push,
                          enum copy_reason reason);

/*
 * Says where the next `limit` bytes belong in the armed reads, for direct placement, and returns
 * the number of spaces. Bytes that a device has put there are then appended without a copy.
 */
size_t receive_queue_spaces(const struct receive_queue *queue, size_t limit,
                            struct dma_segment spaces[ARMED_READS_MAX]);

/* Ends the stream. Reads past its last byte get `result`. Only the first call counts. */
void receive_queue_end(struct receive_queue *queue, int result);

void receive_queue_shut(struct receive_queue *queue);

/* Completes every read: with the bytes that it holds, or else with -EINTR. */
void receive_queue_interrupt(struct receive_queue *queue);

/* Drops the newest bytes, leaving `length`. */
void receive_queue_truncate(struct receive_queue *queue, size_t length);

/* Compacts the bytes into as little memory as possible, because they will wait for long. */
void receive_queue_collapse(struct receive_queue *queue);

/* Drops the bytes and cancels the reads. */
void receive_queue_discard(struct receive_queue *queue);

ptrdiff_t receive_queue_read(struct receive_queue *queue, void *to, size_t length);
int receive_queue_peek(const struct receive_queue *queue, struct sheaf_span *spans, size_t count);
size_t receive_queue_copy(const struct receive_queue *queue, size_t offset, void *to,
                          size_t length);
int receive_queue_consume(struct receive_queue *queue, size_t length);
int receive_queue_post(struct receive_queue *queue, void *buffer, size_t length,
                       sheaf_completion_handler *handler, void *context);
int receive_queue_cancel(struct receive_queue *queue, const void *buffer, const void *context);

const char *receive_queue_audit(const struct receive_queue *queue);

#endif
