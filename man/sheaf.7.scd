sheaf(7)

# NAME

sheaf - overview of the Sheaf library

# SYNOPSIS

```
#include <sheaf/core.h>
#include <sheaf/host.h>

cc app.c $(pkg-config --cflags --libs sheaf)
```

# DESCRIPTION

Sheaf is a TCP/IP stack for user space. A payload stays where it is, as a chain
of references, until one copy puts it in the receiver's buffer.

A _stack_ has _links_, which carry its frames, and _sockets_. That much is
<sheaf/core.h>, which makes no system call. <sheaf/host.h> includes it, and adds
for Linux a _loop_ that drives stacks, and links to devices and other processes.
A stack is driven in one of three ways:

- by Sheaf's loop, with *sheaf_loop_run*(3);
- by that loop inside another, with *sheaf_loop_prepare*(3);
- by the caller alone, with *sheaf_stack_poll*(3) and *sheaf_link_input*(3).

The library resolves no names, is no DHCP client and joins no multicast groups.

# CONVENTIONS

- A result is a count or 0 on success, and a negated errno on failure, for which
  _strerror(-result)_ gives text. The global _errno_ means nothing after a call.
- No call blocks, except that *sheaf_loop_run*(3) waits and *sheaf_link_open*(3)
  may take a moment.
- Calls that free or close something accept NULL. Others do only where they say
  so.
- A stack, with its links and sockets, is used by one thread at a time; so is a
  loop with all its stacks. There is no lock, thread-local state or global, so
  each thread may have a loop of its own. The one exception is
  *sheaf_wakeup_send*(3), which any thread or signal handler may call.
- Handlers and completions run only inside *sheaf_stack_poll*(3),
  *sheaf_link_input*(3) and *sheaf_stack_free*(3), and so inside the loop. They
  may call anything but the first two and *sheaf_loop_run*(3). A link, stack or
  loop that they close or free lasts until the call in which they run returns.
- Times are nanoseconds on the stack's clock.
- A struct that starts with _size_ may grow: zero it, then set _size_ to its
  sizeof. One that comes in arrays has _reserved_ room instead, which must be
  zeros. A completion may grow at its end. Enums, flags and events may gain
  values: ignore those that you are given and do not know.

# OWNERSHIP

A loop owns its stacks, watches, timers and wake-ups. A stack owns its links and
its buffers, and frees the sockets that are left. So *sheaf_loop_free*(3) or
*sheaf_stack_free*(3) is all the cleaning up that is needed. Pending requests
complete during that call: free their buffers and contexts after it.

Plain calls copy, so their memory is the caller's again on return. A posted
buffer is the stack's until its completion. Frames and spans are only lent.

# CALLS

Loops
	*sheaf_loop_new*(3), *sheaf_loop_run*(3), *sheaf_watch_new*(3),
	*sheaf_timer_new*(3), *sheaf_wakeup_new*(3)

Stacks
	*sheaf_stack_new*(3), *sheaf_stack_poll*(3), *sheaf_stack_stats*(3)

Links
	*sheaf_link_open*(3), *sheaf_link_new*(3), *sheaf_link_info*(3),
	*sheaf_link_add_address*(3)

Sockets
	*sheaf_socket_new*(3), *sheaf_bind*(3), *sheaf_connect*(3),
	*sheaf_intercept*(3), *sheaf_close*(3), *sheaf_set_option*(3),
	*sheaf_tcp_info*(3)

Data
	*sheaf_send*(3), *sheaf_post_read*(3), *sheaf_buffer_new*(3),
	*sheaf_send_datagrams*(3)

Others
	*sheaf_address_parse*(3), *sheaf_endpoint_parse*(3), *sheaf_version*(3)

# NOTES

In Sheaf's source, docs/embedding.md is the guide, and examples/ has programs to
copy.

# SEE ALSO

*sheaf*(1), *sheaf-link*(7)
