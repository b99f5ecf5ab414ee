sheaf_stack_new(3)

# NAME

sheaf_stack_new, sheaf_stack_free, sheaf_stack_fault - make and free a stack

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

*sheaf_stack_new*() makes a stack that the caller drives with
*sheaf_stack_poll*(3). It makes no system call: time, entropy and memory come
from _options_, which are copied. On Linux, *sheaf_loop_new_stack*(3) supplies
all three.

_size_
	The size of the struct.

_clock_
	Gives nanoseconds that never go back.

_allocate_, _release_
	Give memory that is aligned as by *malloc*(3), or NULL, and take it back
	with its size. Nothing is allocated per packet.

_context_
	Is passed to those three.

_entropy_
	Secret and unpredictable bytes, from which come sequence numbers, ports and
	the keys of hash tables.

_memory_limit_
	Bytes, at least 1 MiB; 0 for 256 MiB. Near it buffers shrink, and at it
	calls fail.

_flags_
	*SHEAF_STACK_SELF_CHECK* audits chains and queues after every step and
	caches no memory. It is slow, and meant for tests. *SHEAF_STACK_NO_WIRING*
	leaves posted buffers unwired; see *sheaf_memory_changed*(3).
	*SHEAF_STACK_SCRATCH_READS* lets a posted read's buffer hold anything past the
	bytes that the read reports, which spares a TAP link a copy.

*sheaf_stack_free*() resets open connections and completes every posted request,
as a rule with *-ECANCELED*. To deliver what was sent first, see
*sheaf_stack_lingering*(3). A connection whose data and FIN are acknowledged gets
no reset, unless its peer wrote last. It accepts NULL. When one of the stack's handlers
calls it, the stack is freed as the poll returns. Handlers and completions go on
running until then, so their contexts must last as long.

*sheaf_stack_fault*() describes the first fault that the self-check found.

# OWNERSHIP

A stack owns its links, its sockets and the memory from *sheaf_buffer_new*(3),
and frees them with itself. Completion handlers run during *sheaf_stack_free*(),
and so may a link's _transmit_: free their contexts after it.

# RETURN VALUE

*sheaf_stack_new*() returns 0 or a negated errno. *sheaf_stack_fault*() returns
a string that lasts for ever, or NULL if there was no fault.

# ERRORS

*-EINVAL*
	A function is missing, the limit is too low, or _size_ is too small.

*-E2BIG*
	A flag or a field is set that this version does not know.

*-ENOMEM*
	_allocate_ failed.

# SEE ALSO

*sheaf_stack_poll*(3), *sheaf_link_new*(3), *sheaf_loop_new*(3), *sheaf*(7)
