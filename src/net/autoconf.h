/*
 * IPv6 autoconfiguration learns routes and parameters from router advertisements (RFC 4861 6.3),
 * and makes stateless addresses (SLAAC, RFC 4862).
 */
#ifndef NET_AUTOCONF_H
#define NET_AUTOCONF_H

#include "net/internal.h"

/* The limits of one interface. Beyond them, new entries are ignored and known ones are kept. */
#define AUTOCONF_ROUTERS_MAX 8
#define AUTOCONF_PREFIXES_MAX 16
#define AUTOCONF_ROUTES_MAX 32    /* through routers, besides the default routes */
#define AUTOCONF_ADDRESSES_MAX 16 /* the link-local one included */

void autoconf_init(struct interface *interface);

/* Makes the link-local address, and solicits routers. Fails with -ENOMEM. */
int autoconf_start(struct interface *interface);

/* Restores the default parameters and solicits routers. Addresses and routes stay. */
void autoconf_restart(struct interface *interface);

void autoconf_take_advertisement(struct interface *interface, const struct ip_address *router,
                                 const struct nd_message *message);
void autoconf_forget_router(struct interface *interface, const struct ip_address *router);

/* Replaces a generated address that is a duplicate with another. It may free `local`. */
void autoconf_replace(struct local_address *local);

#endif
