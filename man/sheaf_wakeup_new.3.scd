sheaf_wakeup_new(3)

# NAME

sheaf_wakeup_new, sheaf_wakeup_send, sheaf_wakeup_free - wake a loop from
another thread or a signal handler

# SYNOPSIS

```
#include <sheaf/host.h>

typedef void sheaf_loop_handler(void *context);

int sheaf_wakeup_new(struct sheaf_loop *loop,
                     sheaf_loop_handler *handler, void *context,
                     struct sheaf_wakeup **wakeup);
void sheaf_wakeup_send(struct sheaf_wakeup *wakeup);
void sheaf_wakeup_free(struct sheaf_wakeup *wakeup);
```

# DESCRIPTION

*sheaf_wakeup_new*() makes a wake-up, which uses one descriptor.

*sheaf_wakeup_send*() has the loop's thread call _handler_, and makes
*sheaf_loop_run*(3) return. If _handler_ is NULL, the run only returns. Inside
another event loop, *sheaf_loop_fd*(3) becomes readable.

It is the only call on a loop that is thread-safe and async-signal-safe. It
never blocks, and does not change _errno_.

No send is lost, even if it comes just before the loop sleeps, but several may
be merged into one call of the handler. The handler sees all that the sender
wrote to memory before the send. To pass work to the loop, put it in a queue of
your own, and empty that queue in the handler.

*sheaf_wakeup_free*() frees the wake-up. It accepts NULL.

The handler runs outside every stack. It may free its wake-up, a stack or the
loop.

# OWNERSHIP

*sheaf_loop_free*(3) frees the wake-ups that are left. No send may be under way
when a wake-up is freed, or come later. So first join the threads that use it,
and block the signals whose handlers do.

# RETURN VALUE

*sheaf_wakeup_new*() returns 0 or a negated errno.

# ERRORS

*-EMFILE*, *-ENFILE*
	There is no descriptor for it.

*-ENOMEM*, *-ENOSPC*
	There is no memory, or the user has too many watches; see *epoll_ctl*(2).

# EXAMPLES

examples/echo.c, in Sheaf's source, stops on SIGINT and SIGTERM this way.

# SEE ALSO

*sheaf_loop_run*(3), *sheaf_timer_new*(3), *signal-safety*(7), *sheaf*(7)
