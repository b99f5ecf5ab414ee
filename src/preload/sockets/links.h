/* The process's one stack, on the links that `sheaf exec` named. They are opened on first need. */
#ifndef PRELOAD_SOCKETS_LINKS_H
#define PRELOAD_SOCKETS_LINKS_H

#include <sheaf/host.h>

/*
 * These three need no lock and open nothing: they go by the specs. Without specs, as when the
 * library is loaded by other means, all are false.
 */

/* Whether a link's network holds `address`, or a gw= leads there. Never for loopback or "any". */
bool links_route(const struct sheaf_address *address);

/* Whether it is one of the links' own addresses. */
bool links_own(const struct sheaf_address *address);

/* Whether any link has an address of this family: AF_INET or AF_INET6. */
bool links_have_family(int family);

/*
 * Inside. Opens the links if need be, without dropping the lock. A ring may come up later. If they
 * cannot be opened, or another process has them, it says why and returns -ENETDOWN.
 */
int links_open(struct sheaf_stack **stack);

/* Inside. NULL until they are open, and again in the child of a fork. */
struct sheaf_stack *links_stack(void);

/* Inside. Whether the links have had a peer and now have none, not even one that is paused. */
bool links_have_lost_peers(void);

/* Inside. The program has been given a stream's error, and its own status will say the rest. */
void links_mark_losses_reported(void);

#endif
