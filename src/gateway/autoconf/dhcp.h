/* Answers DHCP requests (RFC 2131, RFC 2132). It has one address to give, and so keeps no state. */
#ifndef GATEWAY_AUTOCONF_DHCP_H
#define GATEWAY_AUTOCONF_DHCP_H

#include "gateway/network.h"

#define DHCP_SERVER_PORT 67
#define DHCP_CLIENT_PORT 68
#define DHCP_LEASE_SECONDS 86400
#define DHCP_REPLY_MAX 548 /* what every client must take */

enum dhcp_outcome {
    DHCP_SILENT,
    DHCP_REPLY,
    DHCP_DECLINED, /* the client found the address in use */
};

struct dhcp_reply {
    struct sheaf_endpoint destination;
    size_t length;
    uint8_t bytes[DHCP_REPLY_MAX];
};

/* `message` may be any bytes. */
enum dhcp_outcome dhcp_answer(const struct subnet *subnet, uint16_t mtu, const uint8_t *message,
                              size_t length, struct dhcp_reply *reply);

#endif
