/* Parses a guest's DNS query (with EDNS, RFC 6891), and writes upstream queries and errors. */
#ifndef GATEWAY_DNS_QUERY_H
#define GATEWAY_DNS_QUERY_H

#include "gateway/dns/record.h"

#define DNS_QUERY_MAX 2048
#define DNS_MESSAGE_MAX 65535

/* The EDNS payload size that is requested upstream. It needs no fragmentation on any usual path. */
#define DNS_DATAGRAM_SIZE 1232
#define DNS_OPT_SIZE 11
#define DNS_OPTION_EXTENDED_ERROR 15

/* Room for a header, a question, and an OPT record with one short option. */
#define DNS_QUESTION_MESSAGE_MAX \
    (DNS_HEADER_SIZE + DNS_NAME_MAX + DNS_QUESTION_TAIL + DNS_OPT_SIZE + 6)

enum dns_code {
    DNS_NO_ERROR = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
    DNS_NOT_IMPLEMENTED = 4,
    DNS_REFUSED = 5,
    DNS_BAD_VERSION = 16,
};

struct dns_query {
    uint16_t id;
    uint16_t flags;
    uint16_t reply_limit; /* the most bytes that the client takes */
    bool has_edns;
    bool dnssec_ok;
    struct dns_name name;
    size_t question_length;                             /* 0 if it was malformed */
    uint8_t question[DNS_NAME_MAX + DNS_QUESTION_TAIL]; /* in the client's letter case */
};

/* Returns DNS_NO_ERROR, the enum dns_code to fail with, or -1 if the message must get no reply. */
int dns_query_parse(const uint8_t *message, size_t length, bool over_stream,
                    struct dns_query *query);

/* Each of these returns how many bytes it wrote. */

/* Only the question and the flags go upstream: no option, record or letter case of the guest's. */
size_t dns_query_write(const struct dns_query *query, uint16_t id, bool with_edns,
                       uint8_t message[DNS_QUESTION_MESSAGE_MAX]);

size_t dns_query_fail(const struct dns_query *query, enum dns_code code,
                      uint8_t reply[DNS_QUESTION_MESSAGE_MAX]);

/*
 * NXDOMAIN, marked as blocked for a client with EDNS. REFUSED would make some C libraries wait out
 * their time-out, and others give up the search list.
 */
size_t dns_query_block(const struct dns_query *query, uint8_t reply[DNS_QUESTION_MESSAGE_MAX]);

/* An OPT record without options. `code` is the whole response code. */
size_t dns_query_write_opt(const struct dns_query *query, unsigned code, uint8_t *at);

#endif
