sheaf_buffer_new(3)

# NAME

sheaf_buffer_new, sheaf_buffer_free, sheaf_memory_changed - memory to send from
without a copy

# SYNOPSIS

```
#include <sheaf/core.h>

void *sheaf_buffer_new(struct sheaf_link *link, size_t size);
void sheaf_buffer_free(struct sheaf_stack *stack, void *buffer);
void sheaf_memory_changed(struct sheaf_stack *stack);
```

# DESCRIPTION

*sheaf_buffer_new*() gives page-aligned, uninitialised memory that _link_ sends
from in place, with *sheaf_post_write*(3). Ring links need it: from other memory
they make one copy. Other links take any memory.

The link's peer can read this memory at any time, so put nothing there that is
not meant for it. When that peer leaves, the memory turns private and keeps its
content. The former peer sees nothing that is written there afterwards, the next
peer sees only what is sent to it, and sending from it costs a copy.

*sheaf_buffer_free*() frees it. Every request on it must have completed. It
accepts a NULL _buffer_.

On a loop's stack, each socket keeps its two latest posted buffers wired:
faulted in. *sheaf_memory_changed*() says that memory was freed or
mapped anew, so that a buffer is wired afresh when it is next posted. The other
two calls imply it. Leaving it out costs page faults, and never data.

# OWNERSHIP

A buffer is valid until it or its stack is freed, even after its link has
closed. It does not count against the stack's memory limit.

# RETURN VALUE

*sheaf_buffer_new*() returns NULL if _size_ is 0 or over 1 GiB, past 192 MiB in
all on a ring link, or without memory.

# SEE ALSO

*sheaf_post_write*(3), *sheaf*(7)
