sheaf-exec(1)

# NAME

sheaf-exec - run an unmodified program with its sockets on Sheaf

# SYNOPSIS

*sheaf exec* *--link* _SPEC_... [_OPTION_]... [--] _COMMAND_ [_ARGUMENT_]...

# DESCRIPTION

_COMMAND_ runs with a preloaded library, which puts its TCP and UDP sockets, and
its POSIX AIO on them, on a stack inside that process. Addresses that the links
do not route, and all other descriptors, stay the kernel's. On a ring link it
needs no privilege.

A blocking read and an *aio_read*(3) have their payload placed straight in the
program's buffer. What cannot work fails with the reason: a static program, or a
socket that is used across *fork*(2) or *exec*(3).

What the program wrote before it ended is delivered, however late the reader is.
The program does not wait for that: a process called *sheaf-linger* does, and
ends by itself. The next program can use the same links meanwhile. SIGTERM makes
that process reset its connections.

# OPTIONS

*--link* _SPEC_
	A link to use, with an *addr*; up to 16. See *sheaf-link*(7). There are no
	Xen links and no *pcap* here.

*--stats* _FILE_
	Write the stack's counters there at the end, as JSON.

*-h*, *--help*
	List the options.

# EXIT STATUS

The command's; 127 if it is not found, and 126 if it cannot run, or would not
load the library. 1 if it cannot be started for another cause, or in place of 0
if the link's other end vanished before it had what the command wrote and no
call told the command so. 2 for wrong usage.

# NOTES

docs/exec.md, in Sheaf's source, lists what is supported and what is not.

# SEE ALSO

*sheaf*(1), *sheaf-link*(7), *sheaf-run*(1), *sheaf-stat*(1), *sheaf*(7)
