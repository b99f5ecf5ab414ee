/* What the links to virtual machines share: meeting one, and saying why there is none. */
#ifndef DRIVERS_MACHINE_H
#define DRIVERS_MACHINE_H

#include "link/link.h"
#include "os/rendezvous.h"

#define MACHINE_AWAITED "waiting for a virtual machine"

/* As rendezvous_next(). What stands in the way becomes the link's reason for being down. */
int machine_meet(struct link_queue *link, struct rendezvous *rendezvous, bool busy);

#endif
