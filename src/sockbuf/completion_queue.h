/*
 * The completion queue holds what a stack has yet to tell its application: completed requests and
 * socket events. It also holds work that is delayed in case a reader makes it unnecessary.
 *
 * Protocols only add to it. The stack runs it between frames, when no protocol is in the middle of
 * a step, so a handler may call anything.
 */
#ifndef SOCKBUF_COMPLETION_QUEUE_H
#define SOCKBUF_COMPLETION_QUEUE_H

#include <sheaf/core.h>

#include "buf/copy_out.h"
#include "buf/pool.h"
#include "link/rx_budget.h"
#include "sockbuf/wired_buffers.h"

#define REQUEST_LENGTH_MAX (1024 * MIB)
#define REQUESTS_MAX 65536 /* of one socket, in each direction */

/* A part-filled read waits this long for more frames after a push, and this long for a push. */
#define PUSH_TIMEOUT (200 * MICROSECOND)
#define PARTIAL_READ_TIMEOUT (50 * MILLISECOND)

struct write_list;

/* A posted read or write. */
struct request {
    struct list_node node;
    uint8_t *buffer;
    size_t length;
    ptrdiff_t result; /* a read's bytes so far */
    bool armed;       /* a read that is one of the first two */
    sheaf_completion_handler *handler;
    void *context;
    struct store store;         /* for a write: its buffer, as chains refer to it */
    struct write_list *pending; /* for a write: the list that it is on */
};

struct delayed_work {
    struct list_node node;
    uint64_t since;
    void (*run)(struct delayed_work *work); /* it may schedule itself again */
};

/* Work items that all wait equally long, oldest first. */
struct delayed_work_list {
    struct list items;
    struct runtime *runtime;
    uint64_t timeout;
    struct timer timer;
};

struct completion_queue {
    struct pool *pool;
    struct slab requests;
    uint32_t short_completions; /* of requests that did not use their whole buffer */
    bool reads_are_scratch;
    struct list completions;
    struct list ready_sockets; /* sockets with events */
    struct delayed_work_list copy_outs;
    struct delayed_work_list partial_reads;
    struct list pushed_reads; /* work that waits until the links have no more frames */
    struct wiring wiring;
    struct deferred_copies deferred; /* into posted reads; made before any handler runs */
};

void completion_queue_init(struct completion_queue *cq, struct pool *pool);
void completion_queue_destroy(struct completion_queue *cq);

/* -EINVAL, -EMSGSIZE or -ENOMEM. */
int request_new(struct completion_queue *cq, const void *buffer, size_t length,
                sheaf_completion_handler *handler, void *context, struct request **request);

/* Returns the first such request on the list, or NULL. A NULL `context` stands for any. */
struct request *request_find(const struct list *requests, const void *buffer, const void *context);

/* Moves the request from whatever list it is on to those whose handler is due. */
void request_complete(struct completion_queue *cq, struct request *request);

/* Does nothing to work that is scheduled already. */
void delayed_work_schedule(struct delayed_work_list *list, struct delayed_work *work);

/* Saves a stack that is about to sleep the wake-up for delayed work that is gone. */
void completion_queue_stop_idle_timers(struct completion_queue *cq);

/* Copies out the oldest borrowed data. Returns false if there is none, or no memory for it. */
bool completion_queue_copy_out(struct completion_queue *cq);

/* Completes pushed reads: all if the links are drained, else those that waited long enough. */
void completion_queue_push_reads(struct completion_queue *cq, bool drained);

static inline bool completion_queue_has_work(const struct completion_queue *cq)
{
    return !list_is_empty(&cq->completions) || !list_is_empty(&cq->ready_sockets);
}

/* Calls a bounded number of handlers, completions before events, and returns how many. */
unsigned completion_queue_run(struct completion_queue *cq);

static inline void completion_queue_finish_copies(struct completion_queue *cq)
{
    if (cq->deferred.count)
        deferred_copies_finish(cq->pool, &cq->deferred);
}

#endif
