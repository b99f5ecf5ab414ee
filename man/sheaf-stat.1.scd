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
its gateway. Only the user that a process runs as may read it.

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
	Also list the links, with their use of rings and grants.

*-t*, *--connections*
	Also list the TCP connections, but not listeners or TIME-WAIT.

*-J*, *--json*
	Write each report as one line of JSON.

*-h*, *--help*
	List the options.

# NOTES

docs/monitoring.md, in Sheaf's source, explains each column and JSON key.

# SEE ALSO

*sheaf*(1), *sheaf_stack_stats*(3), *sheaf*(7)
