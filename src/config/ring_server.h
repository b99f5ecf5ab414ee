/*
 * Opens a listening ring for a host: one link with the spec's addresses, which serves many
 * frontends at once. Each frontend is a port of that link (api/multipoint.h).
 */
#ifndef CONFIG_RING_SERVER_H
#define CONFIG_RING_SERVER_H

#include <sheaf/host.h>

#include "config/spec.h"

/* `stack` has a loop. The link has no address yet, and closing it ends all of this. */
int ring_server_open(struct sheaf_stack *stack, const struct spec *spec, struct sheaf_link **link,
                     struct sheaf_error *error);

#endif
