sheaf(7)

# NAME

sheaf - overview of libsheaf, a zero-copy user-space TCP/IP stack

# SYNOPSIS

```
#include <sheaf/core.h>
#include <sheaf/host.h>

cc app.c $(pkg-config --cflags --libs sheaf)
```

# DESCRIPTION

Sheaf is a TCP/IP stack that runs in user space. It passes payload by reference,
so that data can go from the sender's buffer to the receiver's with a single
copy.

A _stack_ is one host on a network. It has _links_, which are its network
interfaces, and _sockets_ for TCP and UDP over IPv4 and IPv6. <sheaf/core.h>
declares all three, and none of its functions makes a system call.
<sheaf/host.h> includes it, and adds what needs Linux: an event _loop_ that
drives stacks, and links to TAP devices, virtual machines and other processes.

A program drives a stack in one of three ways:

- It runs Sheaf's loop, with *sheaf_loop_run*(3).
- It runs that loop inside its own event loop, with *sheaf_loop_prepare*(3).
- It uses no loop, and calls *sheaf_stack_poll*(3) and *sheaf_link_input*(3).

The library has no DNS resolver and no DHCP client, and it does not join
multicast groups.

# CONVENTIONS

- A function returns a count or 0 on success, and a negated errno on failure.
  _strerror(-result)_ gives the message. The global _errno_ has no meaning after
  a call.
- No function blocks, except that *sheaf_loop_run*(3) waits for events and
  *sheaf_link_open*(3) may take a moment.
- Functions that free or close something accept NULL. Others accept it only
  where their page says so.
- Only one thread at a time may use a stack, with its links and sockets, or a
  loop, with all of its stacks. The library has no locks, thread-local state or
  globals, so each thread may have a loop of its own. The one exception is
  *sheaf_wakeup_send*(3), which any thread or signal handler may call.
- Handlers and completions run only inside *sheaf_stack_poll*(3),
  *sheaf_link_input*(3) and *sheaf_stack_free*(3), and therefore inside the
  loop. They may call any function except *sheaf_stack_poll*(3),
  *sheaf_link_input*(3) and *sheaf_loop_run*(3). If they close or free a link, a
  stack or a loop, it lasts until the call in which they run has returned.
- Times are in nanoseconds on the stack's clock.
- A struct whose first field is _size_ may grow in later versions. Zero it, and
  then set _size_ to its sizeof. A struct that is passed in arrays has a
  _reserved_ field instead, which must be zeros. A completion may grow at its
  end. Enums, flags and events may gain values, so ignore any that you receive
  and do not know.

# OWNERSHIP

A loop owns its stacks, watches, timers and wake-ups. A stack owns its links and
its buffers, and frees any sockets that are still open. So one call of
*sheaf_loop_free*(3) or *sheaf_stack_free*(3) cleans up everything. Pending
requests complete during that call, so free their buffers and contexts only
after it.

The plain calls, such as *sheaf_send*(3), copy their data, so the caller may
reuse its memory as soon as they return. A buffer that is posted for zero-copy
I/O belongs to the stack until its request completes. Frames and spans are valid
only for as long as their pages say.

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

The guide to the library is docs/embedding.md in Sheaf's source. The folder
examples/ has complete programs to start from.

# SEE ALSO

*sheaf*(1), *sheaf-link*(7)
