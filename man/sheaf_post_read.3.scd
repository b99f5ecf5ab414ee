sheaf_post_read(3)

# NAME

sheaf_post_read, sheaf_post_write, sheaf_cancel - asynchronous, zero-copy
receiving and sending

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_completion {
    void *buffer;
    ptrdiff_t result;
    unsigned flags;
};

typedef void sheaf_completion_handler(
    const struct sheaf_completion *completion, void *context);

int sheaf_post_read(struct sheaf_socket *socket, void *buffer,
                    size_t length,
                    sheaf_completion_handler *handler,
                    void *context);
int sheaf_post_write(struct sheaf_socket *socket,
                     const void *buffer, size_t length,
                     sheaf_completion_handler *handler,
                     void *context);
int sheaf_cancel(struct sheaf_socket *socket, const void *buffer);
```

# DESCRIPTION

*sheaf_post_read*() gives the stack a buffer before data arrives, so that
payload is placed directly in it (direct data placement). _buffer_ may be any
memory. Keep two reads posted, so that the stack can fill one while the program
works on the other.

Reads fill and complete in the order in which they were posted. A read completes
when it is full, when the peer has pushed its data and the link has no more
frames, at the end of the stream, on an error, or when it is cancelled. A read
that holds data always reports that data, and not the error. The rest of its
buffer keeps what it held when it was posted, unless the stack has the flag
*SHEAF_STACK_SCRATCH_READS*.

*sheaf_post_write*() sends directly from _buffer_. Writes complete in order.
Each completes when the peer has acknowledged all of its bytes and no link
refers to them any more. A ring link avoids a copy only if the buffer is from
*sheaf_buffer_new*(3).

_handler_ runs exactly once for each request that was posted successfully. It
never runs inside the call that posts the request, and it may run after the
socket was closed. Its _completion_ has these fields:

_buffer_
	This is the buffer that was posted.

_result_
	For a read, this is the number of bytes received, or 0 at the end of the
	stream. For a write, it is the write's whole length. On failure it is a
	negated errno: *-ECANCELED*, *-ECONNABORTED* for a write that was dropped by
	closing the socket, or the socket's error.

_flags_
	*SHEAF_COPIED* is set if the link could not send from this buffer, so that
	the data was copied.

*sheaf_cancel*() cancels the oldest pending request on _buffer_. That request
completes without waiting for earlier ones. Its result is *-ECANCELED*, or the
number of bytes that a read already holds.

# OWNERSHIP

A buffer belongs to the stack from a successful post until its completion, even
if the socket is closed meanwhile. During that time the caller must not free it
or change it, and must not use the contents of a read's buffer. If the post
fails, the buffer stays the caller's and there is no completion.

The _struct sheaf_completion_ is valid only until the handler returns.

# RETURN VALUE

These calls return 0 on success, and a negated errno on failure.

# ERRORS

*-EINVAL*
	_buffer_ or _handler_ is NULL, or _length_ is 0.

*-EMSGSIZE*
	_length_ is over 1 GiB.

*-ENOBUFS*
	The socket already has 65,536 pending reads, or as many writes.

*-ENOMEM*
	The stack is out of memory.

*-ENOTCONN*
	The socket was never connected.

*-EPIPE*
	A write was posted after *sheaf_shutdown*(3).

*-ECANCELED*
	The stack is being freed.

*-EBUSY*
	The write cannot be cancelled, because some of it has been sent.

*-ENOENT*
	*sheaf_cancel*() found no pending request on _buffer_.

*-EOPNOTSUPP*
	The socket is a UDP socket.

If the connection has failed, *sheaf_post_write*() returns its error.

# EXAMPLES

examples/transfer.c, in Sheaf's source, uses posted reads and writes.

# SEE ALSO

*sheaf_buffer_new*(3), *sheaf_send*(3), *sheaf_socket_error*(3),
*sheaf_stack_stats*(3), *sheaf*(7)
