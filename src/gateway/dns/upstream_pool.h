/* Keeps a pool of UDP and TCP sockets to the host's resolvers, and assigns requests to them. */
#ifndef GATEWAY_DNS_UPSTREAM_POOL_H
#define GATEWAY_DNS_UPSTREAM_POOL_H

#include "gateway/dns/message.h"
#include "gateway/dns/resolv_conf.h"
#include "gateway/state.h"

/* The sockets of one protocol toward one resolver. */
struct socket_group {
    struct list sockets; /* the oldest first */
    size_t count;
};

struct upstream_pool {
    struct gateway *gateway;
    struct resolv_conf servers;                 /* change them only while no request waits */
    struct socket_group groups[SERVERS_MAX][2]; /* by `over_tcp` */
    struct table requests;                      /* by socket and id */
    uint16_t exchanges;                         /* begun under `options rotate` */
};

/* One query at one resolver. Embed it, zeroed, and set the first five members. */
struct dns_request {
    /*
     * Gets an answer to the question, or else NULL and an error: -EAGAIN if the query should be
     * tried on another socket. The request no longer waits, and may be sent again or freed.
     */
    void (*finish)(struct dns_request *request, int error, const uint8_t *answer, size_t length);
    const struct dns_query *query;
    uint8_t server;
    bool over_tcp;
    bool without_edns;

    uint16_t id;
    struct upstream_socket *upstream; /* NULL unless it waits */
    struct list_node node;
    struct table_node entry;
};

int upstream_pool_init(struct upstream_pool *pool, struct gateway *gateway);

/* Ends the sockets whose source address the host would no longer choose. */
void upstream_pool_check_sources(struct upstream_pool *pool);

/*
 * Sends it, or repeats one that waits for a datagram. After an error it does not wait. This never
 * calls `finish`.
 */
int dns_request_send(struct upstream_pool *pool, struct dns_request *request);

/* Accepts one that does not wait. */
void dns_request_cancel(struct dns_request *request);

/* ---- exchange.c ---- */

/* Embed it, zeroed, and set the first four members. */
struct dns_exchange {
    /* Runs once, possibly at once, and may free it. `answer` is NULL if no resolver gave one. */
    void (*finish)(struct dns_exchange *exchange, const struct dns_answer *answer);
    struct upstream_pool *pool;
    struct dns_query query;
    bool is_outside_flood; /* if there is a flood of queries, this one is not part of it */

    struct timer timer;
    uint64_t deadline;
    unsigned first;          /* the resolver that is asked first */
    unsigned attempts_made;  /* at all resolvers together */
    unsigned failed;         /* a bit for each that is not asked again */
    unsigned socket_changes; /* after a resolver closed a shared connection */
    struct dns_request requests[SERVERS_MAX];
};

void dns_exchange_start(struct dns_exchange *exchange);

/* It will not finish, unless it is started again. */
void dns_exchange_stop(struct dns_exchange *exchange);

#endif
