/* What is known of a packet on its way up through IP. */
#ifndef NET_INBOUND_H
#define NET_INBOUND_H

#include "net/net.h"

#define INBOUND_HEADERS_MAX 512

struct inbound {
    struct ip_info ip_info; /* its `header` is `headers` */
    uint8_t hop_limit;
    bool had_fragment_header;
    bool router_alert;
    _Alignas(uint64_t) uint8_t headers[INBOUND_HEADERS_MAX];
};

#endif
