sheaf-gateway(1)

# NAME

sheaf-gateway - be the way out for virtual machines and other guests

# SYNOPSIS

*sheaf gateway* [_OPTION_]... *--link* _SPEC_...

# DESCRIPTION

It serves the network of *sheaf-run*(1) on each link, and to each frontend of a
listening ring, until a signal. Guests configure themselves by DHCP and router
advertisements. They are 10.0.2.100, 10.0.2.101 and so on, in the order of their
links, and all have the same rules. If the host's addresses, routes or resolvers
overlap 10.0.2.0/24 or fd00::/64, they get another network, and a line on stderr
names it.

# OPTIONS

*--link* _SPEC_
	A link to serve, without *addr* and *gw*; up to 16. See *sheaf-link*(7).

*--guest-to-guest*
	Let the guests reach each other. Rules and the log do not apply to that.

*-p*, *--publish* [_ADDR_:]_HOSTPORT_:[_GUEST_:]_PORT_[/udp]
	As for *sheaf-run*(1). It leads to the first guest, unless _GUEST_ names
	another by its address. The usual addresses name the same guests when the
	network has moved by itself.

*--cidr* _CIDR_
	As for *sheaf-run*(1). Give it if guests have fixed addresses, or outlive the
	gateway. The last guest is the host before the broadcast address.

*--mtu* _N_
	1280 to 65520, for links without an *mtu* of their own.

*--host-port*, *--allow*, *--allow-file*, *--log*, *--pcap*, *--api-socket*
	As for *sheaf-run*(1).

*-h*, *--help*
	List the options.

# EXIT STATUS

SIGINT, SIGTERM and SIGHUP end it with 0, and its guests' connections are reset.
What it had acknowledged to a guest is still delivered, however late the reader
is: a process named *sheaf-linger* stays behind for that, and holds no link or
listening port. What had come for a guest is passed on for up to 3 seconds.

The gateway itself goes on for longer, and says so, while a guest has not taken a
stream that has come with its end. As the first process of a container, it also
waits in place of *sheaf-linger*. Another signal gives up either wait.

The status is 1, with a line on stderr, if such bytes were lost, if a capture is
incomplete, or if it cannot start. It is 2 for wrong usage.

# NOTES

In Sheaf's source, docs/gateway.md describes the network, and
docs/virtual-machines.md has recipes for QEMU and libvirt.

# SEE ALSO

*sheaf*(1), *sheaf-run*(1), *sheaf-link*(7), *sheaf*(7)
