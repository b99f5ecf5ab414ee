sheaf-run(1)

# NAME

sheaf-run - run a command in a network sandbox, without root

# SYNOPSIS

*sheaf run* [_OPTION_]... [--] _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

*sheaf run* starts _COMMAND_ in new user, network and mount namespaces. The
command, which is called the guest, keeps your user id and sees your files. Its
TCP, UDP and ping traffic passes through a gateway, and leaves through ordinary
sockets of the host. When the command exits, its descendants are killed.

Without an allowlist, the guest can reach whatever the host can, except the
host's localhost. With *--allow*, it can reach only what the rules name.

The guest has the addresses 10.0.2.100/24 and fd00::100/64. The gateway's
addresses end in 2, and the DNS server's in 3. If the host's addresses, routes or
name servers overlap one of these networks, the guest gets another network,
which *ip address* shows inside.

It needs Linux 5.14 or later, user namespaces and access to _/dev/net/tun_.

# OPTIONS

*-p*, *--publish* [_ADDR_:]_HOSTPORT_:_PORT_[/udp]
	Forward a host port, or a range such as 8000-8009, to the guest (port
	forwarding). *-p 8080:80* makes the guest's port 80 reachable at
	localhost:8080. To listen on more than localhost, give an _ADDR_ such as
	0.0.0.0 or [::]. You can repeat this option.

*--host-port* _PORT_[/udp]
	Let the guest reach this port, or range, of the host's localhost. The guest
	connects to the gateway's address, and a line on stderr names that address if
	it is not the usual one. You can repeat this option.

*--allow* _NAME_|_CIDR_[:_PORTS_][/_PROTOCOL_]
	Add a rule to the allowlist. Once there is a rule, the guest can reach
	nothing else. You can repeat this option.

	A _NAME_ allows the public addresses that the gateway's DNS server gives for
	it, and may start with "\*." to cover subdomains. _PORTS_ is a list such as
	80,8000-8099; put an IPv6 network in brackets before it. _PROTOCOL_ is tcp,
	udp or ping. Each refusal is reported once on stderr, with the rule that
	would allow it.

*--allow-file* _FILE_
	Add the rules in _FILE_, one a line, to the allowlist. A "#" starts a comment.
	You can repeat this option.

*--log* _FILE_
	Append a line of JSON to _FILE_ for each flow that ends or is refused.

*--pcap* _FILE_
	Capture the guest's packets in _FILE_, for Wireshark or tcpdump.

*--api-socket* _PATH_
	Listen on this Unix socket for requests that add, list and remove forwarded
	ports. The requests are those of slirp4netns, in JSON.

*--cidr* _CIDR_
	Set the guest's network, once for each family: an IPv4 network from /8 to
	/29, or an IPv6 /64. The gateway is its host 2 and the DNS server its host 3.
	The guest is host 100, or host 4 in a /26 or smaller. The network is used
	even if it overlaps the host's.

*--mtu* _N_
	Set the MTU, from 1280 to the default of 65520.

*-h*, *--help*
	Show the options.

# AFTER THE COMMAND EXITS

What the command wrote to its sockets is still delivered, however late the peer
reads it, and *sheaf run* does not wait for that. A process named *sheaf-linger*
stays behind until the peers have acknowledged everything or are gone. Only
SIGKILL ends it sooner.

Where that process could not survive, *sheaf run* itself waits, until a signal
makes it give up. That happens when it is the first process of a container. It
also happens inside another *sheaf run*, for bytes that the kernel has no room
for.

# EXIT STATUS

*sheaf run* exits with the command's status, and dies by the same signal if the
command does. Its own statuses are these:

*1*
	The sandbox cannot be started, or the gateway died. Or the command
	succeeded, but the capture is incomplete or its last bytes were lost.

*2*
	The usage is wrong.

*126*
	The command cannot be run.

*127*
	The command was not found.

# EXAMPLES

Let a build reach one site over HTTPS and nothing else:

```
sheaf run --allow example.org:443 -- make
```

Make a server in the sandbox reachable at localhost:8080:

```
sheaf run -p 8080:8000 -- python3 -m http.server
```

# NOTES

Rules check addresses and ports. They do not keep the guest from other sites at
a shared address, from Unix sockets, or from files.

In Sheaf's source, docs/sandbox.md is a guide, docs/rules.md describes the rules
and the log, and docs/gateway.md describes the network. SECURITY.md says how the
gateway is confined.

# SEE ALSO

*sheaf*(1), *sheaf-gateway*(1), *sheaf-stat*(1), *sheaf*(7)
