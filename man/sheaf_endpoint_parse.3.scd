sheaf_endpoint_parse(3)

# NAME

sheaf_endpoint_parse, sheaf_endpoint_format, sheaf_endpoint_to_sockaddr,
sheaf_endpoint_from_sockaddr - convert an address and port to and from text or a
sockaddr

# SYNOPSIS

```
#include <sheaf/host.h>

struct sheaf_endpoint {
    struct sheaf_address address;
    uint16_t port;
    uint16_t link;
};

int sheaf_endpoint_parse(const char *text,
                         struct sheaf_endpoint *endpoint);
const char *sheaf_endpoint_format(
    const struct sheaf_endpoint *endpoint,
    char text[SHEAF_ENDPOINT_TEXT_SIZE]);
int sheaf_endpoint_to_sockaddr(
    const struct sheaf_endpoint *endpoint,
    struct sockaddr *address, socklen_t size);
int sheaf_endpoint_from_sockaddr(const struct sockaddr *address,
                                 socklen_t length,
                                 struct sheaf_endpoint *endpoint);
```

# DESCRIPTION

An endpoint is an IP address and a _port_, which is in host byte order. For a
link-local address, _link_ is the *sheaf_link_index*(3) of its link, like an
IPv6 scope id; a stack with only one link does not need it. For any other
address, _link_ is 0.

*sheaf_endpoint_parse*() reads the following forms. The last two stand for the
wildcard address.

```
192.0.2.1:80   [2001:db8::1]:80   [fe80::1%2]:80   :80   80
```

*sheaf_endpoint_format*() writes one of the first three forms into _text_, which
must have room for *SHEAF_ENDPOINT_TEXT_SIZE* bytes.

*sheaf_endpoint_to_sockaddr*() writes a _struct sockaddr_in_ for an IPv4
endpoint, and a _struct sockaddr_in6_ for any other, into the _size_ bytes at
_address_. *sheaf_endpoint_from_sockaddr*() reads either type. Sheaf numbers its
links independently of the kernel's interfaces, so neither call converts between
_link_ and _sin6_scope_id_.

These functions are thread-safe.

# RETURN VALUE

*sheaf_endpoint_format*() returns _text_. On success,
*sheaf_endpoint_to_sockaddr*() returns the length that it wrote, and the other
calls return 0. On failure they return a negated errno, and write nothing.

# ERRORS

*-EINVAL*
	_text_ has none of the forms, or _length_ is too short for the family.

*-EAFNOSUPPORT*
	The family is neither *AF_INET* nor *AF_INET6*.

*-ENOSPC*
	_size_ is too small.

# SEE ALSO

*sheaf_address_parse*(3), *sheaf_bind*(3), *sheaf_connect*(3), *sheaf*(7)
