/*
 * The guests' DNS: a server in each guest's stack, and one way to the host's resolvers.
 *
 * A confined gateway must be able to stat /etc/resolv.conf at any time: it may be a chain of
 * symbolic links, be replaced, or appear only later. It reads the copy that its settings lend.
 */
#ifndef GATEWAY_DNS_SERVER_H
#define GATEWAY_DNS_SERVER_H

#include "gateway/guest.h"

/* Every free copes with NULL. */

int forwarder_new(struct gateway *gateway, struct forwarder **forwarder, struct sheaf_error *error);
void forwarder_free(struct forwarder *forwarder);

/* The host's addresses or routes have changed. */
void forwarder_follow_host(struct forwarder *forwarder);

/* Answers over UDP and TCP at the network's resolver addresses. */
int dns_server_new(struct guest *guest, struct resolver **resolver);
void dns_server_free(struct resolver *resolver);

/* Gives up the guest's queries and connections, so that no reply reaches its successor. */
void dns_server_forget(struct resolver *resolver);

#endif
