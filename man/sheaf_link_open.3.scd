sheaf_link_open(3)

# NAME

sheaf_link_open, sheaf_link_close - open a link from a spec, and close any link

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

*sheaf_link_open*() opens the link that _spec_ describes, with its addresses and
gateways, on a stack from *sheaf_loop_new_stack*(3). *sheaf-link*(7) has the
syntax. If it fails and _error_ is not NULL, its _text_ is one printable line
that names the cause and the cure.

A ring, vhost or stream link comes up later, once its peer is there;
*sheaf_link_is_up*(3) shows how to wait. Opening a TAP or TUN device may take a
tenth of a second.

*sheaf_link_close*() closes a link of any kind, and removes its addresses and
routes. Sockets that used it stay open, but connections that ended in its peer
fail with *ECONNRESET*. It accepts NULL. When one of the stack's handlers calls
it, the link's own handler and _transmit_ are not called again, but its device or
socket is released only as the poll returns.

# OWNERSHIP

The link is the stack's, and is closed with it. _spec_ is not kept. Memory from
*sheaf_buffer_new*(3) outlives its link.

# RETURN VALUE

*sheaf_link_open*() returns 0 or a negated errno.

# ERRORS

*-EINVAL*
	The spec is wrong, or has *pcap*, which only *sheaf*(1) takes.

*-ENOTSUP*
	The stack has no loop, or the link is Xen's, which only *sheaf*(1) has.

*-EEXIST*
	The stack has one of the addresses already.

*-ENOSPC*
	The stack has 1,024 links.

*-ENOMEM*
	The stack or the process is out of memory.

Any other is the system's, about the device or the socket, such as *-ENODEV*,
*-EPERM* or *-EBUSY*.

# SEE ALSO

*sheaf-link*(7), *sheaf_link_info*(3), *sheaf_link_new*(3), *sheaf*(7)
