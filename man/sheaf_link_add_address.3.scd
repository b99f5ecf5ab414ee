sheaf_link_add_address(3)

# NAME

sheaf_link_add_address, sheaf_link_set_gateway, sheaf_link_add_route - add IP
addresses and routes to a link

# SYNOPSIS

```
#include <sheaf/core.h>

int sheaf_link_add_address(struct sheaf_link *link,
                           const struct sheaf_address *address,
                           unsigned prefix_length);
int sheaf_link_set_gateway(struct sheaf_link *link,
                           const struct sheaf_address *gateway);
int sheaf_link_add_route(struct sheaf_link *link,
                         const struct sheaf_address *prefix,
                         unsigned prefix_length,
                         const struct sheaf_address *gateway);
```

# DESCRIPTION

*sheaf_link_add_address*() adds an address to a link, together with a route to
that address's subnet. _prefix_length_ counts in the address's own family, so it
is 24 for a usual IPv4 subnet. An Ethernet link also configures IPv6 addresses
by itself, from router advertisements (SLAAC). There is no DHCP client.

*sheaf_link_set_gateway*() sets the link's default route for the gateway's
address family, and replaces any earlier one. The gateway must be in one of the
link's subnets, or be link-local.

*sheaf_link_add_route*() adds a route to _prefix_ through such a gateway. If
_gateway_ is NULL, the prefix is directly on the link. The route with the
longest matching prefix wins, and bits past _prefix_length_ are ignored. To send
all traffic into a tunnel that has no gateway, add routes to 0.0.0.0 and :: with
a length of 0.

Addresses and routes last until the link is closed. The arguments are copied.

# RETURN VALUE

These calls return 0 on success, and a negated errno on failure.

# ERRORS

*-EINVAL*
	The address or the gateway is not a host's unicast address, the gateway is
	the link's own address or is not of the prefix's family, or _prefix_length_
	is too long. Adding a route to a loopback link also gives this error.

*-EEXIST*
	The stack already has that address, or the link already has that route.

*-ENETUNREACH*
	The gateway is not on this link.

*-ENOSPC*
	The link already has 64 addresses, or the stack already has 1,048,576
	routes.

*-ENOMEM*
	The stack is out of memory.

# SEE ALSO

*sheaf_address_parse*(3), *sheaf_link_new*(3), *sheaf-link*(7), *sheaf*(7)
