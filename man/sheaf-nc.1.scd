sheaf-nc(1)

# NAME

sheaf-nc - copy stdin and stdout over one connection, as netcat does

# SYNOPSIS

*sheaf nc* [_OPTION_]... _HOST_ _PORT_ *--link* _SPEC_++
*sheaf nc* *-l* [_OPTION_]... [_HOST_] _PORT_ *--link* _SPEC_

# DESCRIPTION

*sheaf nc* copies stdin to a TCP or UDP connection, and the connection to
stdout. Stdin and stdout may be pipes, sockets, terminals or files.

With TCP, the end of stdin half-closes the connection, and the peer's half-close
closes stdout. The command succeeds once both have happened and the peer has
acknowledged everything. The side that closed first stays for 1.5 retransmission
time-outs, in case its last acknowledgement is lost: at most 1 s, and only while
the link is up.

A slow reader of stdout causes back-pressure on the peer, with no time limit.

The command fails on a reset, a read or write error, a signal, or *-w*. It then
resets the connection, so that the peer does not mistake a truncated stream for
a complete one. Everything that it had acknowledged is still written out. After
a signal it waits half a second for that, and leaves the rest to a child process
called *sheaf-linger*, unless stdout is a terminal.

# OPTIONS

*-l*, *--listen*
	Wait for one peer to connect, on _HOST_ if it is given.

*-u*, *--udp*
	Use UDP, and send each read of stdin, of up to 65507 bytes, as one datagram.
	A listener exchanges datagrams only with the first peer that sends one. *-w*
	and a signal end it with status 0, and an ICMP error with 1.

*-w*, *--wait* _SECONDS_
	Set an idle timeout: exit after this long without data, not counting time in
	which stdout is blocked. It also limits the wait for a link's peer and for
	the connection, whose timeout is otherwise 60 s. It does not limit
	listening.

*-v*, *--verbose*
	Report listening and connecting on stderr.

*--link* _SPEC_
	Use this link. Repeat the option for more. See *sheaf-link*(7).

*-h*, *--help*
	List the options.

# EXAMPLES

```
sheaf nc -l 7000 --link ring:r,listen,addr=10.0.0.1/24 </dev/null &
echo hello | sheaf nc 10.0.0.1 7000 --link ring:r,addr=10.0.0.2/24
```

# SEE ALSO

*sheaf*(1), *sheaf-link*(7), *sheaf*(7)
