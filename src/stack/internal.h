/* The stack object, for the files that implement <sheaf/core.h>. */
#ifndef STACK_INTERNAL_H
#define STACK_INTERNAL_H

#include "api/links.h"
#include "api/polling.h"
#include "api/stack.h"
#include "base/avl_tree.h"
#include "base/versioned.h"
#include "tcp/tcp.h"
#include "udp/udp.h"

struct sheaf_link {
    struct list_node node;
    struct sheaf_stack *stack;
    struct link_queue *link;
    struct interface *interface;
    struct switch_port *port; /* NULL unless the stack is a switch */
    sheaf_link_handler *handler;
    void *context;
    bool changed;   /* and nobody was told yet */
    bool went_down; /* since then, even if it is up again */
    bool reported_up;
    bool is_closing;     /* a handler has closed it, and the step's end will */
    unsigned idle_polls; /* in a row */
    char reason[LINK_REASON_SIZE];
};

struct sheaf_stack {
    uint64_t (*clock)(void *context);
    void *clock_context;
    bool
        holds_output; /* inside a poll or an input, which will flush for the calls made meanwhile */
    bool in_poll;     /* handlers may be running, so nothing that the step uses is freed yet */
    bool links_closing;
    bool free_pending; /* sheaf_stack_free() was called */
    bool was_cut;      /* the latest poll left links out */
    bool links_changed;
    bool self_check;
    bool buffers_may_move;
    size_t bytes_since_flush; /* received since the last flush */
    struct list links;
    struct list awake_links;
    struct list resting_links;
    size_t link_count;
    struct net *net;
    struct packet_forwarder *forwarder; /* NULL unless it is a switch */
    struct tcp *tcp;
    struct completion_queue completion_queue;
    struct pool pool;
    struct udp udp;
    struct tree buffers; /* by address */
    struct stack_owner *owner;
    const char *fault;
    struct runtime runtime;
};

static inline struct sheaf_stack *stack_of(const struct sheaf_socket *socket)
{
    return CONTAINER_OF(socket->completion_queue, struct sheaf_stack, completion_queue);
}

/* A step lies between these two. Its end runs what is due and sends; it returns the work done. */
void stack_begin_poll(struct sheaf_stack *stack);
unsigned stack_end_poll(struct sheaf_stack *stack);

/* After a step: frees the links, or the stack itself, that its handlers have asked to. */
void stack_free_deferred(struct sheaf_stack *stack);

/* sheaf_link_close() from a handler. The caller hears no more of the link. */
void stack_close_link_later(struct sheaf_link *link);

/* For calls that start a timer or a measurement. */
static inline struct sheaf_stack *stack_begin_call(const struct sheaf_socket *socket)
{
    struct sheaf_stack *stack = stack_of(socket);
    if (!stack->holds_output)
        stack_update_time(stack);
    return stack;
}

/* The upcall for every received frame. */
void stack_receive(void *upper, struct packet *packet);

/* Polls the links that are awake, and some or all of the others. Returns the work done. */
unsigned stack_poll_links(struct sheaf_stack *stack);

void stack_report_link_changes(struct sheaf_stack *stack);
void stack_free_buffers(struct sheaf_stack *stack);

#endif
