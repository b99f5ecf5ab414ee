sheaf_set_option(3)

# NAME

sheaf_set_option, sheaf_get_option - a socket's options

# SYNOPSIS

```
#include <sheaf/core.h>

int sheaf_set_option(struct sheaf_socket *socket,
                     enum sheaf_option option, uint64_t value);
int sheaf_get_option(const struct sheaf_socket *socket,
                     enum sheaf_option option, uint64_t *value);
```

# DESCRIPTION

The calls set and read one option. Accepted connections inherit their
listener's. UDP has *SHEAF_RECEIVE_BUFFER* alone. Times are nanoseconds, from 1
ms to 365 days. An option that was never set reads as 0, unless a default is
named here.

*SHEAF_NO_DELAY*
	1 turns Nagle's algorithm off.

*SHEAF_SEND_BUFFER*, *SHEAF_RECEIVE_BUFFER*
	Bytes, from 2 KiB to 1 GiB less 64 KiB. With 0, TCP's buffers follow the
	path, and UDP's holds 1 MiB.

*SHEAF_CONGESTION*
	*SHEAF_CUBIC*, the default, or *SHEAF_BBR*.

*SHEAF_ECN*
	1 asks for ECN when connecting. A peer that asks always gets it.

*SHEAF_MAX_SEGMENT*
	Bytes, from 88 to 65,535; 0 follows the MTU.

*SHEAF_KEEPALIVE*
	The idle time before probes; 0 for none.

*SHEAF_KEEPALIVE_INTERVAL*
	The time between probes; 75 s by default.

*SHEAF_KEEPALIVE_PROBES*
	How many may go unanswered, from 1 to 255; 9 by default.

*SHEAF_USER_TIMEOUT*
	How long data or a SYN may stay unacknowledged. With 0, that is 900 s and
	127 s. Any other value also limits the wait at a closed window, and takes
	the place of *SHEAF_KEEPALIVE_PROBES*.

# RETURN VALUE

0 or a negated errno.

# ERRORS

*-ENOPROTOOPT*
	The socket, or this version, has no such option.

*-EINVAL*
	_value_ is out of range.

*-EISCONN*
	*SHEAF_ECN* and *SHEAF_MAX_SEGMENT* must be set before connecting.

*-ENOMEM*
	There is no memory for another congestion control.

# SEE ALSO

*sheaf_socket_new*(3), *sheaf_tcp_info*(3), *sheaf*(7)
