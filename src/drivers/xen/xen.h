/*
 * Opens a link to a real Xen domain, as netback (xen-back:DOMID) or netfront (xen-front:INDEX). The
 * protocol is in drivers/netif; this folder gives it xenstore, event channels and grants. It needs
 * Xen's libraries, so only the command links it, and puts xen_link_open() in its link_environment.
 */
#ifndef DRIVERS_XEN_XEN_H
#define DRIVERS_XEN_XEN_H

#include "api/links.h"
#include "os/error.h"
#include "os/poller.h"

struct xen_settings {
    bool is_backend;
    uint32_t number;                     /* a backend's guest domain, or a frontend's interface */
    const struct mac_address *guest_mac; /* that a backend gives its guest, or NULL */
    const struct link_settings *link;
};

typedef int xen_link_opener(struct pool *pool, struct poller *poller,
                            const struct xen_settings *settings, struct link_queue **link,
                            struct sheaf_error *error);

xen_link_opener xen_link_open;

#endif
