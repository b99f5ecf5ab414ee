/*
 * What a stack owes its application: completions, events, and work put off in the hope that a
 * reader makes it needless. Protocols only write here; the stack runs it between frames, when no
 * protocol is in mid-step, so a handler may do anything.
 */
#ifndef SOCKBUF_AGENDA_H
#define SOCKBUF_AGENDA_H

#include <sheaf/core.h>

#include "buf/late_copy.h"
#include "buf/pool.h"
#include "link/rx_budget.h"
#include "sockbuf/wired.h"

#define REQUEST_LENGTH_MAX (1024 * MIB)
#define REQUESTS_MAX 65536 /* of one socket, in each direction */

#define PUSH_PATIENCE (200 * MICROSECOND)    /* before a push counts although a link has more */
#define UNPUSHED_PATIENCE (50 * MILLISECOND) /* before a part-filled read completes without one */

struct write_line;

/* A posted read or write. */
struct request {
    struct list_node node;
    uint8_t *buffer;
    size_t length;
    ptrdiff_t result; /* a read's bytes so far */
    bool armed;       /* a read that is one of the first two */
    sheaf_completion_handler *handler;
    void *context;
    struct store store;      /* a write's */
    struct write_line *line; /* likewise */
};

struct chore {
    struct list_node node;
    uint64_t since;
    void (*run)(struct chore *chore); /* called off its list; it may put itself back */
};

/* Chores that all wait equally long, oldest first. */
struct chore_list {
    struct list chores;
    struct runtime *runtime;
    uint64_t patience;
    struct timer timer;
};

struct agenda {
    struct pool *pool;
    struct slab requests;
    uint32_t short_completions; /* of requests that did not use their whole buffer */
    bool reads_are_scratch;
    struct list completions;
    struct list notices; /* sockets with events */
    struct chore_list loans;
    struct chore_list unpushed;
    struct list pushes; /* chores that wait for the links to have nothing more */
    struct wiring wiring;
    struct late_copies late; /* into posted reads; made before any handler runs, or a step ends */
};

void agenda_init(struct agenda *agenda, struct pool *pool);
void agenda_destroy(struct agenda *agenda);

/* -EINVAL, -EMSGSIZE or -ENOMEM. */
int request_new(struct agenda *agenda, const void *buffer, size_t length,
                sheaf_completion_handler *handler, void *context, struct request **request);

/* A NULL `context` stands for any. */
static inline bool request_is(const struct request *request, const void *buffer,
                              const void *context)
{
    return request->buffer == buffer && (!context || request->context == context);
}

/* Moves the request from whatever list it is on to those whose handler is due. */
void request_complete(struct agenda *agenda, struct request *request);

/* Does nothing to a chore that waits already. */
void chore_defer(struct chore_list *list, struct chore *chore);

/* Copies out the oldest loan. False if there is none, or no memory to do it. */
bool agenda_return_loan(struct agenda *agenda);

/* Completes pushed reads: all if the links are drained, else those that waited long enough. */
void agenda_push(struct agenda *agenda, bool drained);

static inline bool agenda_is_due(const struct agenda *agenda)
{
    return !list_is_empty(&agenda->completions) || !list_is_empty(&agenda->notices);
}

/* Calls a bounded number of handlers, completions before events, and returns how many. */
unsigned agenda_run(struct agenda *agenda);

static inline void agenda_finish_copies(struct agenda *agenda)
{
    if (agenda->late.count)
        late_copies_finish(agenda->pool, &agenda->late);
}

#endif
