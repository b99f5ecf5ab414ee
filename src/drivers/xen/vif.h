/* The keys that make a guest's interface exist, which otherwise the toolstack writes. */
#ifndef DRIVERS_XEN_VIF_H
#define DRIVERS_XEN_VIF_H

#include "config/spec.h"
#include "drivers/xen/device.h"

/*
 * Makes an interface in the spec's domain, or takes over one whose Sheaf was killed. Names the
 * end's folders, if it has written to them.
 */
int xen_vif_create(struct xen_device *device, const struct spec *spec, struct sheaf_error *error);
void xen_vif_remove(struct xen_device *device);

#endif
