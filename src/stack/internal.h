/* This header defines the stack and its links, for the files of this folder. */
#ifndef STACK_INTERNAL_H
#define STACK_INTERNAL_H

#include "api/multipoint.h"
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
    bool changed;   /* the change is not reported yet */
    bool went_down; /* since the last report, even if it is up again */
    bool reported_up;
    bool is_closing; /* a handler has closed it; it is freed after the poll */
    bool watches_ports;
    unsigned idle_polls; /* in a row */
    uint64_t worked_at;  /* the latest poll that had work */
    char reason[LINK_REASON_SIZE];
};

struct sheaf_stack {
    uint64_t (*clock)(void *context);
    void *clock_context;
    bool holds_output; /* calls only queue their output */
    bool in_poll;      /* handlers may be running, so freeing is deferred */
    bool links_closing;
    bool free_pending;  /* sheaf_stack_free() was called */
    bool stopped_early; /* the latest poll did not reach every link */
    bool links_changed;
    bool self_check;
    bool buffers_may_move;
    size_t bytes_since_flush; /* of received frames */
    bool holds_wake_ups;      /* some active link does */
    struct list links;        /* without ports */
    struct list active_links;
    struct list idle_links;
    size_t link_count;
    struct net *net;
    struct packet_forwarder *forwarder; /* NULL unless it is a switch */
    struct tcp *tcp;
    struct completion_queue cq;
    struct pool pool;
    struct udp udp;
    struct tree buffers; /* by address */
    struct stack_owner *owner;
    const char *fault;
    struct runtime runtime;
};

static inline struct sheaf_stack *stack_of(const struct sheaf_socket *socket)
{
    return CONTAINER_OF(socket->cq, struct sheaf_stack, cq);
}

/* These enclose a poll. The second runs handlers, sends, and returns the amount of work done. */
void stack_begin_poll(struct sheaf_stack *stack);
unsigned stack_end_poll(struct sheaf_stack *stack);

/* After a poll, frees the links, or the stack itself, that its handlers have closed. */
void stack_free_deferred(struct sheaf_stack *stack);

/* Implements sheaf_link_close() inside a handler. The link's own handler is not called again. */
void stack_close_link_later(struct sheaf_link *link);

/* Begins a socket call that starts a timer or a measurement, and so needs the current time. */
static inline struct sheaf_stack *stack_begin_call(const struct sheaf_socket *socket)
{
    struct sheaf_stack *stack = stack_of(socket);
    if (!stack->holds_output)
        stack_update_time(stack);
    return stack;
}

/* Ends a socket call that may have left something to send. */
static inline int stack_end_call(struct sheaf_stack *stack, int result)
{
    stack_flush(stack);
    return result;
}

/* The upcall for every received frame. */
void stack_receive(void *upper, struct packet *packet);

void stack_report_link_changes(struct sheaf_stack *stack);
void stack_port_changed(struct sheaf_link *attached);

/* Hides the buffers that were taken from a multipoint link from all peers but this new port's. */
int stack_hide_buffers(struct sheaf_link *link, const struct sheaf_link *port);
void stack_free_buffers(struct sheaf_stack *stack);

#endif
