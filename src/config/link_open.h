/* The steps of sheaf_link_open(), for those who have a parsed spec or make the driver themselves.
 */
#ifndef CONFIG_LINK_OPEN_H
#define CONFIG_LINK_OPEN_H

#include <sheaf/host.h>

#include "config/spec.h"
#include "drivers/netif/ring_link.h"
#include "os/sigbus_guard.h"

struct ring_settings link_ring_settings(const struct spec *spec);

/* Lets the loop's links map memory that can shrink. The guard outlives the loop. */
void link_allow_shrinking(struct sheaf_loop *loop, struct guard *guard);

typedef int link_opener(struct pool *pool, struct poller *poller, const struct spec *spec,
                        struct link_queue **link, struct failure *failure);

/* Gives the loop the two xen- kinds, whose libraries this one does not depend on. */
void link_register_xen(struct sheaf_loop *loop, link_opener *open_xen);

/* Opens the driver and attaches it, with no address yet. */
int link_open_bare(struct sheaf_stack *stack, const struct spec *spec, struct sheaf_link **link,
                   struct failure *failure);

/* Takes a driver's link, gives it the spec's impairment and adds it to the stack. */
int link_attach(struct sheaf_stack *stack, struct link_queue *driver, const struct spec *spec,
                struct sheaf_link **link, struct failure *failure);

/* Adds the spec's addresses and gateways. After a failure, close the link. */
int link_configure(struct sheaf_link *link, const struct spec *spec, struct failure *failure);

#endif
