sheaf(1)

# NAME

sheaf - a zero-copy TCP/IP stack in user space

# SYNOPSIS

*sheaf* _COMMAND_ [_OPTION_]...++
*sheaf* *--help* | *--version*

# COMMANDS

*sheaf-run*(1)
	Run a command in its own network namespace, without root, with an allowlist
	and port forwarding.

*sheaf-gateway*(1)
	Give virtual machines and other guests a network, with NAT, DHCP and DNS.

*sheaf-exec*(1)
	Speed up local TCP for an unmodified program, through LD_PRELOAD.

*sheaf-perf*(1)
	Measure throughput, with iperf3's protocol and options.

*sheaf-nc*(1)
	Copy stdin and stdout over one connection, as netcat does.

*sheaf-stat*(1)
	Show the traffic, copies, drops and connections of a running Sheaf.

*sheaf-switch*(1)
	Bridge links, or route between them.

When it is called as *slirp4netns* or *pasta*, the command is a drop-in
replacement for that tool: see *sheaf-slirp4netns*(1) and *sheaf-pasta*(1).

# OPTIONS

*-h*, *--help*
	List the commands. After a command, list its options.

*--version*
	Print the version.

# DESCRIPTION

Each run has a stack of its own, on the links that *--link* names;
*sheaf-link*(7) says how to write them. An error is one line on stderr, which
names the cause and the cure. In it, control characters and malformed UTF-8 show
as "?". SIGINT, SIGTERM and SIGHUP stop a command cleanly. SIGHUP stays ignored
if it was, as under *nohup*(1).

For *sheaf perf* and *sheaf nc*:

- A _HOST_ is a numeric IPv4 or IPv6 address. A link-local one has no zone, and
  needs a single link.
- They take up to 16 links. With several, data is sent from ordinary memory,
  which on a ring costs one more copy.
- A link that goes down is reported with its reason, unless the peer had said
  that it was done. A link that comes up again is reported too.
- A client waits up to 10 s for the other end of a ring link, 5 s for an IPv6
  address and route from a router, and 5 s for a link that goes down during a
  connection.
- A peer that is stopped, by Ctrl-Z, a debugger or a paused virtual machine, is
  waited for without limit, unless *-w* or *--rcv-timeout* sets one. A peer that
  is killed resets its connections at once.

# EXIT STATUS

The status is 0 on success, 1 on failure, and 2 for wrong usage or a wrong link
spec. *sheaf run* and *sheaf exec* exit with the status of the command that they
ran.

# SEE ALSO

*sheaf-link*(7), *sheaf*(7)
