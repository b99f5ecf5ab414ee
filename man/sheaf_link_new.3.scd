sheaf_link_new(3)

# NAME

sheaf_link_new, sheaf_link_input, sheaf_link_resume, sheaf_link_set_carrier -
connect a stack to the program's own network driver

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_span {
    const void *data;
    size_t length;
};

struct sheaf_frame {
    const struct sheaf_span *spans;
    size_t span_count;
    uint16_t checksum;
    uint16_t checksum_start;
    uint16_t checksum_offset;
    uint16_t segment_size;
    uint32_t reserved[2];
};

struct sheaf_link_options {
    size_t size;
    int (*transmit)(void *context,
                    const struct sheaf_frame *frame);
    void *context;
    uint32_t flags;
    uint32_t mtu;
    uint8_t mac[8];
};

int sheaf_link_new(struct sheaf_stack *stack,
                   const struct sheaf_link_options *options,
                   struct sheaf_link **link);
int sheaf_link_input(struct sheaf_link *link,
                     const struct sheaf_frame *frames,
                     size_t count);
int sheaf_link_resume(struct sheaf_link *link);
int sheaf_link_set_carrier(struct sheaf_link *link, bool up);
```

# DESCRIPTION

*sheaf_link_new*() adds a link whose driver is the caller: the stack sends
frames through a callback, and the caller passes received frames in. The link is
up from the start. The _options_ are copied.

_size_
	Set this to the size of the struct.

_transmit_, _context_
	The stack calls _transmit_ with _context_ for each frame that it sends. A
	frame has at most *SHEAF_MAX_SPANS* spans. The function returns 0 if it has
	sent the frame. If it returns *-EAGAIN*, the stack stops sending, and offers
	the same frame again after *sheaf_link_resume*(). Any other error drops the
	frame. Nearly any call on the stack may call _transmit_, which must not call
	into that stack.

_flags_
	*SHEAF_LINK_BARE_IP* says that frames are IP packets without an Ethernet
	header, as on a TUN device. *SHEAF_LINK_CHECKSUM* says that _transmit_
	accepts partial checksums (checksum offload). *SHEAF_LINK_SEGMENTATION* says
	that it accepts TCP frames of up to 64 KiB (TCP segmentation offload, TSO),
	and requires *SHEAF_LINK_CHECKSUM*. The stack does in software whatever a
	link does not offload.

_mtu_
	The MTU is from 576 to 65521, and 0 means 1500. IPv6 needs at least 1280.

_mac_
	The first six bytes are the stack's MAC address on this link. Zeros choose a
	random address.

*sheaf_link_input*() passes _count_ received frames to the stack. Handlers run,
and replies are sent, before it returns, so one batch is cheaper than a call for
each frame. An invalid frame is dropped and counted. A received frame may use
any offload, whatever the link's flags are. In both directions, these fields
describe a frame's offloads:

_checksum_
	With *SHEAF_CHECKSUM_COMPLETE*, the TCP or UDP checksum is filled in as on a
	wire, and the receiver verifies it. With *SHEAF_CHECKSUM_VERIFIED*, it is
	filled in and known to be right. With *SHEAF_CHECKSUM_PARTIAL*, the checksum
	field holds only the sum of the pseudo-header, and whoever needs the
	checksum completes it.

_checksum_start_, _checksum_offset_
	For a partial checksum, these are the offset of the transport header in the
	frame, and the offset of the checksum field in that header.

_segment_size_
	If this is not 0, the frame is a large TCP frame, which is to be split into
	segments with this much payload each.

_reserved_
	This must be zeros.

*sheaf_link_set_carrier*() takes the link down or brings it up again. Taking it
down drops the frames that are queued, and makes senders wait.

# OWNERSHIP

In both directions, a frame and its bytes are valid only during the call that
passes them. The stack copies received payload into a posted read, or else into
its own memory. The link belongs to the stack, and lasts until
*sheaf_link_close*(3).

# RETURN VALUE

On success, *sheaf_link_input*() returns the number of frames that it took, and
the other calls return 0. On failure they return a negated errno.

# ERRORS

*-EINVAL*
	*sheaf_link_new*() was given no _transmit_, an MTU out of range, a multicast
	_mac_, segmentation without checksum offload, or a _size_ that is too small.
	Any other call was given a link that is not from *sheaf_link_new*().

*-E2BIG*
	A flag or a field is set that this version does not know.

*-ENOSPC*
	The stack already has 1,024 links.

*-ENOMEM*
	The stack is out of memory.

*-EBUSY*
	*sheaf_link_input*() was called from one of the stack's handlers.

# SEE ALSO

*sheaf_link_add_address*(3), *sheaf_link_open*(3), *sheaf_stack_poll*(3),
*sheaf_intercept*(3), *sheaf*(7)
