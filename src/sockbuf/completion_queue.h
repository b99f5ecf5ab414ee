/*
 * What a stack owes its application: completions, events, and work put off in the hope that a
 * reader makes it needless. Protocols only write here; the stack runs it between frames, when no
 * protocol is in mid-step, so a handler may do anything.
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

#define PUSH_TIMEOUT (200 * MICROSECOND) /* before a push counts although a link has more */
#define PARTIAL_READ_TIMEOUT \
    (50 * MILLISECOND) /* before a part-filled read completes without one */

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
    struct store store;         /* a write's */
    struct write_list *pending; /* likewise */
};

struct delayed_work {
    struct list_node node;
    uint64_t since;
    void (*run)(
        struct delayed_work *delayed_work); /* called off its list; it may put itself back */
};

/* Chores that all wait equally long, oldest first. */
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
    struct delayed_work_list loans;
    struct delayed_work_list partial_reads;
    struct list pushed_reads; /* chores that wait for the links to have nothing more */
    struct wiring wiring;
    struct deferred_copies
        late; /* into posted reads; made before any handler runs, or a step ends */
};

void completion_queue_init(struct completion_queue *completion_queue, struct pool *pool);
void completion_queue_destroy(struct completion_queue *completion_queue);

/* -EINVAL, -EMSGSIZE or -ENOMEM. */
int request_new(struct completion_queue *completion_queue, const void *buffer, size_t length,
                sheaf_completion_handler *handler, void *context, struct request **request);

/* A NULL `context` stands for any. */
static inline bool request_is(const struct request *request, const void *buffer,
                              const void *context)
{
    return request->buffer == buffer && (!context || request->context == context);
}

/* Moves the request from whatever list it is on to those whose handler is due. */
void request_complete(struct completion_queue *completion_queue, struct request *request);

/* Does nothing to a chore that waits already. */
void delayed_work_schedule(struct delayed_work_list *list, struct delayed_work *delayed_work);

/* Copies out the oldest loan. False if there is none, or no memory to do it. */
bool completion_queue_copy_out(struct completion_queue *completion_queue);

/* Completes pushed reads: all if the links are drained, else those that waited long enough. */
void completion_queue_push_reads(struct completion_queue *completion_queue, bool drained);

static inline bool completion_queue_has_work(const struct completion_queue *completion_queue)
{
    return !list_is_empty(&completion_queue->completions) ||
           !list_is_empty(&completion_queue->ready_sockets);
}

/* Calls a bounded number of handlers, completions before events, and returns how many. */
unsigned completion_queue_run(struct completion_queue *completion_queue);

static inline void completion_queue_finish_copies(struct completion_queue *completion_queue)
{
    if (completion_queue->late.count)
        deferred_copies_finish(completion_queue->pool, &completion_queue->late);
}

#endif
