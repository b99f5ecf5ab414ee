sheaf_bind(3)

# NAME

sheaf_bind, sheaf_listen, sheaf_accept - bind a socket to a port, and accept
connections

# SYNOPSIS

```
#include <sheaf/core.h>

int sheaf_bind(struct sheaf_socket *socket,
               const struct sheaf_endpoint *local);
int sheaf_listen(struct sheaf_socket *socket, unsigned backlog);
int sheaf_accept(struct sheaf_socket *listener,
                 struct sheaf_socket **socket);
```

# DESCRIPTION

*sheaf_bind*() sets the local address and port of a new socket. The address of
all zeros stands for every address of both families, and 0.0.0.0 for every IPv4
address. Port 0 picks a free ephemeral port, which *sheaf_socket_endpoints*(3)
then reports. A port can be bound again while connections of an earlier listener
exist, even in TIME-WAIT, so nothing like *SO_REUSEADDR* is needed.

*sheaf_listen*() makes a TCP socket listen for connections, and binds it to a
free port if it is not bound yet. At most _backlog_ connections, from 1 to
65,535, wait to be accepted; while that many wait, new SYNs are dropped. Calling
it again changes the backlog.

*sheaf_accept*() takes the oldest waiting connection. The listener's handler
gets *SHEAF_READABLE* when there is one. The new socket inherits the listener's
options, and has no handler yet.

# OWNERSHIP

An accepted socket belongs to the caller, who ends it with *sheaf_close*(3).
Closing the listener resets only the connections that were not accepted yet.

# RETURN VALUE

These calls return 0 on success, and a negated errno on failure.

# ERRORS

*-EAGAIN*
	No connection is waiting to be accepted.

*-EADDRINUSE*
	Another socket is bound to the port, or no ephemeral port is free.

*-EADDRNOTAVAIL*
	The address is not one of the stack's own.

*-EINVAL*
	*sheaf_bind*() was given a socket that is not new. *sheaf_listen*() was
	given a socket that has had a peer, or a _backlog_ out of range.
	*sheaf_accept*() was given a socket that is not listening.

*-EOPNOTSUPP*
	A UDP socket cannot listen or accept.

*-ENOMEM*
	The stack is out of memory.

# SEE ALSO

*sheaf_socket_new*(3), *sheaf_connect*(3), *sheaf_intercept*(3),
*sheaf_endpoint_parse*(3), *sheaf*(7)
