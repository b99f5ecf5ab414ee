/* The calls between the files of this folder, for use inside it only. */
#ifndef LINK_INTERNAL_H
#define LINK_INTERNAL_H

#include "link/link.h"

/* ---- transmit.c ---- */

/* Checks a frame and queues it, after the software offloads. It skips the impairment. */
void backlog_add(struct link_queue *link, struct packet *packet);

/* Gives the driver what it will take. Whatever it leaves is copied out of a peer's memory. */
void backlog_transmit(struct link_queue *link);

/* Checks the queued frames again, after the device's capabilities have changed. */
void backlog_recheck(struct link_queue *link);

/* ---- gro.c ---- */

/* Takes the packet. It reaches the layer above by gro_flush() at the latest. */
void gro_receive(struct link_queue *link, struct packet *packet);
void gro_flush(struct link_queue *link);

/* ---- impair.c ---- */

/* Takes a frame that has been checked. */
void impairment_add(struct impairment *impairment, struct packet *packet);

/* Sends the backlog and the frames that are due, for as long as the driver has room. */
void impairment_flush(struct impairment *impairment);

bool impairment_holds_frames(const struct impairment *impairment);
void impairment_drop_all(struct impairment *impairment);

/* It must hold no frames. */
void impairment_free(struct impairment *impairment);

#endif
