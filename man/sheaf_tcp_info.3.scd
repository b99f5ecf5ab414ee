sheaf_tcp_info(3)

# NAME

sheaf_tcp_info - get the state and statistics of a TCP connection

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_tcp_info {
    size_t size;
    const char *state;
    uint64_t rtt;
    uint64_t rtt_variance;
    uint64_t min_rtt;
    uint64_t retransmit_timeout;
    uint64_t segment_size;
    uint64_t path_mtu;
    uint64_t congestion_window;
    uint64_t slow_start_threshold;
    uint64_t send_window;
    uint64_t receive_window;
    uint64_t bytes_in_flight;
    uint64_t bytes_queued;
    uint64_t pacing_rate;
    uint64_t bytes_acked;
    uint64_t bytes_received;
    uint64_t retransmits;
    uint64_t timeouts;
    uint64_t undos;
};

int sheaf_tcp_info(const struct sheaf_socket *socket,
                   struct sheaf_tcp_info *info);
```

# DESCRIPTION

*sheaf_tcp_info*() fills in _info_, like Linux's *TCP_INFO*. The caller must set
its _size_ first. Times are in nanoseconds, and sizes in bytes.

_state_
	This is a static string that names the state as RFC 9293 does, such as
	"ESTABLISHED".

_rtt_, _rtt_variance_, _min_rtt_, _retransmit_timeout_
	These are the smoothed round-trip time, its variation, the lowest round-trip
	time seen, and the retransmission timeout (RTO) that follows from them.

_segment_size_, _path_mtu_
	These are the payload of a full segment, and the largest IP packet that the
	path carries.

_congestion_window_, _slow_start_threshold_, _pacing_rate_
	These are the limits that congestion control sets. The rate is in bytes a
	second.

_send_window_, _receive_window_
	These are the windows that the peer and this socket advertise.

_bytes_in_flight_, _bytes_queued_
	The first is the data that is estimated to be in the network. The second is
	all the data that the program has sent and the peer has not acknowledged.

_bytes_acked_, _bytes_received_
	These are totals since the connection began, as are the next three fields.

_retransmits_, _timeouts_, _undos_
	These count retransmitted segments of the wire's size, retransmission
	timeouts, and reductions of the congestion window that proved spurious and
	were undone.

# RETURN VALUE

The call returns 0 on success, and a negated errno on failure.

# ERRORS

*-EINVAL*
	_size_ is too small.

*-EOPNOTSUPP*
	The socket is a UDP socket.

# SEE ALSO

*sheaf_set_option*(3), *sheaf_stack_stats*(3), *sheaf*(7)
