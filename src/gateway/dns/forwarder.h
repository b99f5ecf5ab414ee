/*
 * Answers the guests' DNS queries, by refusing them or by forwarding them to the host's resolvers.
 *
 * A confined gateway must be able to stat /etc/resolv.conf at any time: it may be a chain of
 * symbolic links, be replaced, or appear only later.
 */
#ifndef GATEWAY_DNS_FORWARDER_H
#define GATEWAY_DNS_FORWARDER_H

#include "gateway/state.h"

int forwarder_start(struct gateway *gateway);

/* Every origin must have been cancelled. Accepts NULL. */
void forwarder_free(struct forwarder *forwarder);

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
