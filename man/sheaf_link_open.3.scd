sheaf_link_open(3)

# NAME

sheaf_link_open, sheaf_link_close - open a TAP, ring, vhost or other link, and
close any link

# SYNOPSIS

```
#include <sheaf/host.h>

struct sheaf_error {
    char text[512];
};

int sheaf_link_open(struct sheaf_stack *stack, const char *spec,
                    struct sheaf_link **link,
                    struct sheaf_error *error);
void sheaf_link_close(struct sheaf_link *link);
```

# DESCRIPTION

*sheaf_link_open*() opens the link that the text _spec_ describes, and
configures its addresses and gateways. *sheaf-link*(7) gives the syntax. The
stack must come from *sheaf_loop_new_stack*(3). If the call fails and _error_ is
not NULL, its _text_ is set to a one-line message that says what went wrong and
how to fix it.

A ring, vhost or stream link comes up later, when its peer has connected;
*sheaf_link_is_up*(3) shows how to wait for that. Opening a TAP or TUN device
may block for a tenth of a second.

A listening ring is one link that serves many clients, and is up while it has
any. A client that leaves loses only its own connections. To send to each
without a copy, use *sheaf_buffer_new_for*(3). Each client takes four
descriptors.

*sheaf_link_close*() closes a link of any kind, and removes its addresses and
routes. It accepts NULL. Sockets that used the link stay open, but connections
to the link's own peer fail with *ECONNRESET*. If one of the stack's handlers
closes a link, the link's own handler and _transmit_ are not called again, but
its device or socket is released only when the poll returns.

# OWNERSHIP

The link belongs to the stack, and is closed with it. The call keeps no pointer
to _spec_. Memory from *sheaf_buffer_new*(3) stays valid after its link is
closed.

# RETURN VALUE

*sheaf_link_open*() returns 0 on success, and a negated errno on failure.

# ERRORS

*-EINVAL*
	The spec is invalid, or it has the *pcap* option, which only *sheaf*(1)
	supports.

*-ENOTSUP*
	The stack has no loop, or the spec is for a Xen link, which only *sheaf*(1)
	supports.

*-EEXIST*
	The stack has one of the addresses already.

*-ENOSPC*
	The stack already has 1,024 links.

*-ENOMEM*
	The stack or the process is out of memory.

Any other error comes from the system, and is about the device or the socket.
Examples are *-ENODEV*, *-EPERM* and *-EBUSY*.

# SEE ALSO

*sheaf-link*(7), *sheaf_link_info*(3), *sheaf_link_new*(3), *sheaf*(7)
