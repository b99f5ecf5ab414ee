sheaf-stat(1)

# NAME

sheaf-stat - show live statistics of a running Sheaf

# SYNOPSIS

*sheaf stat* [_PID_] [_OPTION_]...

# DESCRIPTION

*sheaf stat* monitors a running Sheaf process, and prints a line for each
interval until that process exits. The line shows packets and bytes in each
direction, dropped frames, retransmitted segments, copies per byte, and the
share of payload that went straight into a posted read.

_PID_ is needed only if several Sheaf processes of yours are running. Without it
they are then listed, and the status is 2. For *sheaf run*, give that process or
its gateway. For *sheaf exec --link*, give the program or its *sheaf-stack*
process. Only the user that a process runs as may read it.

## Programs under sheaf exec

For programs that run under *sheaf-exec*(1) without *--link*, each report instead
lists the TCP connections, and says which are accelerated and why the others are
not. The first report comes at once. It covers _PID_ and its descendants. Without
a _PID_ it covers all such programs, provided that *--local* is given or that no
other Sheaf is running. You see your own programs, and root sees everybody's.
*-d*, *-k* and *-l* do not apply to them.

# OPTIONS

*-i*, *--interval* _SECONDS_
	Report this often, from 0.01 to 86400 seconds. The default is 1.

*-c*, *--count* _COUNT_
	Exit after this many intervals.

*-d*, *--drops*
	Also show the dropped frames by reason.

*-k*, *--counters*
	Also show every counter that is not 0, since the process began.

*-l*, *--links*
	Also list the links, with their use of rings and grants. Each client of a
	listening ring has a line of its own.

*-t*, *--connections*
	Also list the TCP connections, but not listeners or TIME-WAIT. Without
	this option, programs under *sheaf exec* show their first 20 in the table,
	and none in JSON.

*-L*, *--local*
	Show programs under *sheaf exec* without *--link*, even if a process with a
	stack is running too.

*-J*, *--json*
	Write each report as one line of JSON.

*-h*, *--help*
	List the options.

# NOTES

docs/monitoring.md, in Sheaf's source, explains each column and JSON key.

# SEE ALSO

*sheaf*(1), *sheaf-exec*(1), *sheaf_stack_stats*(3), *sheaf*(7)
