sheaf-nc(1)

# NAME

sheaf-nc - carry stdin and stdout over one connection

# SYNOPSIS

*sheaf nc* [_OPTION_]... _HOST_ _PORT_ *--link* _SPEC_++
*sheaf nc* *-l* [_OPTION_]... [_HOST_] _PORT_ *--link* _SPEC_

# DESCRIPTION

Stdin and stdout may be pipes, sockets, terminals or files.

With TCP, the end of stdin half-closes the connection, and the peer's half-close
closes stdout. The command succeeds once both have happened and the peer has
acknowledged everything. The side that closed first stays for 1.5 retransmission
time-outs, in case its last acknowledgement is lost: at most 1 s, and only while
the link is up.

A reader of stdout that is late holds the peer back, for as long as it takes.

It fails on a reset, a read or write error, a signal, or *-w*. It then resets
the connection, so that the peer does not take a cut stream for a whole one.
Everything that it had acknowledged is still written out. After a signal it
waits half a second for that, and leaves the rest to a child process called
*sheaf-linger*, unless stdout is a terminal.

# OPTIONS

*-l*, *--listen*
	Wait for one peer, on _HOST_ if it is given.

*-u*, *--udp*
	Send each read of stdin, of up to 65507 bytes, as one datagram. A listener
	keeps to the first peer that it hears. *-w* and a signal end it with status
	0, and an ICMP error with 1.

*-w*, *--wait* _SECONDS_
	End after this long without data, not counting time in which stdout is
	blocked. It also bounds the wait for a link's peer and for connecting, which
	is otherwise 60 s, but not listening.

*-v*, *--verbose*
	Say on stderr when listening and when connected.

*--link* _SPEC_
	A link to use; repeatable. See *sheaf-link*(7).

*-h*, *--help*
	List the options.

# EXAMPLES

```
sheaf nc -l 7000 --link ring:r,listen,addr=10.0.0.1/24 </dev/null &
echo hello | sheaf nc 10.0.0.1 7000 --link ring:r,addr=10.0.0.2/24
```

# SEE ALSO

*sheaf*(1), *sheaf-link*(7), *sheaf*(7)
