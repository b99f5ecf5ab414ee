/* The two roles of a netif device. */
#ifndef DRIVERS_NETIF_XENBUS_H
#define DRIVERS_NETIF_XENBUS_H

#include "drivers/netif/netif.h"

extern const struct netif_role netif_frontend;
extern const struct netif_role netif_backend;

#endif
