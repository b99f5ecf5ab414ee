/*
 * The guests' DNS: a server in each guest's stack, and one way to the host's resolvers.
 *
 * A confined gateway must be able to stat /etc/resolv.conf at any time: it may be a chain of
 * symbolic links, be replaced, or appear only later. It reads the copy that its settings lend.
 */
#ifndef GATEWAY_DNS_DNS_H
#define GATEWAY_DNS_DNS_H

#include "gateway/guest.h"

/* Every free copes with NULL. */

int upstream_new(struct gateway *gateway, struct upstream **upstream, struct failure *failure);
void upstream_free(struct upstream *upstream);

/* The host's addresses or routes have changed. */
void upstream_follow_host(struct upstream *upstream);

/* Answers over UDP and TCP at the network's resolver addresses. */
int resolver_new(struct guest *guest, struct resolver **resolver);
void resolver_free(struct resolver *resolver);

/* Gives up the guest's queries and connections, so that no reply reaches its successor. */
void resolver_forget(struct resolver *resolver);

#endif
