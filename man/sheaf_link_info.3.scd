sheaf_link_info(3)

# NAME

sheaf_link_info, sheaf_link_index, sheaf_link_is_up, sheaf_link_watch - get the
state of a link, and watch for changes

# SYNOPSIS

```
#include <sheaf/core.h>

struct sheaf_link_info {
    size_t size;
    const char *down_reason;
    uint32_t flags;
    uint32_t mtu;
    uint8_t mac[8];
};

typedef void sheaf_link_handler(struct sheaf_link *link,
                                const char *reason,
                                void *context);

int sheaf_link_info(const struct sheaf_link *link,
                    struct sheaf_link_info *info);
uint16_t sheaf_link_index(const struct sheaf_link *link);
bool sheaf_link_is_up(const struct sheaf_link *link);
void sheaf_link_watch(struct sheaf_link *link,
                      sheaf_link_handler *handler, void *context);
```

# DESCRIPTION

*sheaf_link_info*() fills in _info_. The caller must set its _size_ first.

_down_reason_
	This says why the link is down. It is NULL if the link is up.

_flags_, _mtu_
	These mean what they do for *sheaf_link_new*(3). They may change when a peer
	connects.

_mac_
	The first six bytes are the stack's MAC address on this link. They are zeros
	if the link carries bare IP packets.

*sheaf_link_index*() returns the link's interface index in its stack, which
starts at 1. An endpoint with a link-local address needs it. The index of a
closed link is reused.

*sheaf_link_watch*() sets a handler that is called when the link goes up or
down. A NULL _handler_ removes it. The handler's _reason_ says why the link is
down, and is NULL when it has come up. The handler is called again if the link
stays down for a different reason. It is not called for the current state, which
*sheaf_link_is_up*() returns.

When the peer of a ring, vhost, stream or Xen link goes away, or a TAP device is
deleted, the connections through that link fail with *ECONNRESET* before the
handler runs. Data that they had received can still be read. Connections through
*sheaf switch* first wait 5 s for the switch to be restarted. If a peer is only
stopped or paused, its connections stay open for as long as it exists, unless
*SHEAF_USER_TIMEOUT* is set.

A link that is down keeps its addresses and routes, and its senders wait. This
loop waits until a link is up:

```
while (!sheaf_link_is_up(link) && sheaf_now() < deadline)
    sheaf_loop_run(loop, deadline);
```

# OWNERSHIP

_reason_ is valid until the handler returns, and _down_reason_ until the next
call on the stack.

# RETURN VALUE

*sheaf_link_info*() returns 0 on success, and a negated errno on failure.

# ERRORS

*-EINVAL*
	_size_ is too small.

# SEE ALSO

*sheaf_link_open*(3), *sheaf_link_new*(3), *sheaf*(7)
