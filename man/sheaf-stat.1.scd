sheaf-stat(1)

# NAME

sheaf-stat - show what a running Sheaf does

# SYNOPSIS

*sheaf stat* [_PID_] [_OPTION_]...

# DESCRIPTION

It prints a line for each interval until that process ends: packets and bytes
each way, frames dropped, segments sent again, copies per byte, and the share of
payload that went straight into a posted read.

_PID_ is needed only if you run several Sheafs; without it they are listed, and
the status is 2. For *sheaf run*, give that process or its gateway. Only the
user that a process runs as may read it.

# OPTIONS

*-i*, *--interval* _SECONDS_
	0.01 to 86400; 1 by default.

*-c*, *--count* _COUNT_
	End after this many intervals.

*-d*, *--drops*
	Also show the dropped frames by reason.

*-k*, *--counters*
	Also show every counter that is not 0, since the process began.

*-l*, *--links*
	Also list the links, with their use of rings and grants.

*-t*, *--connections*
	Also list the TCP connections, but not listeners or TIME-WAIT.

*-J*, *--json*
	Write one JSON object a line.

*-h*, *--help*
	List the options.

# NOTES

docs/monitoring.md, in Sheaf's source, explains each column and JSON key.

# SEE ALSO

*sheaf*(1), *sheaf_stack_stats*(3), *sheaf*(7)
