/*
 * Finds the groups of ports that exchange frames, and shares them out among threads. A thread then
 * needs no port of another, so nothing on the forwarding path has a lock or a queue between them.
 *
 * Each datapath records the two links of its latest batches. These samples find every flow that
 * matters, and as a rule miss one that is too rare to keep two groups on one thread.
 */
#ifndef FORWARD_PORT_GROUPS_H
#define FORWARD_PORT_GROUPS_H

#include "forward/forwarder.h"

/* Uses up the samples. Returns how many threads the groups could keep busy. */
unsigned port_groups_find(struct packet_forwarder *forwarder);

/* Sets each port's `thread`, after port_groups_find(). */
void port_groups_assign(struct packet_forwarder *forwarder, unsigned thread_count);

#endif
