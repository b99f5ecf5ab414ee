sheaf_stack_poll(3)

# NAME

sheaf_stack_poll, sheaf_stack_deadline, sheaf_stack_lingering - drive a stack
without Sheaf's event loop

# SYNOPSIS

```
#include <sheaf/core.h>

int sheaf_stack_poll(struct sheaf_stack *stack);
uint64_t sheaf_stack_deadline(const struct sheaf_stack *stack);
bool sheaf_stack_lingering(const struct sheaf_stack *stack);
```

# DESCRIPTION

*sheaf_stack_poll*() receives frames from the stack's links, runs the timers
that are due, calls handlers and completions, and sends. It never blocks. A
stack from *sheaf_loop_new_stack*(3) needs no such call, because its loop polls
it.

*sheaf_stack_deadline*() returns the time, on the stack's clock, at which the
next poll is due if no frame arrives. It may be in the past, or *SHEAF_NEVER*.
Any call on the stack or its sockets can make it earlier, so get it just before
each sleep.

*sheaf_stack_lingering*() returns true while frames are queued, completions have
yet to run, or closed sockets are still delivering data. Unlike the kernel, the
stack cannot send after the process has exited. So drain it before exit: keep
driving it until this call returns false. A peer that has vanished keeps it true
for up to 15 minutes, or for *SHEAF_USER_TIMEOUT*, so put a timeout on that
wait.

# RETURN VALUE

*sheaf_stack_poll*() returns a positive number if it found work, 0 if it found
none, and a negated errno on failure.

# ERRORS

*-EBUSY*
	*sheaf_stack_poll*() was called from one of the stack's handlers.

# SEE ALSO

*sheaf_stack_new*(3), *sheaf_link_input*(3), *sheaf_loop_run*(3), *sheaf*(7)
