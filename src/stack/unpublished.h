/* What the project's other parts need of a stack, and what is not ready to be published. */
#ifndef STACK_UNPUBLISHED_H
#define STACK_UNPUBLISHED_H

#include <sheaf/core.h>

#include "link/link.h"
#include "sockbuf/wired.h"

/* The loop that drives a stack. Embed it. */
struct stack_owner {
    /* Called last in sheaf_stack_free(), when the links are gone. */
    void (*freed)(struct stack_owner *owner);
};

void stack_set_owner(struct sheaf_stack *stack, struct stack_owner *owner);
struct stack_owner *stack_owner(const struct sheaf_stack *stack);

/* Has the stack wire posted buffers. Call it before any is posted. `wirer` outlives the stack. */
void stack_set_wirer(struct sheaf_stack *stack, struct wirer *wirer);

/*
 * Promises, before the first sheaf_buffer_new(), that nothing writes to a buffer while the stack is
 * being polled. A link can then give memory back while buffers exist.
 */
void stack_let_buffers_move(struct sheaf_stack *stack);

struct pool *stack_pool(struct sheaf_stack *stack);

/* Reads the clock. Call it before running a driver outside a poll. */
void stack_update_time(struct sheaf_stack *stack);

/* Takes a driver's link. On failure it is destroyed. */
int stack_attach(struct sheaf_stack *stack, struct link *link, struct sheaf_link **attached);
struct link *stack_link(const struct sheaf_link *link);

/* The link after this one, or the first for NULL. NULL after the last. */
struct sheaf_link *stack_next_link(const struct sheaf_stack *stack, const struct sheaf_link *link);

/* TCP connections, without listeners and TIME-WAIT. */
size_t stack_connection_count(const struct sheaf_stack *stack);

/*
 * Lists some of them, possibly none, in bounded time. `cursor` starts at 0, and is 0 again after
 * the last. The stack may run between calls: a connection that lasts is listed exactly once.
 */
size_t stack_list_connections(const struct sheaf_stack *stack, uint32_t *cursor,
                              const struct sheaf_socket **sockets, size_t room);

/* Ends the connections through a link, as if its peer were gone. Nothing is sent for them. */
void stack_forget_peer(struct sheaf_link *link);

/*
 * Whether a connected socket's peer is known to exist and to take no frames, as a stopped process
 * does. That is found out 0.2 s after a frame was sent to it.
 */
bool stack_peer_is_paused(struct sheaf_socket *socket);

/* Has every link ask for a wake-up. False if one has work already. */
bool stack_prepare_sleep(struct sheaf_stack *stack);

/* Whether a link that is up is worth spinning on. */
bool stack_worth_spinning(const struct sheaf_stack *stack);

/*
 * Between these two, outside a poll, socket calls send nothing, so that what they leave to send
 * shares frames.
 */
void stack_hold_output(struct sheaf_stack *stack);
void stack_release_output(struct sheaf_stack *stack);

/* ---- For a TCP proxy, beside sheaf_intercept() ---- */

/* Connects a new socket from any host's address. Port 0 picks one. -EADDRINUSE on a clash. */
int stack_connect_as(struct sheaf_socket *socket, const struct sheaf_endpoint *local,
                     const struct sheaf_endpoint *remote);

/*
 * Like sheaf_abort(), but an unanswered SYN is told `error`: -ECONNREFUSED by a reset, -ETIMEDOUT
 * by silence, and any other by ICMP.
 */
void stack_turn_down(struct sheaf_socket *socket, int error);

/*
 * The peer is on this machine. Nothing is paced, since no queue lies between, and an ACK waits for
 * a reply more often but for only half a millisecond.
 */
void stack_mark_nearby(struct sheaf_socket *socket);

/*
 * How much, up to `most`, the peer's window takes beyond what is queued. `most` is at least 64 KiB.
 * After 0, SHEAF_WRITABLE tells of room, and a closed window is probed although nothing is queued.
 */
size_t stack_peer_window_room(struct sheaf_socket *socket, size_t most);

/*
 * Copies a size-versioned struct from the caller into `ours`, zeroing what an older caller lacks.
 * -EINVAL if it is shorter than `least`, -E2BIG if it sets what this version does not know.
 */
int versioned_read(void *ours, size_t size, size_t least, const void *theirs);

#endif
