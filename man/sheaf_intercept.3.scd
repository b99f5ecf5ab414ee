sheaf_intercept(3)

# NAME

sheaf_intercept, sheaf_admit - accept traffic for any address, as a transparent
proxy does

# SYNOPSIS

```
#include <sheaf/core.h>

int sheaf_intercept(struct sheaf_socket *socket,
                    unsigned backlog);
int sheaf_admit(struct sheaf_socket *socket);
```

# DESCRIPTION

*sheaf_intercept*() makes a new socket receive the traffic that no other socket
takes, whatever its destination address and port. A stack can have one such
socket for each protocol.

The call puts the stack in transparent mode, which lasts even after that socket
is closed. In that mode, traffic that no socket takes is refused as if by the
host that it was sent to. The stack does not answer ping, ARP or neighbour
solicitations for other hosts, so clients on Ethernet must use it as their
router.

The stack needs a route back to the clients, but it needs no address of its own;
see *sheaf_link_add_route*(3).

## TCP

*sheaf_accept*(3) returns each connection while its SYN is still unanswered, so
that a proxy can first connect to the real server. The socket's local endpoint
is the original destination. *sheaf_admit*() answers the SYN, and the socket
then behaves as after *sheaf_connect*(3). Closing the socket instead refuses the
connection with a reset.

At most _backlog_ connections, from 1 to 65,535, can be unanswered at once,
whether or not they were accepted. One that is not admitted within 127 s fails
with *-ETIMEDOUT*.

## UDP

_backlog_ must be 0. *sheaf_recv_datagrams*(3) reports each datagram's original
destination in _local_. Each datagram that the socket sends must name its source
in _local_, and that may be any host's address. So a program can answer a
datagram by sending with the same _peer_ and _local_. The socket does not
receive broadcasts or multicasts, and cannot be bound or connected.

# RETURN VALUE

These calls return 0 on success, and a negated errno on failure.

# ERRORS

*-EADDRINUSE*
	The stack already has an intercepting socket for this protocol.

*-EINVAL*
	*sheaf_intercept*() was given a socket that is not new, or a _backlog_ out
	of range. *sheaf_admit*() was given a socket that has no unanswered SYN.

*-ECONNRESET*, *-ETIMEDOUT*
	The client has given up, or *sheaf_admit*() came too late.

*-EOPNOTSUPP*
	*sheaf_admit*() was given a UDP socket.

*-ENOMEM*
	The stack is out of memory.

# EXAMPLES

examples/tun2socks.c, in Sheaf's source, uses both calls.

# SEE ALSO

*sheaf_accept*(3), *sheaf_socket_endpoints*(3), *sheaf_link_new*(3), *sheaf*(7)
