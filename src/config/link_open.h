/*
 * Opens the link that a spec describes. These are the steps of sheaf_link_open(), for callers that
 * have parsed the spec already or that make the driver themselves.
 */
#ifndef CONFIG_LINK_OPEN_H
#define CONFIG_LINK_OPEN_H

#include <sheaf/host.h>

#include "config/link_environment.h"
#include "drivers/netif/ring_link.h"

struct ring_settings link_ring_settings(const struct spec *spec);

/* Opens the driver and attaches it, with no address yet. */
int link_open_bare(struct sheaf_stack *stack, const struct spec *spec, struct sheaf_link **link,
                   struct sheaf_error *error);

/* Takes a driver's link, gives it the spec's impairment and adds it to the stack. */
int link_attach(struct sheaf_stack *stack, struct link_queue *driver, const struct spec *spec,
                struct sheaf_link **link, struct sheaf_error *error);

/* Adds the spec's addresses and gateways. After a failure, close the link. */
int link_configure(struct sheaf_link *link, const struct spec *spec, struct sheaf_error *error);

#endif
