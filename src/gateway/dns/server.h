/* Runs a DNS server in a guest's stack, over UDP and TCP at the network's resolver addresses. */
#ifndef GATEWAY_DNS_SERVER_H
#define GATEWAY_DNS_SERVER_H

#include "gateway/guest.h"

int dns_server_start(struct guest *guest);

/* Accepts NULL. */
void dns_server_free(struct dns_server *server);

/* Cancels the guest's queries and connections, so that no reply reaches its successor. */
void dns_server_forget(struct dns_server *server);

/* ---- forwarder.c ---- */

int forwarder_start(struct gateway *gateway);

/* Every origin must have been cancelled. Accepts NULL. */
void forwarder_free(struct forwarder *forwarder);

/* Call it when the host's addresses or routes have changed. */
void forwarder_check_sources(struct forwarder *forwarder);

/* A socket that queries arrive on. Embed it. */
struct dns_origin {
    /* The reply is lent. This must not call forwarder_query() or forwarder_cancel(). */
    void (*reply)(struct dns_origin *origin, const struct sheaf_endpoint *client,
                  const uint8_t *reply, size_t length);
    uint8_t guest_number;
    bool is_stream;
    struct list waiting; /* its queries that are still upstream; list_init() it */
};

/*
 * The reply comes at once or later; never, if the message is not a query. During the call, any
 * origin may get the reply to an older query.
 */
void forwarder_query(struct forwarder *forwarder, struct dns_origin *origin,
                     const struct sheaf_endpoint *client, const uint8_t *message, size_t length);

/* Cancels the origin's waiting queries. */
void forwarder_cancel(struct dns_origin *origin);

#endif
