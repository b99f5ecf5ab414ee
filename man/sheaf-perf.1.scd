sheaf-perf(1)

# NAME

sheaf-perf - measure throughput, with iperf3's protocol

# SYNOPSIS

*sheaf perf* *-s* [_OPTION_]... *--link* _SPEC_++
*sheaf perf* *-c* _HOST_ [_OPTION_]... *--link* _SPEC_

# DESCRIPTION

*sheaf perf* measures TCP or UDP throughput (bandwidth), packet loss and jitter.
The other end may be *sheaf perf* or *iperf3*(1), in either role. With *-c
127.0.0.1 --link loop* one process runs both ends, and its figures count the CPU
and the copies of both.

Sizes take K, M, G and T as powers of 1024, and rates as powers of 1000, in
either case.

# OPTIONS

*-s*, *--server*
	Run as a server, which serves one test at a time.

*-c*, *--client* _HOST_
	Run a test against the server at _HOST_, a numeric address.

*-p*, *--port* _PORT_
	Listen on or connect to this port. The default is 5201.

*-i*, *--interval* _SECONDS_
	Report this often: 0.1 to 60 seconds, or 0 for one report at the end. The
	default is 1.

*-J*, *--json*
	Report in JSON.

*--verify*
	Send a known pattern and check every byte. A server with this option refuses
	clients without it.

*--rcv-timeout* _MS_
	Give up when the peer is silent, or no data moves, for this many
	milliseconds. The default timeout is 15000, not counting time in which
	either end is stopped. Once a TCP test runs, a peer whose host still answers
	counts as stopped.

*--link* _SPEC_
	Use this link. Repeat the option for more. See *sheaf-link*(7).

*-1*, *--one-off*
	Have the server exit after one test, with that test's status.

*-h*, *--help*
	List the options.

The remaining options are for the client only.

*-t*, *--time* _SECONDS_
	Send for this long: up to 86400 seconds, which may have a fraction, or 0 to
	send until a signal. The default is 10.

*-n*, *--bytes* _N_
	Send this many bytes, over all streams together. It cannot be combined with
	*-t* or *-O*.

*-l*, *--length* _N_
	Set the size of each write or datagram. A write is up to 1M, and 128K by
	default. A datagram is 16 to 65507 bytes, and by default as large as one TCP
	segment.

*-P*, *--parallel* _N_
	Use this many parallel streams, up to 128.

*-R*, *--reverse*
	Have the server send, and the client receive.

*-u*, *--udp*
	Use UDP instead of TCP.

*-b*, *--bitrate* _N_[/_BURST_]
	Limit each stream to _N_ bits a second, and send _BURST_ blocks at a time. 0
	means no limit, and is the default for TCP. The default for UDP is 1048576.

*-C*, *--congestion* _NAME_
	Choose TCP's congestion control: *cubic*, the default, or *bbr*.

*-w*, *--window* _N_
	Set the size of TCP's send and receive buffers, and turn their autotuning
	off.

*-M*, *--set-mss* _N_
	Set TCP's maximum segment size (MSS), from 88 to 9216.

*-N*, *--no-delay*
	Turn Nagle's algorithm off.

*-O*, *--omit* _SECONDS_
	Run this much longer, and leave the start out of the totals.

*--raw*
	Send nothing but data, to feed any program that reads a connection. What
	that program sends is discarded. The test ends once all that was written is
	acknowledged, the streams end normally, and the report has the sender's
	figures alone. It cannot be combined with *-R*, *-u* or *--verify*.

# WHAT IT MEASURES

- A TCP sender's intervals count acknowledged bytes, and its total adds those in
  flight at the end. Bytes that are sent while the end of the test is announced
  count only at the receiver, so its total can be a little higher. iperf3 counts
  bytes written to the socket.
- With *-n* the count is exact, and a TCP test ends only once all of it is
  delivered. A last datagram is never shorter than its 12-byte header.
- CPU is this process's user and system time, as a share of one core.
- Copies per byte is the payload that this process's stack copied during the
  test, over the payload moved. The kernel's own copy on a TAP device is not
  counted.
- Without *--verify*, every write is the same unchanged block. With it, each
  byte depends on its offset in the stream, and a wrong one fails both ends. The
  client refuses to go on if the server is not Sheaf.
- Reads take at most 2 MiB, verified writes 16 MiB and the stack 28 MiB. With
  many streams they are therefore shorter than *-l*: with 128 streams, 8K a read
  and 64K a verified write.

# THE SERVER

The server refuses other clients while a test runs. A test that fails is
reported on stderr, and the next client is served. A signal ends an idle server
with status 0. During a test, either end prints the totals so far, tells its
peer, and ends with status 1.

It refuses iperf3's --bidir, --sctp, --username, --get-server-output and a
server's --affinity. In a reverse test it also refuses --tos, --fq-rate,
\--repeating-payload and any congestion control but cubic and bbr.

# JSON

*-J* prints one object for each test, with the keys of iperf3 3.12 under
_start_, _intervals_ and _end_, and _error_ after a failure. _socket_ holds the
stream's number. Unlike iperf3's, a server's _end_ has the client's figures too.
These keys are Sheaf's own:

_end.sheaf.copies_per_byte_, _end.sheaf.remote_copies_per_byte_
	The copies per byte in this process, and in the peer if it is Sheaf.

_end.sheaf.verified_bytes_
	Bytes that the receiver checked; present only if a verified test passed.

_end.sheaf.counters_
	By how much each of the stack's counters grew: events, copies in bytes and
	drops in frames.

_intervals[].sheaf.cpu_percent_, _intervals[].sheaf.copies_per_byte_
	The CPU use and the copies per byte of one interval.

# EXAMPLES

```
sheaf perf -s -1 --link ring:r,listen,addr=10.0.0.1/24 &
sheaf perf -c 10.0.0.1 -t 1 --link ring:r,addr=10.0.0.2/24
```

# SEE ALSO

*sheaf*(1), *sheaf-link*(7), *iperf3*(1), *sheaf*(7)
