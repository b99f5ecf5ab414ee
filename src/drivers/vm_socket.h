/* What the links to virtual machines share: meeting one, and saying why there is none. */
#ifndef DRIVERS_VM_SOCKET_H
#define DRIVERS_VM_SOCKET_H

#include "link/link.h"
#include "os/unix_connector.h"

#define MACHINE_AWAITED "waiting for a virtual machine"

/* As unix_connector_next(). What stands in the way becomes the link's reason for being down. */
int machine_meet(struct link_queue *link, struct unix_connector *unix_connector, bool busy);

#endif
