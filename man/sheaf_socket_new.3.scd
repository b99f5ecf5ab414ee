sheaf_socket_new(3)

# NAME

sheaf_socket_new, sheaf_socket_watch, sheaf_socket_error, sheaf_socket_endpoints
\- create a socket, and get its events and errors

# SYNOPSIS

```
#include <sheaf/core.h>

typedef void sheaf_socket_handler(struct sheaf_socket *socket,
                                  unsigned events, void *context);

int sheaf_socket_new(struct sheaf_stack *stack,
                     enum sheaf_protocol protocol,
                     struct sheaf_socket **socket);
void sheaf_socket_watch(struct sheaf_socket *socket,
                        sheaf_socket_handler *handler,
                        void *context);
int sheaf_socket_error(struct sheaf_socket *socket);
void sheaf_socket_endpoints(const struct sheaf_socket *socket,
                            struct sheaf_endpoint *local,
                            struct sheaf_endpoint *remote);
```

# DESCRIPTION

*sheaf_socket_new*() creates a socket for *SHEAF_TCP* or *SHEAF_UDP*. Every
socket is non-blocking, and serves both IPv4 and IPv6.

*sheaf_socket_watch*() sets the socket's event handler. A NULL _handler_ removes
it. At the next poll, the handler gets the events whose conditions are already
true. After that, events are edge-triggered and report only changes, so repeat
the call that an event announces until it returns *-EAGAIN*.

*SHEAF_READABLE*
	There is data to receive, the stream has ended, or there is a connection to
	accept.

*SHEAF_WRITABLE*
	The socket has connected, or there is room to send again.

*SHEAF_FAILED*
	An error has occurred, which *sheaf_socket_error*() returns. Data that
	arrived earlier can still be read.

*SHEAF_FINISHED*
	Both sides have ended their stream, and the peer has acknowledged ours.

*sheaf_socket_error*() returns the error that ended a TCP connection, and keeps
returning it. For a connected UDP socket it returns the latest ICMP error, and
clears it.

*sheaf_socket_endpoints*() gets the socket's local and remote address and port,
like *getsockname*(2) and *getpeername*(2). Either pointer may be NULL. Fields
that are not known yet are zeros.

# OWNERSHIP

A socket belongs to the caller until *sheaf_close*(3), even after it has failed
or finished. *sheaf_stack_free*(3) frees the sockets that are still open,
without calling their handlers. A handler may close any socket, including its
own.

# RETURN VALUE

*sheaf_socket_new*() returns 0 on success, and a negated errno on failure.
*sheaf_socket_error*() returns a negated errno, or 0 if there is no error.

# ERRORS

*sheaf_socket_new*() can fail with these errors:

*-EPROTONOSUPPORT*
	_protocol_ is neither TCP nor UDP.

*-ENOMEM*
	The stack is out of memory.

*-ECANCELED*
	The stack is being freed.

*sheaf_socket_error*() reports these errors:

*-ECONNREFUSED*
	Nothing listens at the peer's port.

*-ECONNRESET*
	The peer reset the connection.

*-ETIMEDOUT*
	The peer stopped answering, or never did.

*-EHOSTUNREACH*, *-ENETUNREACH*, *-EADDRNOTAVAIL*
	The peer did not answer, and the cause is known: an ICMP error, a neighbour
	that does not answer ARP or NDP, or a route or address that was removed.
	Rarer ICMP errors have an errno of their own.

# SEE ALSO

*sheaf_bind*(3), *sheaf_connect*(3), *sheaf_send*(3), *sheaf_post_read*(3),
*sheaf_send_datagrams*(3), *sheaf_set_option*(3), *sheaf_close*(3), *sheaf*(7)
