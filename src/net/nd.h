/* Implements IPv6 neighbour discovery (RFC 4861) and duplicate address detection (RFC 4862). */
#ifndef NET_ND_H
#define NET_ND_H

#include "net/input.h"

/* Gets a private copy of an NDP message. Returns false if it is invalid. */
bool nd_input(const struct inbound *inbound, const uint8_t *bytes, size_t length);

/* A probe goes to the neighbour itself, and any other solicitation to its solicited-node group. */
void nd_solicit(struct interface *interface, const struct ip_address *target, bool is_probe);
void nd_solicit_routers(struct interface *interface);

void nd_detect_duplicate(const struct local_address *local);

/* Sends an unsolicited advertisement, which replaces the link address that others have cached. */
void nd_announce(const struct local_address *local);

/* ---- Autoconfiguration: autoconf.c ---- */

/* The limits of one interface. Beyond them, new entries are ignored and known ones are kept. */
#define AUTOCONF_ROUTERS_MAX 8
#define AUTOCONF_PREFIXES_MAX 16
#define AUTOCONF_ROUTES_MAX 32    /* through routers, besides the default routes */
#define AUTOCONF_ADDRESSES_MAX 16 /* the link-local one included */

/* Makes the link-local address, and solicits routers. Fails with -ENOMEM. */
int autoconf_start(struct interface *interface);

/* Sets the default parameters, and solicits routers if it has an address. What it has stays. */
void autoconf_reset(struct interface *interface);

void autoconf_take_advertisement(struct interface *interface, const struct ip_address *router,
                                 const struct nd_message *message);
void autoconf_forget_router(struct interface *interface, const struct ip_address *router);

/* Replaces a generated address that is a duplicate with another. It may free `local`. */
void autoconf_replace(struct local_address *local);

/* ---- Multicast Listener Discovery: mld.c ---- */

bool mld_is_listening(const struct interface *interface, const struct ip_address *group);

/* Reports the address's solicited-node group. */
void mld_join(const struct local_address *local);

/* Leaves the group of an address that was removed, unless another address needs it. */
void mld_leave(struct interface *interface, const struct ip_address *address);

/* Gets a private copy of a query. Returns false if it is invalid. */
bool mld_input(const struct inbound *inbound, const uint8_t *bytes, size_t length);

#endif
