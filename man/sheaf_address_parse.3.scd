sheaf_address_parse(3)

# NAME

sheaf_address_parse, sheaf_address_format, sheaf_address_is_ipv4 - convert IP
addresses to and from text

# SYNOPSIS

```
#include <sheaf/host.h>

struct sheaf_address {
    uint8_t bytes[16];
};

int sheaf_address_parse(const char *text,
                        struct sheaf_address *address);
const char *sheaf_address_format(
    const struct sheaf_address *address,
    char text[SHEAF_ADDRESS_TEXT_SIZE]);
bool sheaf_address_is_ipv4(const struct sheaf_address *address);
```

# DESCRIPTION

A _struct sheaf_address_ holds an IPv4 or IPv6 address as 16 bytes in network
byte order. An IPv4 address is stored in its mapped form (::ffff:a.b.c.d), so
its own four bytes come last. An address of all zeros is the wildcard, which
stands for any address of either family.

*sheaf_address_parse*() reads a numeric IPv4 or IPv6 address, without brackets,
spaces or a port. It does not resolve host names.

*sheaf_address_format*() writes an address into _text_, which must have room for
*SHEAF_ADDRESS_TEXT_SIZE* bytes.

*sheaf_address_is_ipv4*() returns whether the address is an IPv4 address.

These functions are thread-safe.

# RETURN VALUE

*sheaf_address_parse*() returns 0 on success. On failure it returns a negated
errno, and leaves _address_ unchanged. *sheaf_address_format*() returns _text_.

# ERRORS

*-EINVAL*
	_text_ is not a numeric IP address.

# SEE ALSO

*sheaf_endpoint_parse*(3), *sheaf*(7)
