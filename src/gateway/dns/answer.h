/* Parses a resolver's answer, extracts its addresses, and rewrites it for the guest. */
#ifndef GATEWAY_DNS_ANSWER_H
#define GATEWAY_DNS_ANSWER_H

#include "base/address.h"
#include "gateway/dns/query.h"

#define DNS_ALIASES_MAX 16

/* As many A records as the largest message holds. */
#define DNS_ADDRESSES_MAX 4096

/* It points into the message, all of which has been checked. */
struct dns_answer {
    const uint8_t *message;
    size_t records_start;
    size_t authority_end;  /* of the answer and authority sections */
    size_t additional_end; /* of the additional records before any OPT */
    uint16_t additional_count;
    unsigned code;
    bool has_edns;
    struct dns_reader options;
};

/*
 * Whether it is a response that repeats the question, or an error without a question, which a
 * server sends if it could not parse the query. The rest may be malformed or truncated.
 */
bool dns_answer_is_for(const struct dns_query *query, const uint8_t *message, size_t length);

/* False if it is malformed, or about another question. */
bool dns_answer_parse(const struct dns_query *query, const uint8_t *message, size_t length,
                      struct dns_answer *answer);

/*
 * Collects the addresses of the name at the end of the question's chain of CNAMEs, with the hints
 * in its HTTPS and SVCB records, from the answer section alone. Returns how many.
 */
size_t dns_answer_addresses(const struct dns_query *query, const struct dns_answer *answer,
                            struct ip_address addresses[DNS_ADDRESSES_MAX]);

/* Writes the client's reply, within its `reply_limit`, and returns its length. */
size_t dns_answer_write(const struct dns_query *query, const struct dns_answer *answer,
                        uint8_t *reply);

#endif
