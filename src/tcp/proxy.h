/* TCP's part of stack/proxy.h. */
#ifndef TCP_PROXY_H
#define TCP_PROXY_H

#include "sockbuf/socket.h"

/* An event beside SHEAF_READABLE: the peer has sent a keep-alive, which was not answered. */
#define SOCKET_KEEPALIVE 0x80U

#endif
