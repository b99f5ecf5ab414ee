/* Links to real Xen domains. They are the command's, because they need Xen's libraries. */
#ifndef DRIVERS_XEN_XEN_H
#define DRIVERS_XEN_XEN_H

#include "config/link_open.h"

/* For link_register_xen(). */
link_opener xen_link_open;

#endif
