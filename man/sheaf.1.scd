sheaf(1)

# NAME

sheaf - a zero-copy TCP/IP stack in user space

# SYNOPSIS

*sheaf* _COMMAND_ [_OPTION_]...++
*sheaf* *--help* | *--version*

# COMMANDS

*sheaf-run*(1)
	Run a command in a network of its own, without root.

*sheaf-gateway*(1)
	Be that network for virtual machines and other guests.

*sheaf-exec*(1)
	Run an unmodified program with its sockets on Sheaf.

*sheaf-perf*(1)
	Measure throughput, with iperf3's protocol and flags.

*sheaf-nc*(1)
	Carry stdin and stdout over one connection.

*sheaf-stat*(1)
	Show the rates, copies, drops and connections of a running Sheaf.

*sheaf-switch*(1)
	Bridge links, or route between them.

Called as *slirp4netns* or *pasta*, the command stands in for that tool: see
*sheaf-slirp4netns*(1) and *sheaf-pasta*(1).

# OPTIONS

*-h*, *--help*
	List the commands. After a command, list its options.

*--version*
	Print the version.

# DESCRIPTION

Each run has a stack of its own, on the links that *--link* names;
*sheaf-link*(7) says how to write them. An error is one line on stderr, with
cause and cure, in which control characters and malformed UTF-8 show as "?".
SIGINT, SIGTERM and SIGHUP stop a command cleanly; the last unless it is ignored,
as under *nohup*(1).

For *sheaf perf* and *sheaf nc*:

- A _HOST_ is a numeric IPv4 or IPv6 address. A link-local one has no zone, and
  needs a single link.
- They take up to 16 links. With several, data is sent from ordinary memory,
  which on a ring costs one more copy.
- A link that goes down is reported with its reason, unless the peer had said
  that it was done. So is its return.
- A client waits up to 10 s for the other end of a ring link, 5 s for an IPv6
  address and route from a router, and 5 s for a link that went down in
  mid-connection.
- A peer that is stopped, by Ctrl-Z, a debugger or a paused virtual machine, is
  waited for without limit, unless *-w* or *--rcv-timeout* sets one. A peer that
  is killed resets its connections at once.

# EXIT STATUS

0 if done, 1 if it failed, 2 for wrong usage or a wrong link spec. *sheaf run*
and *sheaf exec* pass on their command's.

# SEE ALSO

*sheaf-link*(7), *sheaf*(7)
