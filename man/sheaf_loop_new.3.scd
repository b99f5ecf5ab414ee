sheaf_loop_new(3)

# NAME

sheaf_loop_new, sheaf_loop_free, sheaf_loop_new_stack - make an event loop, and
stacks on it

# SYNOPSIS

```
#include <sheaf/host.h>

int sheaf_loop_new(struct sheaf_loop **loop);
void sheaf_loop_free(struct sheaf_loop *loop);
int sheaf_loop_new_stack(
    struct sheaf_loop *loop,
    const struct sheaf_stack_options *options,
    struct sheaf_stack **stack);
```

# DESCRIPTION

*sheaf_loop_new*() makes a loop, which drives any number of stacks, watches
descriptors and runs timers. It starts no thread and handles no signal. A loop,
with all that is on it, is used by one thread at a time; other threads can wake
it with *sheaf_wakeup_send*(3).

*sheaf_loop_new_stack*() makes a stack that the loop drives, and that
*sheaf_link_open*(3) can open links on. _options_ may be NULL, and is otherwise
as for *sheaf_stack_new*(3). But the clock and the entropy are always the
loop's, and so is the allocator unless one is given.

*sheaf_loop_free*() frees the loop. It accepts NULL. When a handler calls it,
the loop is freed as *sheaf_loop_run*(3) returns, and handlers may run until then.

After *fork*(2) a loop stays the parent's: the child must neither use nor free
it. Its descriptors close on exec.

# OWNERSHIP

A loop owns its stacks, watches, timers and wake-ups. It frees the stacks first,
as *sheaf_stack_free*(3) does, so their last completions may still use the rest.
Each may also be freed earlier. Watched descriptors stay open.

# RETURN VALUE

0 or a negated errno.

# ERRORS

*-ENOMEM*
	The process is out of memory.

*-EMFILE*, *-ENFILE*
	There are no descriptors for the loop.

*-EINVAL*
	Only one of _allocate_ and _release_ is given, the limit is too low, or
	_size_ is too small.

*-E2BIG*
	A flag or a field is set that this version does not know.

Any other is the system's, from *getrandom*(2), *epoll_create*(2) or
*timerfd_create*(2).

# SEE ALSO

*sheaf_loop_run*(3), *sheaf_link_open*(3), *sheaf_watch_new*(3),
*sheaf_timer_new*(3), *sheaf_wakeup_new*(3), *sheaf*(7)
