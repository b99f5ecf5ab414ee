sheaf_stack_new(3)

# NAME

sheaf_stack_new, sheaf_stack_free, sheaf_stack_fault - create and free a TCP/IP
stack

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_stack_options {
    size_t size;
    uint64_t (*clock)(void *context);
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *memory, size_t size);
    void *context;
    uint8_t entropy[32];
    size_t memory_limit;
    uint64_t flags;
};

int sheaf_stack_new(const struct sheaf_stack_options *options,
                    struct sheaf_stack **stack);
void sheaf_stack_free(struct sheaf_stack *stack);
const char *sheaf_stack_fault(const struct sheaf_stack *stack);
```

# DESCRIPTION

*sheaf_stack_new*() creates a stack that the caller drives with
*sheaf_stack_poll*(3). The stack makes no system calls: it gets the time,
entropy and memory through _options_, which are copied. On Linux,
*sheaf_loop_new_stack*(3) is simpler, because it supplies all three.

_size_
	Set this to the size of the struct.

_clock_
	This function returns a monotonic time in nanoseconds.

_allocate_, _release_
	_allocate_ returns memory that is aligned as by *malloc*(3), or NULL.
	_release_ frees it, and is told its size. The stack does not allocate for
	each packet.

_context_
	This is passed to the three functions above.

_entropy_
	These bytes must be secret and unpredictable. The stack derives initial
	sequence numbers, ephemeral ports and the keys of hash tables from them.

_memory_limit_
	This limits the stack's memory, in bytes. It is at least 1 MiB, and 0 means
	256 MiB. Socket buffers shrink as the stack nears the limit, and calls fail
	when it is reached.

_flags_
	*SHEAF_STACK_SELF_CHECK* checks the stack's buffers and queues after every
	step, and turns memory caching off. It is slow, and meant for tests.
	*SHEAF_STACK_NO_WIRING* stops the stack from faulting in posted buffers; see
	*sheaf_memory_changed*(3). *SHEAF_STACK_SCRATCH_READS* lets the stack
	overwrite a posted read's buffer past the bytes that the read reports, which
	saves a copy on TAP links.

*sheaf_stack_free*() frees a stack, and accepts NULL. It resets open connections
and completes every posted request, usually with *-ECANCELED*. To deliver sent
data first, see *sheaf_stack_lingering*(3). A connection whose data and FIN are
acknowledged is not reset, unless its peer was the last to write.

If one of the stack's handlers calls *sheaf_stack_free*(), the stack is freed
when the poll returns. Handlers and completions keep running until then, so
their contexts must stay valid that long.

*sheaf_stack_fault*() describes the first inconsistency that the self-check has
found.

# OWNERSHIP

A stack owns its links, its sockets and the memory from *sheaf_buffer_new*(3),
and frees them all. Completion handlers run during *sheaf_stack_free*(), and a
link's _transmit_ may run too, so free their contexts only afterwards.

# RETURN VALUE

*sheaf_stack_new*() returns 0 on success, and a negated errno on failure.
*sheaf_stack_fault*() returns a static string, or NULL if there was no fault.

# ERRORS

*-EINVAL*
	One of the functions is NULL, _memory_limit_ is too low, or _size_ is too
	small.

*-E2BIG*
	A flag or a field is set that this version does not know.

*-ENOMEM*
	_allocate_ failed.

# SEE ALSO

*sheaf_stack_poll*(3), *sheaf_link_new*(3), *sheaf_loop_new*(3), *sheaf*(7)
