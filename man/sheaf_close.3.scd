sheaf_close(3)

# NAME

sheaf_close, sheaf_abort, sheaf_shutdown - close a socket, reset it, or shut
down its sending side

# SYNOPSIS

```
#include <sheaf/core.h>

void sheaf_close(struct sheaf_socket *socket);
void sheaf_abort(struct sheaf_socket *socket);
int sheaf_shutdown(struct sheaf_socket *socket);
```

# DESCRIPTION

*sheaf_shutdown*() half-closes a TCP connection: it sends a FIN after all the
data that was sent or posted. The socket can still receive. A second call does
nothing.

*sheaf_close*() closes the socket. Data that was sent or posted is still
delivered, for as long as the program drives the stack; see
*sheaf_stack_lingering*(3). As on other stacks, the connection is reset instead
if there is unread data, or if more arrives. To be sure that the peer has
received everything, call *sheaf_shutdown*() and wait for *SHEAF_FINISHED*
before closing.

*sheaf_abort*() also closes the socket, but drops the queued data and resets the
connection.

*sheaf_close*() and *sheaf_abort*() accept TCP sockets, UDP sockets and NULL.

# OWNERSHIP

A closed socket must not be used again, and its handler is not called again. Its
posted requests still complete later, so their buffers and contexts must stay
valid until then. A read completes with the bytes that it holds, or with
*-ECANCELED*. A write completes as usual, or with *-ECONNABORTED* if it was
dropped.

# RETURN VALUE

*sheaf_shutdown*() returns 0 on success, and a negated errno on failure.

# ERRORS

*-ENOTCONN*
	The socket was never connected.

*-EOPNOTSUPP*
	The socket is a UDP socket.

If the connection has failed, the call returns its error; see
*sheaf_socket_error*(3).

# SEE ALSO

*sheaf_socket_new*(3), *sheaf_post_write*(3), *sheaf*(7)
