sheaf_send_datagrams(3)

# NAME

sheaf_send_datagrams, sheaf_recv_datagrams - send and receive UDP datagrams in
batches

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_datagram {
    void *data;
    size_t length;
    struct sheaf_endpoint peer;
    struct sheaf_endpoint local;
    uint32_t reserved[2];
};

int sheaf_send_datagrams(struct sheaf_socket *socket,
                         const struct sheaf_datagram *datagrams,
                         size_t count);
int sheaf_recv_datagrams(struct sheaf_socket *socket,
                         struct sheaf_datagram *datagrams,
                         size_t count);
```

# DESCRIPTION

These calls send or receive up to _count_ datagrams in order, like *sendmmsg*(2)
and *recvmmsg*(2). They stop at the first datagram that fails. Each has these
fields:

_data_, _length_
	These describe the payload. For receiving, set _length_ to the size of the
	buffer. The call changes it to the datagram's full length; if that is
	larger, the datagram was truncated.

_peer_
	This is the source of a received datagram, or the destination of one to
	send. For sending, port 0 stands for the peer that *sheaf_connect*(3) has
	set.

_local_
	This is the destination of a received datagram, or the source of one to
	send. For sending, port 0 lets the socket choose. Otherwise it must be the
	socket's port at one of the stack's addresses; after *sheaf_intercept*(3) it
	may be any host's address and port.

_reserved_
	This must be zeros.

So a reply that reuses the received _peer_ and _local_ comes from the address
that the client sent to.

Sending binds the socket to an ephemeral port if it is not bound yet. A datagram
that exceeds the path MTU is fragmented. Datagrams that arrive while the receive
buffer (*SHEAF_RECEIVE_BUFFER*) is full are dropped.

# OWNERSHIP

The payload is copied, so the caller may reuse all of its memory when the call
returns.

# RETURN VALUE

Both calls return the number of datagrams that they sent or received. If the
first datagram fails, they return a negated errno.

# ERRORS

*-EAGAIN*
	No datagram has arrived. For sending, the link's queue or the stack's memory
	is full, and *SHEAF_WRITABLE* will follow.

*-EDESTADDRREQ*
	The datagram has no destination, and the socket is not connected.

*-EMSGSIZE*
	The payload is over 65,507 bytes, or 65,527 in IPv6.

*-ENETUNREACH*
	There is no route.

*-EADDRNOTAVAIL*
	There is no source address, or the socket may not send from _local_.

*-EADDRINUSE*
	No port is free to bind to.

*-EAFNOSUPPORT*
	The socket is bound to an address of the other family.

*-EINVAL*
	The peer's address is unspecified, or an intercepting socket was given no
	_local_.

*-E2BIG*
	_reserved_ is not zeros.

*-EOPNOTSUPP*
	The socket is a TCP socket.

These calls do not return ICMP errors. Only *sheaf_socket_error*(3) reports
them.

# EXAMPLES

examples/echo.c, in Sheaf's source, also echoes UDP.

# SEE ALSO

*sheaf_socket_new*(3), *sheaf_bind*(3), *sheaf_set_option*(3), *sheaf*(7)
