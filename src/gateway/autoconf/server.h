/* Configures a guest's network through DHCP and router advertisements, and learns its address. */
#ifndef GATEWAY_AUTOCONF_SERVER_H
#define GATEWAY_AUTOCONF_SERVER_H

#include "gateway/guest.h"

int autoconf_server_start(struct guest *guest);

/* Accepts NULL. */
void autoconf_server_free(struct autoconf_server *server);

/* The guest's current address, to which published ports forward. */
struct sheaf_address autoconf_guest_address(const struct autoconf_server *server,
                                            enum family family);

/* The guest has gone, and with it the IPv6 address that it chose. */
void autoconf_server_forget(struct autoconf_server *server);

/* Its network has gained IPv6. */
void autoconf_server_start_ipv6(struct autoconf_server *server);

#endif
