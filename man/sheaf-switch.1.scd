sheaf-switch(1)

# NAME

sheaf-switch - run a software Ethernet bridge or IP router between links

# SYNOPSIS

*sheaf switch* [*--threads* _N_] *--link* _SPEC_...++
*sheaf switch* *--route* [_OPTION_]... *--link* _SPEC_...

# DESCRIPTION

*sheaf switch* joins any mix of links as a learning Ethernet bridge, or with
*--route* as an IPv4 and IPv6 router. It runs until it gets a signal, and
reports on stderr when a port goes up or down.

Each frontend that connects to a listening ring becomes a port. On a router,
those frontends share the network of that ring's *addr* option, and are bridged
to each other.

# OPTIONS

*--link* _SPEC_
	Use this link as a port; see *sheaf-link*(7). Repeat the option for up to
	256 links. A TUN device carries no Ethernet, so only a router takes one.

*--route*
	Be an IP router instead of a bridge. Every link needs an *addr* option.

*--to* _CIDR_=_GATEWAY_
	Add a static route, such as 10.1.0.0/16=192.0.2.7 or default=fe80::1%tap0.
	Repeat the option for more. The longest matching prefix wins.

*--routes* _FILE_
	Add a route for each line of _FILE_. A "#" starts a comment. Repeat the
	option for more files.

*--threads* _N_
	Share the busy ports among up to _N_ threads, from 1 to 64, whatever the
	load. Ports that exchange frames stay on one thread. By default there is one
	thread, and more while it is saturated and CPUs are idle.

*-h*, *--help*
	List the options.

# ROUTES

A route is a prefix, an optional "via", and a gateway, with spaces, equals
signs or commas between them. An address without a length is one host, and
"default" matches every address of the gateway's family.

The gateway must be in the network of one of the links, or be an IPv6 link-local
address that names its link with "%_NAME_" or "dev _NAME_".

# EXIT STATUS

The status is 0 after a signal to stop, 1 if a link or a file could not be
opened, and 2 for wrong usage or an invalid route.

# EXAMPLES

Route between two networks of ring frontends:

```
sheaf switch --route --to 10.1.0.0/16=198.51.100.2 \\
    --link ring:/tmp/left.sock,listen,addr=192.0.2.1/24 \\
    --link ring:/tmp/right.sock,listen,addr=198.51.100.1/24
```

# NOTES

The page docs/switch.md in Sheaf's source says what happens to each kind of
frame.

# SEE ALSO

*sheaf*(1), *sheaf-link*(7), *sheaf-stat*(1), *sheaf*(7)
