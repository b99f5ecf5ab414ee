/*
 * These calls give access to a stack's memory and connections, batch its output, and drive it.
 *
 * The headers of this folder are the core's interface to the rest of the project, beside
 * <sheaf/core.h>, whose conventions they follow. They are not installed, and may change freely.
 */
#ifndef API_STACK_H
#define API_STACK_H

#include <sheaf/core.h>

#include "buf/pool.h"

/* The pool that the stack's packets come from. */
struct pool *stack_pool(struct sheaf_stack *stack);

/* The account that all of the stack's memory is charged to. */
struct memory *stack_memory(struct sheaf_stack *stack);

/*
 * Promises, before the first sheaf_buffer_new(), that nothing writes to a buffer while the stack is
 * being polled. A link can then give memory back while buffers exist.
 */
void stack_let_buffers_move(struct sheaf_stack *stack);

/* Reads the clock. Call it before running a driver outside a poll. */
void stack_update_time(struct sheaf_stack *stack);

/* Sends whatever is queued. Inside a poll it does nothing, because the poll's end will. */
void stack_flush(struct sheaf_stack *stack);

/* Between these two, outside a poll, socket calls only queue output, so that it shares frames. */
void stack_hold_output(struct sheaf_stack *stack);
void stack_release_output(struct sheaf_stack *stack);

/*
 * Asks rings and TAP devices to keep their remaining frames for the next poll. A handler calls it
 * when its reader can post the next buffer only after this poll.
 */
void stack_stop_receiving(struct sheaf_stack *stack);

/* Counts the TCP connections, without listeners and TIME-WAIT. */
size_t stack_connection_count(const struct sheaf_stack *stack);

/*
 * Lists some of them, possibly none, in bounded time. `cursor` starts at 0, and is 0 again after
 * the last. The stack may run between calls: a connection that lasts is listed exactly once.
 */
size_t stack_list_connections(const struct sheaf_stack *stack, uint32_t *cursor,
                              const struct sheaf_socket **sockets, size_t room);

/* ---- For the event loop, which owns a stack and decides when it may sleep ---- */

/* The loop that drives a stack. Embed it. */
struct stack_owner {
    /* Called last in sheaf_stack_free(), when the links are gone. */
    void (*freed)(struct stack_owner *owner);
};

void stack_set_owner(struct sheaf_stack *stack, struct stack_owner *owner);
struct stack_owner *stack_owner(const struct sheaf_stack *stack);

/* Faults in the pages of a posted buffer. That takes a system call, which the core cannot make. */
typedef void wire_hook(void *address, size_t length, bool to_fill);

/* Has the stack wire posted buffers. Call it before any is posted. */
void stack_set_wire_hook(struct sheaf_stack *stack, wire_hook *hook);

/* Has every link ask its peer for a wake-up. Returns false if one has work already. */
bool stack_prepare_sleep(struct sheaf_stack *stack);

/* Whether every link that is worth busy polling is known to have no work. It changes nothing. */
bool stack_is_quiet(const struct sheaf_stack *stack);

/* The payload that the application has sent so far. */
uint64_t stack_bytes_sent(const struct sheaf_stack *stack);

/* Whether a link that is up is worth busy polling. */
bool stack_wants_busy_poll(const struct sheaf_stack *stack);

#endif
