sheaf_send(3)

# NAME

sheaf_send, sheaf_recv, sheaf_peek, sheaf_consume - send and receive on a TCP
socket

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_span {
    const void *data;
    size_t length;
};

ptrdiff_t sheaf_send(struct sheaf_socket *socket,
                     const void *data, size_t length);
ptrdiff_t sheaf_recv(struct sheaf_socket *socket, void *data,
                     size_t length);
int sheaf_peek(struct sheaf_socket *socket,
               struct sheaf_span *spans, size_t count);
int sheaf_consume(struct sheaf_socket *socket, size_t length);
```

# DESCRIPTION

*sheaf_send*() copies as much of _data_ as fits into the socket's send buffer.
If that is less than _length_, the socket's handler gets *SHEAF_WRITABLE* when
there is room again.

*sheaf_recv*() copies up to _length_ received bytes into _data_. If the
connection has failed, it first returns the data that arrived before the error.

*sheaf_peek*() receives without that copy. It points up to _count_ spans at the
oldest bytes in the stack's own buffers, and leaves those bytes queued.
*sheaf_consume*() then removes _length_ bytes. Bytes that are not consumed stay
queued and eventually close the receive window, so a relay gets back-pressure
without a buffer of its own.

These plain calls may be mixed with the posted calls of *sheaf_post_read*(3) on
one socket. The stream keeps the order of the calls.

# OWNERSHIP

The caller may reuse _data_ as soon as the call returns.

The spans from *sheaf_peek*() are valid until the handler returns, or until the
next poll, input or read of this socket. They are read-only. On a ring link they
may point into the peer's memory, where a hostile peer can still change them, so
copy any data before parsing it.

# RETURN VALUE

*sheaf_send*() and *sheaf_recv*() return the number of bytes, *sheaf_peek*() the
number of spans, and *sheaf_consume*() returns 0. At the end of the stream,
*sheaf_recv*() and *sheaf_peek*() return 0. On failure, each call returns a
negated errno.

# ERRORS

*-EAGAIN*
	The send buffer is full, or there is no data to receive.

*-ENOTCONN*
	The socket was never connected.

*-EPIPE*
	*sheaf_send*() was called after *sheaf_shutdown*(3). No *SIGPIPE* is raised.

*-EINVAL*
	A receiving call was given no room, or *sheaf_consume*() was asked for more
	bytes than are queued.

*-EOPNOTSUPP*
	The socket is a UDP socket.

If the connection has failed, the calls return its error; see
*sheaf_socket_error*(3).

# EXAMPLES

examples/echo.c, in Sheaf's source, is an echo server.

# SEE ALSO

*sheaf_socket_watch*(3), *sheaf_post_read*(3), *sheaf_close*(3), *sheaf*(7)
