sheaf_link_info(3)

# NAME

sheaf_link_info, sheaf_link_index, sheaf_link_is_up, sheaf_link_watch - the
state of a link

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

*sheaf_link_info*() fills _info_, whose _size_ the caller has set.

_down_reason_
	Why the link is down, or NULL if it is up.

_flags_, _mtu_
	As for *sheaf_link_new*(3). They may change when a peer connects.

_mac_
	The stack's Ethernet address in the first six bytes; zeros on a link of bare
	IP.

*sheaf_link_index*() gives the link's number in its stack, from 1 up, which an
endpoint with a link-local address needs. A closed link's number is used again.

*sheaf_link_watch*() sets a handler for changes, or removes it with NULL. Its
_reason_ says why the link is down, and is NULL when it came up. A link that
stays down is reported again when the reason changes. The present state is not
reported: ask *sheaf_link_is_up*().

When the peer of a ring, vhost, stream or Xen link is gone, or a TAP device is
deleted, the connections through it fail with *ECONNRESET* before the handler
runs. What they had received stays readable. Connections through *sheaf switch*
first wait 5 s for it to be restarted. A peer that is only stopped keeps its
connections for as long as it exists, unless *SHEAF_USER_TIMEOUT* is set.

A link that is down keeps its addresses and routes, and holds senders back. To
wait for one:

```
while (!sheaf_link_is_up(link) && sheaf_now() < deadline)
    sheaf_loop_run(loop, deadline);
```

# OWNERSHIP

_reason_ is lent for the handler's call, and _down_reason_ until the next call
on the stack.

# RETURN VALUE

*sheaf_link_info*() returns 0 or a negated errno.

# ERRORS

*-EINVAL*
	_size_ is too small.

# SEE ALSO

*sheaf_link_open*(3), *sheaf_link_new*(3), *sheaf*(7)
