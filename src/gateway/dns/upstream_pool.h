/* The host's UDP and TCP sockets toward its resolvers, and the queries that wait on them. */
#ifndef GATEWAY_DNS_UPSTREAM_POOL_H
#define GATEWAY_DNS_UPSTREAM_POOL_H

#include "gateway/dns/query.h"
#include "gateway/dns/resolv_conf.h"
#include "gateway/state.h"

/* The sockets of one protocol toward one resolver. */
struct dns_pool {
    struct list connections; /* the oldest first */
    size_t count;
};

struct dns_transport {
    struct gateway *gateway;
    struct resolv_conf servers;            /* change them only while no request waits */
    struct dns_pool pools[SERVERS_MAX][2]; /* by `over_tcp` */
    struct table requests;                 /* by connection and id */
    uint16_t exchanges;                    /* begun under `options rotate` */
};

/* One query at one resolver. Embed it, zeroed, and set the first five members. */
struct dns_request {
    /*
     * Gets an answer to the question, or else NULL and an error: -EAGAIN if the query deserves
     * another socket. The request waits no longer, and may be sent again or freed.
     */
    void (*finish)(struct dns_request *request, int error, const uint8_t *answer, size_t length);
    const struct dns_query *query;
    uint8_t server;
    bool over_tcp;
    bool without_edns;

    uint16_t id;
    struct dns_connection *connection; /* NULL unless it waits */
    struct list_node node;
    struct table_node entry;
};

int dns_transport_init(struct dns_transport *transport, struct gateway *gateway);

/* No request may be waiting. */
void dns_transport_destroy(struct dns_transport *transport);

/* Ends the sockets whose source address the host would no longer choose. */
void dns_transport_check_sources(struct dns_transport *transport);

/*
 * Sends it, or repeats one that waits for a datagram. After an error it does not wait. This never
 * calls `finish`.
 */
int dns_request_send(struct dns_transport *transport, struct dns_request *request);

/* Copes with one that does not wait. */
void dns_request_cancel(struct dns_request *request);

#endif
