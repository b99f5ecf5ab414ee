/* Reads the names and records of a DNS message (RFC 1035), trusting none of it. */
#ifndef GATEWAY_DNS_RECORD_H
#define GATEWAY_DNS_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

#endif
