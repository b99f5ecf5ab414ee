sheaf_set_option(3)

# NAME

sheaf_set_option, sheaf_get_option - set and get socket options

# SYNOPSIS

```
#include <sheaf/core.h>

int sheaf_set_option(struct sheaf_socket *socket,
                     enum sheaf_option option, uint64_t value);
int sheaf_get_option(const struct sheaf_socket *socket,
                     enum sheaf_option option, uint64_t *value);
```

# DESCRIPTION

These calls set and get one socket option. Accepted connections inherit the
options of their listener. A UDP socket has only *SHEAF_RECEIVE_BUFFER*. Times
are in nanoseconds, and range from 1 ms to 365 days. An option that was never
set reads as 0, unless a default is given below.

*SHEAF_NO_DELAY*
	A value of 1 turns Nagle's algorithm off, like *TCP_NODELAY*.

*SHEAF_SEND_BUFFER*, *SHEAF_RECEIVE_BUFFER*
	These set the buffer sizes in bytes, from 2 KiB to 1 GiB less 64 KiB, like
	*SO_SNDBUF* and *SO_RCVBUF*. With 0, TCP tunes its buffers to the path
	automatically, and UDP's buffer holds 1 MiB.

*SHEAF_CONGESTION*
	This chooses the congestion control algorithm: *SHEAF_CUBIC*, which is the
	default, or *SHEAF_BBR*.

*SHEAF_ECN*
	A value of 1 requests Explicit Congestion Notification when connecting. A
	peer that requests it always gets it.

*SHEAF_MAX_SEGMENT*
	This limits the maximum segment size (MSS), like *TCP_MAXSEG*. It is from 88
	to 65,535 bytes, and 0 derives it from the MTU.

*SHEAF_KEEPALIVE*
	This is the idle time after which keep-alive probes start. With 0, none are
	sent.

*SHEAF_KEEPALIVE_INTERVAL*
	This is the time between keep-alive probes. The default is 75 s.

*SHEAF_KEEPALIVE_PROBES*
	This is the number of unanswered probes after which the connection fails,
	from 1 to 255. The default is 9.

*SHEAF_USER_TIMEOUT*
	This is how long data or a SYN may stay unacknowledged before the connection
	fails, like *TCP_USER_TIMEOUT*. With 0, the timeouts are 900 s for data and
	127 s for a SYN. Any other value also limits the wait at a zero window, and
	replaces *SHEAF_KEEPALIVE_PROBES*.

# RETURN VALUE

These calls return 0 on success, and a negated errno on failure.

# ERRORS

*-ENOPROTOOPT*
	The socket's protocol, or this version of the library, has no such option.

*-EINVAL*
	_value_ is out of range.

*-EISCONN*
	*SHEAF_ECN* and *SHEAF_MAX_SEGMENT* must be set before connecting.

*-ENOMEM*
	There is no memory for the new congestion control algorithm.

# SEE ALSO

*sheaf_socket_new*(3), *sheaf_tcp_info*(3), *sheaf*(7)
