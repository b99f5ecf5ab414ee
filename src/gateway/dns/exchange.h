/* Sends one query to the host's resolvers, with retries, until one answers or time runs out. */
#ifndef GATEWAY_DNS_EXCHANGE_H
#define GATEWAY_DNS_EXCHANGE_H

#include "gateway/dns/answer.h"
#include "gateway/dns/upstream_pool.h"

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
