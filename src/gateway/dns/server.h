/* Runs a DNS server in a guest's stack, over UDP and TCP at the network's resolver addresses. */
#ifndef GATEWAY_DNS_SERVER_H
#define GATEWAY_DNS_SERVER_H

#include "gateway/guest.h"

int dns_server_start(struct guest *guest);

/* Accepts NULL. */
void dns_server_free(struct dns_server *server);

/* Cancels the guest's queries and connections, so that no reply reaches its successor. */
void dns_server_forget(struct dns_server *server);

#endif
