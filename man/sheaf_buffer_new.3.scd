sheaf_buffer_new(3)

# NAME

sheaf_buffer_new, sheaf_buffer_new_for, sheaf_buffer_free,
sheaf_memory_changed - allocate memory for zero-copy sending

# SYNOPSIS

```
#include <sheaf/core.h>

void *sheaf_buffer_new(struct sheaf_link *link, size_t size);
void *sheaf_buffer_new_for(struct sheaf_socket *socket, size_t size);
void sheaf_buffer_free(struct sheaf_stack *stack, void *buffer);
void sheaf_memory_changed(struct sheaf_stack *stack);
```

# DESCRIPTION

*sheaf_buffer_new*() allocates page-aligned, uninitialised memory from which
_link_ can send without a copy, through *sheaf_post_write*(3). Only ring links
need such memory: they copy data once if it lies anywhere else. Other links can
send from any memory.

This is shared memory, which the link's peer can read at any time. Put nothing
in it that the peer must not see. When that peer disconnects, the memory becomes
private and keeps its content. From then on the former peer sees nothing that is
written there, the next peer sees only what is sent to it, and sending from the
buffer costs a copy.

A listening ring can have many peers. Its buffers are shared only with a single
one: they become private in the same way when a second peer connects, and are
private from the start while there are several.

*sheaf_buffer_new_for*() allocates memory that only the peer of the connected
_socket_ can read, and from which sending to that peer needs no copy, however
many other peers the link has. Use it in a server. If the socket has no peer on
a link that is up, the memory is private.

*sheaf_buffer_free*() frees a buffer. Every request that uses it must have
completed. If _buffer_ is NULL, the call does nothing.

On a stack that a loop drives, each socket keeps its two most recently posted
buffers wired, which means that their pages are faulted in.
*sheaf_memory_changed*() tells the stack that the program has freed or remapped
memory, so that each buffer is wired again when it is next posted.
The calls above do this themselves. If the call is left out, the only cost is
page faults; no data is lost.

# OWNERSHIP

A buffer is valid until it or its stack is freed, even after its link has
closed. It does not count against the stack's memory limit.

# RETURN VALUE

*sheaf_buffer_new*() and *sheaf_buffer_new_for*() return the buffer. They return
NULL if _size_ is 0 or over 1 GiB, if the buffers for one peer of a ring link
would exceed 192 MiB in total, or if there is no memory.

# SEE ALSO

*sheaf_post_write*(3), *sheaf*(7)
