/* Parses and writes DNS messages (RFC 1035), trusting nothing that it reads. */
#ifndef GATEWAY_DNS_MESSAGE_H
#define GATEWAY_DNS_MESSAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/address.h"
#include "base/memory.h"
#include "wire/byte_order.h"

#define DNS_HEADER_SIZE 12
#define DNS_NAME_MAX 255
#define DNS_QUESTION_TAIL 4
#define DNS_CLASS_INTERNET 1

enum dns_header_offset {
    DNS_ID = 0,
    DNS_FLAGS = 2,
    DNS_QUESTIONS = 4,
    DNS_ANSWERS = 6,
    DNS_AUTHORITIES = 8,
    DNS_ADDITIONALS = 10,
};

enum dns_flag {
    DNS_RESPONSE = 0x8000,
    DNS_OPCODE = 0x7800,
    DNS_TRUNCATED = 0x0200,
    DNS_RECURSION_DESIRED = 0x0100,
    DNS_RECURSION_AVAILABLE = 0x0080,
    DNS_AUTHENTIC = 0x0020,
    DNS_CHECKING_DISABLED = 0x0010,
    DNS_CODE = 0x000f,
};

enum dns_type {
    DNS_A = 1,
    DNS_CNAME = 5,
    DNS_AAAA = 28,
    DNS_OPT = 41,
    DNS_SVCB = 64,
    DNS_HTTPS = 65,
    DNS_IXFR = 251,
    DNS_AXFR = 252,
};

/* As on the wire, but in lower case and without pointers. */
struct dns_name {
    size_t length;
    uint8_t bytes[DNS_NAME_MAX];
};

struct dns_reader {
    const uint8_t *message;
    size_t length;
    size_t offset;
};

struct dns_record {
    struct dns_name owner;
    uint16_t type;
    uint16_t class;
    uint32_t ttl;
    struct dns_reader data; /* the same message, cut off where the record ends */
};

/* One item of a list of code, length and value: an EDNS option or a service parameter. */
struct dns_item {
    uint16_t code;
    uint16_t length;
    const uint8_t *value;
};

/* Each moves past what it read, or returns false if that is malformed or missing. */
bool dns_read_name(struct dns_reader *reader, struct dns_name *name);
bool dns_read_record(struct dns_reader *reader, struct dns_record *record);
bool dns_read_item(struct dns_reader *reader, struct dns_item *item);

/* NULL if fewer bytes are left. */
const uint8_t *dns_read_bytes(struct dns_reader *reader, size_t count);

bool dns_name_equal(const struct dns_name *a, const struct dns_name *b);

/* Writes the text form of rules/domain_name.h, in at most NAME_TEXT_SIZE bytes. The root is ".". */
void dns_name_format(const struct dns_name *name, char *text);

/* ---- A guest's query (with EDNS, RFC 6891), upstream queries and errors ---- */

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

/* ---- Reading from TCP, where a two-byte length precedes each message (RFC 1035 4.2.2) ---- */

#define DNS_LENGTH_SIZE 2

/* Set the first four members, and zero the rest. */
struct dns_framer {
    /* Reads like recv(), but returns a negated errno. */
    ptrdiff_t (*read)(struct dns_framer *framer, uint8_t *bytes, size_t length);
    struct memory *memory;
    uint16_t length_min;
    uint16_t length_max;

    uint8_t prefix[DNS_LENGTH_SIZE];
    uint8_t *message; /* allocated once the prefix is whole */
    size_t filled;    /* of the prefix and the message together */
};

static inline size_t dns_framer_length(const struct dns_framer *framer)
{
    return load16(framer->prefix);
}

/*
 * Returns 1 once `message` is whole, 0 at the end of the stream, or a negated errno: that of
 * `read`, -EBADMSG for a length outside the limits, or -ENOMEM. It never reads past the message.
 */
int dns_framer_read(struct dns_framer *framer);

/* Frees the message, whole or not. The next read starts another. */
void dns_framer_clear(struct dns_framer *framer);

/* ---- answer.c ---- */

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
