/* With these calls an event loop owns a stack, and decides when it may sleep. */
#ifndef API_POLLING_H
#define API_POLLING_H

#include <sheaf/core.h>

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

/* Whether a link that is up is worth busy polling. */
bool stack_wants_busy_poll(const struct sheaf_stack *stack);

#endif
