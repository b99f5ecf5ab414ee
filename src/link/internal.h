/* Private to this folder: the queue of frames that are ready for the driver. */
#ifndef LINK_INTERNAL_H
#define LINK_INTERNAL_H

#include "link/link.h"

/* Takes a frame that backlog_admit() passed, and does the offloads that the driver lacks. */
void backlog_add(struct link_queue *link, struct packet *packet);

/* Checks a frame against the MTU and its offload fields. If it fails, it is dropped, counted. */
bool backlog_admit(struct link_queue *link, struct packet *packet);

/* Gives the driver what it will take. What it leaves stops holding a peer's memory. */
void backlog_transmit(struct link_queue *link);

/* Fits what is queued to abilities that have changed. */
void backlog_refit(struct link_queue *link);

#endif
