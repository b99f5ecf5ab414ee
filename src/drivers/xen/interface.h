/* The keys that make a guest's interface exist, which otherwise the toolstack writes. */
#ifndef DRIVERS_XEN_INTERFACE_H
#define DRIVERS_XEN_INTERFACE_H

#include "config/spec.h"
#include "drivers/xen/end.h"

/*
 * Makes an interface in the spec's domain, or takes over one whose Sheaf was killed. Names the
 * end's folders, if it has written to them.
 */
int xen_interface_create(struct xen_end *end, const struct spec *spec, struct sheaf_error *error);
void xen_interface_remove(struct xen_end *end);

#endif
