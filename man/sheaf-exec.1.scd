sheaf-exec(1)

# NAME

sheaf-exec - run an unmodified program with its sockets on Sheaf, by LD_PRELOAD

# SYNOPSIS

*sheaf exec* *--link* _SPEC_... [_OPTION_]... [--] _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

*sheaf exec* runs _COMMAND_ with a library in *LD_PRELOAD*. The library moves the
program's TCP and UDP sockets, and its POSIX AIO on them, to a TCP/IP stack
inside the same process. Over a ring link, which needs no privilege, this gives
two local programs lower latency and more throughput than the kernel's loopback.
Addresses that the links do not route, and all other descriptors, stay with the
kernel.

A blocking read and an *aio_read*(3) receive their payload directly into the
program's buffer (direct placement).

What is not supported fails with a message on stderr. That includes a statically
linked program, and the use of a socket across *fork*(2) or *exec*(3).

Whatever the program wrote before it ended is still delivered, however late the
peer reads it. The program does not wait for that. A background process called
*sheaf-linger* delivers the rest and then exits. The next program can use the
same links meanwhile. SIGTERM makes that process reset its connections.

# OPTIONS

*--link* _SPEC_
	Use this link, which must have an *addr*. Repeat the option for up to 16
	links. See *sheaf-link*(7). Xen links and *pcap* are not available here.

*--stats* _FILE_
	When the program ends, write the stack's counters to _FILE_ as JSON.

*-h*, *--help*
	Print the options and exit.

# ENVIRONMENT

*LD_PRELOAD*
	The library is added at the end, after any that are named already.

*SHEAF_EXEC*
	This passes the settings to the library. If _COMMAND_ starts another program
	with this variable set to nothing, that program uses the kernel's network.

# EXIT STATUS

The status is that of _COMMAND_, except in these cases:

*1*
	The command could not be started for a cause that is not listed below. Or it
	exited with 0, but the link's peer went away before it had everything that
	the command wrote, and no socket call had reported that.

*2*
	The command line is wrong.

*126*
	The command cannot be run, or would not load the library.

*127*
	The command was not found.

# NOTES

docs/exec.md, in Sheaf's source, lists the calls and socket options that are
supported and those that are not.

# SEE ALSO

*sheaf*(1), *sheaf-link*(7), *sheaf-run*(1), *sheaf-stat*(1), *sheaf*(7)
