/* Remembers which names the gateway's DNS has answered with which addresses, for name rules. */
#ifndef GATEWAY_POLICY_DNS_ANSWERS_H
#define GATEWAY_POLICY_DNS_ANSWERS_H

#include "base/hash_table.h"
#include "gateway/expiry_list.h"
#include "gateway/policy/policy.h"

#define ANSWER_RECORDS_MAX 32768

/* Programs keep an address far past its TTL, so one lasts this long from its last answer or use. */
#define ANSWER_RECORD_LIFETIME (SECOND * 24 * 60 * 60)

struct dns_answers {
    struct gateway *gateway;
    struct table table;
    struct expiry_list records;
    uint64_t sequence; /* of the latest answer */
};

int dns_answers_init(struct dns_answers *answers, struct gateway *gateway);

/* A full table evicts the least recently used record. False without memory. */
bool dns_answers_add(struct dns_answers *answers, const struct ip_address *address,
                     struct name *name);

/*
 * The latest name of the flow's peer whose rules cover the flow, or else just the latest, or NULL.
 * It is lent.
 */
struct name *dns_answers_find(struct dns_answers *answers, const struct flow *flow,
                              bool *is_covered);

#endif
