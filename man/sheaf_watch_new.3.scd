sheaf_watch_new(3)

# NAME

sheaf_watch_new, sheaf_watch_set, sheaf_watch_free - watch the caller's
descriptors in a loop

# SYNOPSIS

```
#include <sheaf/host.h>

typedef void sheaf_watch_handler(int fd, unsigned events,
                                 void *context);

int sheaf_watch_new(struct sheaf_loop *loop, int fd,
                    unsigned events, sheaf_watch_handler *handler,
                    void *context, struct sheaf_watch **watch);
int sheaf_watch_set(struct sheaf_watch *watch, unsigned events);
void sheaf_watch_free(struct sheaf_watch *watch);
```

# DESCRIPTION

*sheaf_watch_new*() has *sheaf_loop_run*(3) call _handler_ for as long as _fd_
is *SHEAF_READABLE* or *SHEAF_WRITABLE*, as far as _events_ asks for those. An
error or a hang-up is always reported, as *SHEAF_FAILED*.

With *SHEAF_EDGE* among the events, the watch is edge-triggered: only changes
are reported, as for a socket of Sheaf's. Then read or write until *EAGAIN*.

*sheaf_watch_set*() changes the events. With none the watch reports nothing, not
even a hang-up.

*sheaf_watch_free*() ends the watch. It accepts NULL.

The handler runs outside every stack. So unlike a socket's, it may call
*sheaf_link_input*(3) and *sheaf_link_close*(3). It may free any watch, its own
too.

# OWNERSHIP

The descriptor stays the caller's. Free the watch before closing it.
*sheaf_loop_free*(3) frees the watches that are left.

# RETURN VALUE

0 or a negated errno.

# ERRORS

*-EINVAL*
	_handler_ is NULL, or an event is unknown.

*-EPERM*
	_fd_ is a regular file, which is always ready.

*-EEXIST*
	The loop watches _fd_ already.

*-EBADF*
	_fd_ is not open.

*-ENOMEM*, *-ENOSPC*
	There is no memory, or the user has too many watches; see *epoll_ctl*(2).

# SEE ALSO

*sheaf_loop_new*(3), *sheaf_loop_run*(3), *sheaf*(7)
