sheaf-slirp4netns(1)

# NAME

sheaf-slirp4netns - a drop-in replacement for slirp4netns, for rootless containers

# SYNOPSIS

*slirp4netns* [_OPTION_]... _PID_|_PATH_ _TAPNAME_

# DESCRIPTION

When *sheaf*(1) is called by the name *slirp4netns*, it makes the TAP device
_TAPNAME_ in an existing network namespace, and carries that device's traffic
over the host's sockets.

The symbolic link with this name is installed in _libexec/sheaf/compat_ below the
prefix, so it does not hide the real slirp4netns. Give its path to Podman with
\--network-cmd-path, or to RootlessKit with --slirp4netns-binary.

A flag that Sheaf cannot honour is an error, and is never ignored.

# OPTIONS

*-c*, *--configure*
	Bring lo and the device up, with addresses and routes. Without this flag the
	device is not configured. It may exist already, if it has one queue.

*-r*, *--ready-fd*=_FD_
	Write "1" to this descriptor once the network works.

*-e*, *--exit-fd*=_FD_
	Exit when this descriptor hangs up.

*-m*, *--mtu*=_N_
	Set the MTU, from 576 to 65521. The default is 1500.

*-6*, *--enable-ipv6*
	Also serve IPv6, in fd00::/64. It needs an MTU of at least 1280.

*-a*, *--api-socket*=_PATH_
	Listen on this Unix socket for slirp4netns's JSON requests, which add, list
	and remove forwarded ports. A port without a _host_addr_ listens on 0.0.0.0.

*--cidr*=_CIDR_
	Use this network, from /1 to /25, in place of 10.0.2.0/24. The gateway is its
	host 2, the DNS server 3 and the guest 100.

*--disable-host-loopback*
	Do not let the guest reach the host's localhost. Otherwise it can, at the
	gateway's address.

*--disable-dns*
	Serve no DNS.

*--outbound-addr*=_IPV4_|_INTERFACE_, *--outbound-addr6*=_IPV6_|_INTERFACE_
	Send from this address of the host, or from this interface's address.

*--macaddress*=_MAC_
	Set the device's MAC address. It needs *-c*.

*--netns-type*=pid|path
	Say whether the first operand is a pid, which is the default, or a path.

*--userns-path*=_PATH_
	Enter the network namespace from this user namespace.

*--enable-sandbox*, *--enable-seccomp*
	These are always on: the gateway opens no file, keeps no capability, and
	runs under a seccomp filter.

*--target-type*=netns
	Serve a network namespace. Sheaf has no other target type.

*-h*, *--help*
	Show the options.

*-v*, *--version*
	Show the version of slirp4netns that Sheaf follows, and Sheaf's own.

# NOTES

In Sheaf's source, docs/containers.md has recipes for Podman and Docker, and
docs/drop-ins.md lists the differences from the real slirp4netns.

# SEE ALSO

*sheaf*(1), *sheaf-pasta*(1), *sheaf-run*(1), *slirp4netns*(1), *sheaf*(7)
