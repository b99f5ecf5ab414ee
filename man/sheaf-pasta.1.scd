sheaf-pasta(1)

# NAME

sheaf-pasta - a drop-in replacement for pasta, for rootless containers

# SYNOPSIS

*pasta* [_OPTION_]... _PID_++
*pasta* [_OPTION_]... *--netns* _PATH_|_NAME_

# DESCRIPTION

When *sheaf*(1) is called by the name *pasta*, it makes a TAP device in an
existing network namespace, and carries that device's traffic over the host's
sockets. The guest gets the host's own addresses and gateways. The command goes
into the background once the network works. It exits when the process _PID_
does, or when the namespace's path is deleted.

The symbolic link with this name is installed in _libexec/sheaf/compat_ below the
prefix, so it does not hide the real pasta.

As with *pasta*(1), the guest reaches the host's localhost at the gateway's
address, unless you give *--no-map-gw*.

It takes the flags that Podman passes. A flag that Sheaf cannot honour is an
error, and is never ignored. It starts no command; use *sheaf-run*(1) for that.

# OPTIONS

## The namespace and its device

*--netns* _PATH_|_NAME_
	Serve this network namespace. A _NAME_ is looked up in _/run/netns_.

*--userns* _PATH_
	Enter the network namespace from this user namespace.

*--netns-only*
	Enter no user namespace.

*--no-netns-quit*
	Keep running when the process or the path has gone.

*--config-net*
	Bring the device up, with its addresses and default routes. Without this flag
	the guest can use DHCP and router advertisements.

*-I*, *--ns-ifname* _NAME_
	Name the device. By default it has the name of the host interface that is
	copied.

*-m*, *--mtu* _N_
	Set the MTU, from 576 to 65521. The default is 65520, and 0 means 1500.

*-M*, *--mac-addr* _MAC_, *--ns-mac-addr* _MAC_
	Set the gateway's MAC address, or the device's.

## Addresses

*-a*, *--address* _ADDR_, *-n*, *--netmask* _MASK_, *-g*, *--gateway* _ADDR_
	Use this address, netmask or default gateway in place of the host's. You can
	give an address and a gateway for each family. The mask is for IPv4, as a
	prefix length or in dotted form.

*-i*, *--interface* _NAME_
	Copy the addresses from this host interface.

*-4*, *--ipv4-only*, *-6*, *--ipv6-only*
	Serve only IPv4, or only IPv6.

*--dns-forward* _ADDR_
	Forward DNS queries that the guest sends to _ADDR_ to the host's name servers.
	By default that is done at the address which is mapped to the host's
	localhost, if there is one.

*--map-guest-addr* _ADDR_
	Map _ADDR_ to the machine that has the guest's address outside the namespace,
	which is usually the host.

*--map-host-loopback* _ADDR_
	Map _ADDR_ to the host's localhost, instead of the gateway's address of the
	same family. The other family's gateway stays mapped, unless you give
	*--no-map-gw*.

*--no-map-gw*
	Do not map the gateway's address to the host's localhost, in either family.
	The guest then reaches the real router at that address.

*-o*, *--outbound* _ADDR_, *--outbound-if4* _NAME_, *--outbound-if6* _NAME_
	Send from this address of the host, or through this interface.

*--no-dhcp*, *--no-ra*
	Serve no DHCP, or send no router advertisements.

## Port forwarding

*-t*, *--tcp-ports* _SPEC_, *-u*, *--udp-ports* _SPEC_
	Forward host ports to the guest. You can repeat these flags. _SPEC_ is *none*
	alone, or a list of _PORTS_[:_PORTS_] to forward and of ~_PORTS_ to leave out.
	Sheaf listens on every address, unless _SPEC_ starts with
	_ADDR_[%_INTERFACE_]/. It refuses *auto* and *all*.

*-T*, *--tcp-ns* none, *-U*, *--udp-ns* none
	Forward no port of the guest's localhost to the host. Sheaf refuses any other
	value.

## The process

*-f*, *--foreground*
	Stay in the foreground.

*-P*, *--pid* _FILE_
	Write the gateway's pid to _FILE_.

*-l*, *--log-file* _FILE_
	Append messages to _FILE_.

*-p*, *--pcap* _FILE_
	Capture the guest's packets in _FILE_.

*-q*, *--quiet*, *-e*, *--stderr*, *--no-splice*, *--no-dhcpv6*,++
*--no-dhcp-search*, *--no-copy-routes*, *--no-copy-addrs*
	These are accepted, because Sheaf always behaves as they ask.

*--no-ndp*
	This is accepted only when the guest has no IPv6.

*-h*, *--help*
	Show the options.

*--version*
	Show the version.

# NOTES

In Sheaf's source, docs/containers.md has recipes for Podman, and
docs/drop-ins.md lists the differences from the real pasta.

# SEE ALSO

*sheaf*(1), *sheaf-slirp4netns*(1), *sheaf-run*(1), *pasta*(1), *sheaf*(7)
