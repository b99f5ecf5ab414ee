sheaf_stack_stats(3)

# NAME

sheaf_stack_stats, sheaf_stack_counter - get a stack's statistics and counters

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_stats {
    size_t size;
    uint64_t bytes_sent;
    uint64_t bytes_received;
    uint64_t bytes_copied;
    uint64_t bytes_placed;
    uint64_t frames_sent;
    uint64_t frames_received;
    uint64_t frames_dropped;
    uint64_t memory_used;
};

int sheaf_stack_stats(const struct sheaf_stack *stack,
                      struct sheaf_stats *stats);
const char *sheaf_stack_counter(const struct sheaf_stack *stack,
                                size_t index, uint64_t *value);
```

# DESCRIPTION

*sheaf_stack_stats*() fills in _stats_. The caller must set its _size_ first.
Every field but _memory_used_ is a total since the stack was created.

_bytes_sent_, _bytes_received_
	These count the payload that the program has sent and received.

_bytes_copied_
	This counts the payload that the stack has copied, for any reason. It does
	not include the kernel's own copy on a TAP device.

_bytes_placed_
	This counts the payload that went from a link directly into a posted read.

_frames_sent_, _frames_received_, _frames_dropped_
	These count frames. A large TCP frame counts as one.

_memory_used_
	This is the number of bytes that the stack has allocated now.

*sheaf_stack_counter*() reads the detailed counters. It returns the name of
counter number _index_, which starts at 0, and stores its _value_. Counters
whose names start with "copy." count copied bytes by reason, and those that
start with "drop." count dropped frames by reason. The counters are meant for
debugging: their set and their order may change between versions.

# RETURN VALUE

*sheaf_stack_stats*() returns 0 on success, and a negated errno on failure.
*sheaf_stack_counter*() returns a static string, or NULL if _index_ is past the
last counter.

# ERRORS

*-EINVAL*
	_size_ is too small.

# SEE ALSO

*sheaf_tcp_info*(3), *sheaf-stat*(1), *sheaf*(7)
