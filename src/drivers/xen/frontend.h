/* xen-front:INDEX, which drives one of this guest's interfaces in place of the kernel. */
#ifndef DRIVERS_XEN_FRONTEND_H
#define DRIVERS_XEN_FRONTEND_H

#include "config/link_open.h"

link_opener xen_frontend_open;

#endif
