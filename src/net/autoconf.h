/* What an interface learns from IPv6 routers, and the addresses that it makes for itself. */
#ifndef NET_AUTOCONF_H
#define NET_AUTOCONF_H

#include "net/internal.h"

/* On one interface. Past them, what is new is ignored and what is known is kept. */
#define AUTOCONF_ROUTERS_MAX 8
#define AUTOCONF_PREFIXES_MAX 16
#define AUTOCONF_ROUTES_MAX 32    /* through routers, besides the default routes */
#define AUTOCONF_ADDRESSES_MAX 16 /* the link-local one included */

void autoconf_init(struct interface *interface);

/* Makes the link-local address, and asks for routers. -ENOMEM. */
int autoconf_start(struct interface *interface);

/* Goes back to the default parameters and asks for routers. Addresses and routes live on. */
void autoconf_restart(struct interface *interface);

void autoconf_take_advertisement(struct interface *interface, const struct ip_address *router,
                                 const struct nd_message *message);
void autoconf_forget_router(struct interface *interface, const struct ip_address *router);

/* Tries another in place of a generated address that is a duplicate. It may free `local`. */
void autoconf_replace(struct local_address *local);

#endif
