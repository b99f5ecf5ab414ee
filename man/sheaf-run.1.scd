sheaf-run(1)

# NAME

sheaf-run - run a command in a network of its own, without root

# SYNOPSIS

*sheaf run* [_OPTION_]... [--] _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

_COMMAND_ starts in new user, network and mount namespaces, with the caller's
identity and files. Its traffic leaves through ordinary sockets of the host:
TCP, UDP and ping. When it ends, its descendants are killed.

What it wrote is still delivered, however late the reader is, and *sheaf run*
does not wait for that. A process named *sheaf-linger* stays behind until the
peers have acknowledged everything or are gone. Only SIGKILL ends it sooner.
Where that process could not survive, *sheaf run* itself waits until a signal
makes it give up: as the first process of a container, and, for bytes that the
kernel has no room for, inside another *sheaf run*.

The guest is 10.0.2.100/24 and fd00::100/64. Its gateway's addresses end in 2,
and its resolver's in 3. If the host's addresses, routes or resolvers overlap one
of these networks, the guest gets another, which *ip address* shows inside.
Without a rule it reaches whatever the host can, except the host's loopback.

It needs Linux 5.14 or later, user namespaces and access to _/dev/net/tun_.

# OPTIONS

*-p*, *--publish* [_ADDR_:]_HOSTPORT_:_PORT_[/udp]
	Lead a port of the host, or a range such as 8000-8009, to the guest's;
	repeatable. It is bound on the loopback alone, unless _ADDR_ is given, like
	0.0.0.0 or [::].

*--host-port* _PORT_[/udp]
	Open that port of the host's loopback, or a range, at the gateway's address;
	repeatable. If that is not the usual one, a line on stderr names it.

*--allow* _NAME_|_CIDR_[:_PORTS_][/_PROTOCOL_]
	Let the guest reach this, and nothing that no rule names; repeatable. A name
	may start with "\*.", and opens the public addresses that the gateway's
	resolver gives for it. _PORTS_ is a list such as 80,8000-8099, before which
	IPv6 needs brackets. _PROTOCOL_ is tcp, udp or ping. Each refusal is told
	once on stderr, with the rule that would let it through.

*--allow-file* _FILE_
	The same, with one rule a line; repeatable. A "#" starts a comment.

*--log* _FILE_
	Append a line of JSON for each flow that ends or is refused.

*--pcap* _FILE_
	Record the guest's frames.

*--api-socket* _PATH_
	Add, list and remove published ports through this socket, with the JSON
	requests of slirp4netns.

*--cidr* _CIDR_
	The guest's network, once for each family: an IPv4 network from /8 to /29,
	or an IPv6 /64. The gateway is its host 2, the resolver 3, and the guest
	100, or 4 from /26 on. It is used even if it overlaps the host's.

*--mtu* _N_
	1280 to 65520, which is the default.

*-h*, *--help*
	List the options.

# EXIT STATUS

The command's, death by a signal included; 127 if it is not found, and 126 if it
cannot run. 1 if it cannot be started for another cause, if the gateway dies, or
if the command succeeds but its capture is incomplete or its last bytes were
lost. 2 for wrong usage.

# NOTES

Rules judge addresses and ports. They do not stop the use of other sites at a
shared address, of Unix sockets, or of files. In Sheaf's source, docs/rules.md
has more on rules and the log, docs/gateway.md on the rest, and SECURITY.md
on how the gateway is confined.

# SEE ALSO

*sheaf*(1), *sheaf-gateway*(1), *sheaf-stat*(1), *sheaf*(7)
