sheaf-gateway(1)

# NAME

sheaf-gateway - give virtual machines and other guests a network, without root

# SYNOPSIS

*sheaf gateway* [_OPTION_]... *--link* _SPEC_...

# DESCRIPTION

*sheaf gateway* gives its guests the network of *sheaf-run*(1): NAT over the
host's sockets, DNS, port forwarding and an optional allowlist. Each link is one
guest, and so is each frontend of a listening ring. It runs until it gets
SIGINT, SIGTERM or SIGHUP.

Guests configure themselves by DHCP and router advertisements. They get the
addresses 10.0.2.100, 10.0.2.101 and so on, in the order of their links, and the
same rules apply to all of them. If the host's addresses, routes or name servers
overlap 10.0.2.0/24 or fd00::/64, the guests get another network, and a line on
stderr names it.

# OPTIONS

*--link* _SPEC_
	Serve a guest on this link, which you give without *addr* and *gw*. There can
	be up to 16 links. See *sheaf-link*(7).

*--guest-to-guest*
	Let the guests reach each other. The rules and the log do not apply to that
	traffic.

*--threads* _N_
	Always serve the guests on _N_ threads, from 1 to 64. By default there is
	one, and busy guests get threads of their own while CPUs are idle.

*-p*, *--publish* [_ADDR_:]_HOSTPORT_:[_GUEST_:]_PORT_[/udp]
	Forward a host port, as in *sheaf-run*(1). It goes to the first guest, unless
	_GUEST_ gives the address of another. If Sheaf has chosen another network,
	the usual addresses still name the same guests.

*--cidr* _CIDR_
	Set the guests' network, as in *sheaf-run*(1). Give it if guests have static
	addresses, or keep running while the gateway restarts. The last guest has the
	address before the broadcast address.

*--mtu* _N_
	Set the MTU of links that have no *mtu* of their own, from 1280 to 65520.

*--host-port*, *--allow*, *--allow-file*, *--log*, *--pcap*, *--api-socket*
	These work as in *sheaf-run*(1).

*-h*, *--help*
	Show the options.

# STOPPING

After a signal, the gateway passes on what has arrived for its guests, for up to
3 seconds, and then resets their connections.

What it has acknowledged to a guest is still delivered, however late the peer
reads it. A process named *sheaf-linger* stays behind for that, and holds no link
or listening port.

In two cases the gateway itself waits longer, and says so. One is while a guest
has not taken a stream that has arrived with its end. The other is as the first
process of a container, where *sheaf-linger* could not survive. A second signal
gives up either wait.

# EXIT STATUS

*0*
	A signal ended it.

*1*
	It cannot start, bytes were lost, or a capture is incomplete. A line on
	stderr says which.

*2*
	The usage is wrong.

# NOTES

In Sheaf's source, docs/gateway.md describes the network, and
docs/virtual-machines.md has recipes for QEMU and libvirt.

# SEE ALSO

*sheaf*(1), *sheaf-run*(1), *sheaf-link*(7), *sheaf*(7)
