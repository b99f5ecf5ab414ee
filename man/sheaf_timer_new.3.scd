sheaf_timer_new(3)

# NAME

sheaf_timer_new, sheaf_timer_set, sheaf_timer_free - call a function from a loop
at a chosen time

# SYNOPSIS

```
#include <sheaf/host.h>

typedef void sheaf_loop_handler(void *context);

int sheaf_timer_new(struct sheaf_loop *loop,
                    sheaf_loop_handler *handler, void *context,
                    struct sheaf_timer **timer);
void sheaf_timer_set(struct sheaf_timer *timer, uint64_t deadline);
void sheaf_timer_free(struct sheaf_timer *timer);
```

# DESCRIPTION

*sheaf_timer_new*() makes a timer that is not set. It uses no descriptor, and
setting it takes constant time, so each connection can have its own timeout.

*sheaf_timer_set*() has *sheaf_loop_run*(3) call _handler_ once, when
*sheaf_now*(3) has reached _deadline_. It replaces an earlier setting, and
*SHEAF_NEVER* cancels the timer. A deadline in the past, such as 0, defers the
call to the loop's next round. For a periodic timer, set it again in its
handler.

Timers fire in the order of their deadlines, as long as those are in the future
when they are set and more than a microsecond apart.

Timers also work inside another event loop: *sheaf_loop_fd*(3) is readable by
the deadline, even if the timer was set after *sheaf_loop_prepare*(3).

*sheaf_timer_free*() cancels and frees the timer. It accepts NULL.

The handler runs outside every stack. It may set or free any timer, including
its own, and may free a stack or the loop.

# OWNERSHIP

*sheaf_loop_free*(3) frees the timers that are left, without calling their
handlers.

# RETURN VALUE

*sheaf_timer_new*() returns 0 or a negated errno.

# ERRORS

*-EINVAL*
	_handler_ is NULL.

*-ENOMEM*
	The process is out of memory.

# EXAMPLES

examples/echo.c, in Sheaf's source, has a periodic timer.

# SEE ALSO

*sheaf_loop_run*(3), *sheaf_wakeup_new*(3), *sheaf_watch_new*(3), *sheaf*(7)
