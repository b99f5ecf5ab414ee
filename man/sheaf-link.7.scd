sheaf-link(7)

# NAME

sheaf-link - syntax of a link spec, which describes a Sheaf network interface

# SYNOPSIS

_KIND_[:_NAME_][,_OPTION_]...

# DESCRIPTION

A link is a network interface of a Sheaf stack. The *--link* option of
*sheaf*(1) and the call *sheaf_link_open*(3) describe one with the same syntax.

Letter case matters only in _NAME_ and _FILE_, and neither may contain a comma.
Spaces around the parts are ignored. Only *addr* and *gw* may be repeated. A
spec may be up to 2,047 bytes long.

# KINDS

*ring:*_PATH_
	An Ethernet link to another Sheaf process, through shared memory. Both ends
	name the same Unix socket, whose _PATH_ may have up to 107 bytes. The link
	needs no privileges, and is up whenever a peer is connected.

*tap:*_DEVICE_, *tun:*_DEVICE_
	A link to the Linux kernel. A TAP device carries Ethernet frames, and a TUN
	device carries IP packets. The device must already exist.

*vhost:*_PATH_
	An Ethernet link to a virtual machine, over the vhost-user socket _PATH_.

*stream:*_PATH_
	An Ethernet link to a virtual machine, over QEMU's stream socket _PATH_. It
	has no offloads.

*xen-back:*_DOMID_
	Creates a network interface in the Xen guest _DOMID_, and acts as its
	backend. Only the command supports this kind.

*xen-front:*_INDEX_
	Acts as the frontend of this Xen guest's network interface _INDEX_. Only the
	command supports this kind.

*loop*
	The stack's own loopback interface, with the addresses 127.0.0.0/8 and ::1.
	It is separate from Linux's loopback.

# OPTIONS

*addr*=_IP_/_PREFIX_
	Gives the stack this IPv4 or IPv6 address, and a route to its network. A
	spec may have up to 32 addresses.

*gw*=_IP_
	Sets the default gateway for the address family of _IP_. The gateway must be
	link-local or in one of the link's networks. A *loop* link cannot have one.

*mac*=_MAC_
	Sets the stack's MAC address, such as 02:00:00:00:00:01. On a TAP device,
	this is not the address that Linux shows for its own end. The default is
	random, except that a gateway uses a fixed address. *tun* and *loop* links
	have no MAC address.

*mtu*=_BYTES_
	Sets the MTU, from 576 to 65521. IPv6 needs at least 1280. The default is the
	device's MTU, 1500 for a ring or a virtual machine, and 65521 for *loop*.

*sg*=on|off
	Turns scatter-gather on (the default) or off. Without it, each frame is
	copied into one piece, and *tso* is off too.

*tso*=on|off
	Turns TCP segmentation offload on (the default) or off, in both directions.
	With it, TCP frames may have up to 64 KiB. Without it, Sheaf segments them to
	fit the MTU.

*csum*=on|off
	Turns checksum offload on (the default) or off, in both directions. Without
	it, Sheaf computes the checksums, and *tso* is off too.

*pcap*=_FILE_
	Captures the link's packets in a pcap file or a FIFO. Only the command
	supports this option.

## Options for particular kinds

*listen*
	For *ring*. This end creates the socket and waits for clients, which makes
	it the backend. Exactly one process on a _PATH_ must have this option.
	*vhost* and *stream* accept it too, and listen by default.

	A listening ring serves up to 1,000 clients at once. Each needs an *addr* of
	its own, and a client whose address is taken is refused with a message.
	Clients share no memory with each other, and cannot reach each other unless
	the listener is *sheaf-switch*(1).

*rx-copy*
	For *ring*. The backend sends through Xen's standard receive ring, which
	costs one more copy.

*standard*
	For *ring*. The link uses Xen's protocol without any extension. This implies
	*rx-copy*, and needs one grant for each page.

*connect*
	For *vhost* and *stream*. Sheaf connects to a socket that the virtual machine
	monitor has created, instead of creating the socket itself.

*fd*=_N_
	For *tap* and *tun*. Sheaf uses a duplicate of the open descriptor _N_ instead
	of opening the device. Another program must have attached it with IFF_NO_PI
	and IFF_VNET_HDR, in any network namespace. This option requires *mtu*.

*txqueuelen*=_FRAMES_
	For use with *fd*. It tells Sheaf how many frames the device queues before it
	drops any, and does not change the device. The default is 1000 for *tap* and
	500 for *tun*.

*guest-mac*=_MAC_
	For *xen-back*. It sets the MAC address of the guest's interface, which is
	random by default.

## Network emulation (impairment)

These options limit the bandwidth of what the link sends, or add latency, loss
and reordering. Give them to both ends to impair both directions.

*rate*=_RATE_
	Limits the bandwidth to _RATE_ bits a second, from 1K to 1000G. K, M and G are
	powers of 1000, and may be followed by "bit" or "bit/s". "Mbps" and "MB/s" are
	refused, because tools disagree about what they mean.

*queue*=_BYTES_
	Sets the size of the queue in front of that bottleneck, from 1500 to 1G. This
	option requires *rate*. K, M and G are powers of 1024, and may be followed by
	"B" or "iB".

*delay*=_TIME_
	Adds a one-way latency of up to 60s. _TIME_ must have one of the units ns, us,
	ms or s.

*loss*=_CHANCE_, *reorder*=_CHANCE_
	Drops or reorders each packet with this probability. _CHANCE_ is 0, or a
	percentage from 0.0001% to 100%, written with the percent sign.

*seed*=_N_
	Sets the 64-bit seed that decides which packets are dropped or reordered.

# EXAMPLES

```
ring:/tmp/sheaf.sock,listen,addr=192.0.2.1/24
tap:tap0,addr=192.0.2.2/24,addr=2001:db8::2/64,gw=192.0.2.1
tun:tun0,addr=192.0.2.2/24,delay=11ms,rate=1G,loss=0.1%
```

# NOTES

In Sheaf's source, docs/links.md shows how to set up a TAP device, and
docs/impairment.md describes how a network is emulated.

# SEE ALSO

*sheaf*(1), *sheaf_link_open*(3), *sheaf*(7)
