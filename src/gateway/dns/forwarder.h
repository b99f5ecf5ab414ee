/* Answers a guest's queries, by refusing them or by asking the host's resolvers. */
#ifndef GATEWAY_DNS_FORWARDER_H
#define GATEWAY_DNS_FORWARDER_H

#include "gateway/state.h"

/* A socket that queries arrive on. Embed it. */
struct dns_client {
    /* The reply is lent. This must not ask again, nor dismiss the asker. */
    void (*reply)(struct dns_client *dns_client, const struct sheaf_endpoint *client,
                  const uint8_t *reply, size_t length);
    uint8_t guest_number;
    bool is_stream;
    struct list waiting; /* its queries that are still upstream; list_init() it */
};

/*
 * The reply comes at once or later; never, if the message is not a query. Any asker may get the
 * reply to an older query meanwhile.
 */
void forwarder_query(struct forwarder *forwarder, struct dns_client *dns_client,
                     const struct sheaf_endpoint *client, const uint8_t *message, size_t length);

/* Its waiting queries are given up. */
void forwarder_cancel(struct dns_client *dns_client);

#endif
