/*
 * Finds the sheaf-linger process that still holds a link, so that the next program of the same user
 * can reach that link through it (drivers/linger).
 *
 * That process listens on an abstract Unix socket for each link, and on one more for each of the
 * link's addresses: several processes may use one path, as the frontends of a switch do.
 */
#ifndef CONFIG_LINGER_LINK_H
#define CONFIG_LINGER_LINK_H

#include <sheaf/host.h>
#include <sys/un.h>

#include "config/spec.h"

/* Returns NULL unless such a process offers this link. It may clear the impairment in `spec`. */
struct link_queue *linger_link_open(struct sheaf_stack *stack, struct spec *spec);

/* ---- For the process that offers a link too ---- */

/* Whether a link of this kind can be offered. */
bool linger_link_is_possible(const struct spec *spec);

/* `address` is one of the spec's, or NULL for the link as a whole. */
struct sockaddr_un linger_link_socket_name(const struct spec *spec,
                                           const struct spec_address *address);

/*
 * A sheaf-standby process listens here, and hangs up at once while its program lives. After that it
 * hangs up when the link is free or on offer, and linger_link_open() waits for that.
 */
struct sockaddr_un linger_link_standby_name(const struct spec *spec);

/* Whether the socket's peer is the same user. Anybody can bind or connect to an abstract name. */
bool linger_link_trusts(int socket);

#endif
