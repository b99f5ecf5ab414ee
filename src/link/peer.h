/* Private to this folder: the checks that find a paused peer. */
#ifndef LINK_PEER_H
#define LINK_PEER_H

#include "link/link.h"

/* Asks the driver, brings `peer_paused` up to date, and reports a pause or its end. */
void link_check_peer(struct link_queue *link);

#endif
