sheaf_loop_run(3)

# NAME

sheaf_loop_run, sheaf_loop_fd, sheaf_loop_prepare, sheaf_now - run a loop, alone
or inside another

# SYNOPSIS

```
#include <sheaf/host.h>

int sheaf_loop_run(struct sheaf_loop *loop, uint64_t deadline);
int sheaf_loop_fd(const struct sheaf_loop *loop);
uint64_t sheaf_loop_prepare(struct sheaf_loop *loop);
uint64_t sheaf_now(void);
```

# DESCRIPTION

*sheaf_loop_run*() waits until there is work, does it and returns; or it returns
once *sheaf_now*() has reached _deadline_. A deadline of 0 never waits, and
*SHEAF_NEVER* has no limit. Run it often: nothing is received, acknowledged or
resent in between. A ring's peer waits for as long as this process exists.

*sheaf_now*() is the clock of every stack on a loop: *CLOCK_MONOTONIC* in
nanoseconds.

To run inside another event loop, repeat these steps:

. Call *sheaf_loop_prepare*(), after all other calls on the stacks.
. Wait until *sheaf_loop_fd*() is readable, or *sheaf_now*() has reached the
  time that it returned. That may be in the past, or *SHEAF_NEVER*.
. Call *sheaf_loop_run*() with a deadline of 0.

The first step also asks the peers of ring links for a wake-up, so no sleep may
go without it.

## Busy polling

A busy loop polls its stacks continuously. It polls descriptors every 64
microseconds, or at once if one of the caller's was just ready.

When it runs out of work while a ring or vhost link is up, it busy-polls (spins)
for 6 microseconds, or for 50 after it has sent data, to keep latency low. Spins
that find nothing make it spin less often, down to once in 512 waits.
Then it sleeps, on a timer that the thread's timer slack does not delay. With a
deadline of 0 it never spins.

# OWNERSHIP

The descriptor is the loop's. Do not read or close it, and stop watching it
before *sheaf_loop_free*(3).

# RETURN VALUE

*sheaf_loop_run*() returns more than 0 if there was work, 0 at the deadline, or
a negated errno.

# ERRORS

*-EINTR*
	A signal ended the wait, or the process was stopped and continued. Call it
	again.

*-EBUSY*
	It was called from a handler.

# EXAMPLES

examples/echo.c and examples/libuv.c, in Sheaf's source.

# SEE ALSO

*sheaf_loop_new*(3), *sheaf_watch_new*(3), *sheaf_timer_new*(3),
*sheaf_wakeup_new*(3), *sheaf_stack_lingering*(3), *sheaf*(7)
