sheaf_connect(3)

# NAME

sheaf_connect - connect a socket to a peer

# SYNOPSIS

```
#include <sheaf/core.h>

int sheaf_connect(struct sheaf_socket *socket,
                  const struct sheaf_endpoint *remote);
```

# DESCRIPTION

For a TCP socket, *sheaf_connect*() starts the handshake and returns at once.
The socket's handler later gets *SHEAF_WRITABLE* if it succeeds, or
*SHEAF_FAILED*. The connection timeout is 127 s, unless *SHEAF_USER_TIMEOUT* is
set. The program may send data and post reads without waiting for the handshake.

For a UDP socket, the call sets the peer. The socket then receives only that
peer's datagrams, and reports ICMP errors. Calling it again changes the peer.

A socket that is not bound gets an ephemeral port, and a source address that
suits the route. A stack can connect to its own addresses only if it has a
loopback link, which *sheaf-link*(7) calls *loop*.

# RETURN VALUE

The call returns 0 on success, and a negated errno on failure. If a TCP
handshake fails later, *sheaf_socket_error*(3) says why.

# ERRORS

*-ENETUNREACH*
	There is no route, or a TCP socket was given a broadcast or multicast
	address. If the stack has several links, a link-local address needs the
	endpoint's _link_ field.

*-EADDRNOTAVAIL*
	The link has no source address, or TCP has no ephemeral port left for this
	peer.

*-EADDRINUSE*
	A connection with the same addresses and ports exists, or UDP has no free
	port.

*-EAFNOSUPPORT*
	The socket is bound to an address of the other family.

*-EINVAL*
	The port is 0, the address is unspecified, or the TCP socket is listening or
	its connection has ended.

*-EALREADY*, *-EISCONN*
	The TCP socket is already connecting, or already connected.

# SEE ALSO

*sheaf_socket_new*(3), *sheaf_bind*(3), *sheaf_send*(3),
*sheaf_endpoint_parse*(3), *sheaf-link*(7), *sheaf*(7)
