sheaf-exec(1)

# NAME

sheaf-exec - run an unmodified program with faster sockets, by LD_PRELOAD

# SYNOPSIS

*sheaf exec* [--] _COMMAND_ [_ARGUMENT_]...

*sheaf exec* *--link* _SPEC_... [_OPTION_]... [--] _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

*sheaf exec* runs _COMMAND_ with a library in *LD_PRELOAD*, and the programs that
_COMMAND_ starts inherit it. If one *sheaf exec* runs inside another, only the
inner one applies.

## Without --link

A TCP connection between two programs that both run this way, in one network
namespace, moves through shared memory instead of the kernel's loopback. The
programs keep their addresses and their configuration, and may belong to
different users. *sheaf-stat*(1) shows which connections are accelerated, and
why the others are not.

Everything else works as it does without Sheaf: other clients, remote peers and
UDP. Static, Go and set-user-ID programs, and those built for another C library,
run as usual and are not accelerated.

## With --link

The library moves the
program's TCP and UDP sockets, and its POSIX AIO on them, to a TCP/IP stack
inside the same process. Over a ring link, which needs no privilege, this gives
two local programs lower latency and more throughput than the kernel's loopback.
Addresses that the links do not route, and all other descriptors, stay with the
kernel.

A blocking read and an *aio_read*(3) receive their payload directly into the
program's buffer (direct placement).

Sockets cross *fork*(2), *exec*(3) and *SCM_RIGHTS*, as the kernel's do. Once a
second process uses the links, the stack moves into a process called
*sheaf-stack*, which serves all of them. That is slower, and has no direct
placement.

What is not supported fails with a message on stderr. That includes a _COMMAND_
that is statically linked. Such a program that _COMMAND_ starts uses the kernel's
network, and the connections that it is given.

Whatever the program wrote before it ended is still delivered, however late the
peer reads it. The program does not wait for that. A background process called
*sheaf-linger* delivers the rest and then exits. The next program can use the
same links meanwhile. SIGTERM makes that process reset its connections. If the
program crashes or is killed, its child process *sheaf-standby* sees to this.

# OPTIONS

*--link* _SPEC_
	Use this link, which must have an *addr*. Repeat the option for up to 16
	links. See *sheaf-link*(7). Xen links and *pcap* are not available here.

*--stats* _FILE_
	When the program ends, write the stack's counters to _FILE_ as JSON, even
	if it has changed its user or its root folder since. This needs *--link*.

*-h*, *--help*
	Print the options and exit.

# ENVIRONMENT

*LD_PRELOAD*
	The library is added at the end, after any that are named already. Setting
	it to the path of _libsheaf-local.so_ yourself has the same effect as
	*sheaf exec* without *--link*. A program that _COMMAND_ starts gets the
	library even if the environment is cleared. Without *--link*, setting this
	variable to nothing prevents that.

*SHEAF_EXEC*
	With *--link*, this passes the settings to the library, and a secret that
	admits a process to the links. If _COMMAND_ starts
	another program with this variable set to nothing, that program uses the
	kernel's network.

# FILES

_LIBDIR/sheaf/libsheaf-local.so_, _LIBDIR/sheaf/libsheaf-preload.so_
	The libraries that are preloaded without and with *--link*.

_/var/cache/sheaf_
	If root runs *sheaf exec* from a folder that other users cannot read, such as
	a build under _/root_, a copy of the library is kept here. A server can then
	still load it after it has changed its user.

# EXIT STATUS

The status is that of _COMMAND_, except in these cases:

*1*
	The command could not be started for a cause that is not listed below. Or it
	exited with 0, but the link's peer went away before it had everything that
	the command wrote, and no socket call had reported that.

*2*
	The command line is wrong.

*126*
	The command cannot be run, or with *--link* would not load the library.

*127*
	The command was not found.

# NOTES

In Sheaf's source, docs/local-services.md has examples, and docs/exec.md lists
the calls and socket options that are supported on links.

# SEE ALSO

*sheaf*(1), *sheaf-link*(7), *sheaf-run*(1), *sheaf-stat*(1), *sheaf*(7)
