sheaf_post_read(3)

# NAME

sheaf_post_read, sheaf_post_write, sheaf_cancel - receive into and send from the
caller's memory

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

*sheaf_post_read*() has payload placed straight in _buffer_, which may be any
memory. Reads fill and complete in order: when full, on a push once the link has
nothing more, at the end of the stream, on an error or on cancel. A read that
holds data always reports it. Keep two posted, so that the stack has one while
the program works on the other. Past the bytes that a read reports, its buffer
holds what it held when it was posted, unless the stack has
*SHEAF_STACK_SCRATCH_READS*.

*sheaf_post_write*() sends from _buffer_. Writes complete in order, once the
peer has acknowledged every byte and no link refers to them. A ring link sends
in place only from *sheaf_buffer_new*(3).

_handler_ runs exactly once for each request that was accepted, never inside the
call that posts it, and possibly after the socket was closed. It is given:

_buffer_
	The request's.

_result_
	For a read its bytes, or 0 at the end of the stream. For a write its whole
	length. Or a negated errno: *-ECANCELED*, *-ECONNABORTED* for a write that
	closing dropped, or the socket's error.

_flags_
	*SHEAF_COPIED* if the link could not send from this buffer, so that it was
	copied.

*sheaf_cancel*() has the oldest pending request on _buffer_ complete, ahead of
any earlier one: with *-ECANCELED*, or with the bytes that a read holds.

# OWNERSHIP

A buffer is the stack's from a successful post until its completion. Until then
the caller must not free it, change it, or use what a read's buffer holds.
Closing the socket does not end that. If the post fails, the buffer stays the
caller's and there is no completion.

The completion itself is lent for the handler's call.

# RETURN VALUE

0 or a negated errno.

# ERRORS

*-EINVAL*
	_buffer_ or _handler_ is NULL, or _length_ is 0.

*-EMSGSIZE*
	_length_ is over 1 GiB.

*-ENOBUFS*
	The socket has 65,536 requests of that kind.

*-ENOMEM*
	The stack is out of memory.

*-ENOTCONN*
	The socket has never had a peer.

*-EPIPE*
	A write came after *sheaf_shutdown*(3).

*-ECANCELED*
	The stack is being freed.

*-EBUSY*
	*sheaf_cancel*(): the write has begun.

*-ENOENT*
	*sheaf_cancel*(): no request on _buffer_ is pending.

*-EOPNOTSUPP*
	It is a UDP socket.

*sheaf_post_write*() on a connection that has failed gives its error.

# EXAMPLES

examples/transfer.c, in Sheaf's source.

# SEE ALSO

*sheaf_buffer_new*(3), *sheaf_send*(3), *sheaf_socket_error*(3),
*sheaf_stack_stats*(3), *sheaf*(7)
