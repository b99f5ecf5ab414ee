/* Creates a guest's virtual interface (vif) by writing the keys that the toolstack usually does. */
#ifndef DRIVERS_XEN_VIF_H
#define DRIVERS_XEN_VIF_H

#include "drivers/xen/device.h"

/*
 * Makes an interface in the guest, or takes over one whose backend was killed. Once it has written
 * to the device's two directories, their names are set.
 */
int xen_vif_create(struct xen_device *device, const struct xen_settings *settings,
                   struct sheaf_error *error);
void xen_vif_remove(struct xen_device *device);

#endif
