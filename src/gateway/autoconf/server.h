/* Configures a guest's network through DHCP and router advertisements, and learns its address. */
#ifndef GATEWAY_AUTOCONF_SERVER_H
#define GATEWAY_AUTOCONF_SERVER_H

#include "gateway/guest.h"

int autoconf_server_start(struct guest *guest);

/* Accepts NULL. */
void autoconf_server_free(struct autoconf_server *server);

/* The guest has gone, and with it the IPv6 address that it chose. */
void autoconf_server_forget(struct autoconf_server *server);

/* Its network has gained IPv6. */
void autoconf_server_start_ipv6(struct autoconf_server *server);

/* ---- dhcp.c ---- */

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
