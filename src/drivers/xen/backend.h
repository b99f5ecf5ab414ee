/* xen-back:DOMID, which gives a guest a new interface and serves it. */
#ifndef DRIVERS_XEN_BACKEND_H
#define DRIVERS_XEN_BACKEND_H

#include "config/link_open.h"

link_opener xen_backend_open;

#endif
