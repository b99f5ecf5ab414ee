/* The xenbus handshake of a netif frontend and of a backend, which sets up their rings. */
#ifndef DRIVERS_NETIF_XENBUS_H
#define DRIVERS_NETIF_XENBUS_H

#include "drivers/netif/netif.h"

extern const struct netif_role netif_frontend;
extern const struct netif_role netif_backend;

#endif
