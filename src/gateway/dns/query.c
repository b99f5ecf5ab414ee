#include "gateway/dns/query.h"

#include <string.h>

#include "base/util.h"
#include "wire/byte_order.h"

#define PLAIN_DATAGRAM_MAX 512
#define EDNS_DATAGRAM_MAX 4096
#define DNSSEC_OK 0x8000U
#define EXTENDED_ERROR_BLOCKED 15

static bool read_question(struct dns_reader *reader, struct dns_query *query)
{
    /* The first name cannot be compressed, so its length in the message is its own. */
    if (load16(reader->message + DNS_QUESTIONS) != 1 || !dns_read_name(reader, &query->name) ||
        reader->offset != DNS_HEADER_SIZE + query->name.length ||
        !dns_read_bytes(reader, DNS_QUESTION_TAIL))
        return false;
    query->question_length = reader->offset - DNS_HEADER_SIZE;
    memcpy(query->question, reader->message + DNS_HEADER_SIZE, query->question_length);
    return true;
}

static enum dns_code read_records(struct dns_reader *reader, struct dns_query *query)
{
    const uint8_t *header = reader->message;
    enum dns_code code = DNS_NO_ERROR;
    const size_t count = (size_t)load16(header + DNS_ANSWERS) + load16(header + DNS_AUTHORITIES) +
                         load16(header + DNS_ADDITIONALS);
    for (size_t i = 0; i < count; i++) {
        struct dns_record record;
        if (!dns_read_record(reader, &record))
            return DNS_FORMAT_ERROR;
        if (record.type != DNS_OPT)
            continue;
        if (query->has_edns || record.owner.length != 1)
            return DNS_FORMAT_ERROR;
        query->has_edns = true;
        query->dnssec_ok = record.ttl & DNSSEC_OK;
        query->reply_limit = MAX(query->reply_limit, MIN(record.class, EDNS_DATAGRAM_MAX));
        if (record.ttl >> 16 & 0xff)
            code = DNS_BAD_VERSION;
    }
    return code;
}

int dns_query_parse(const uint8_t *message, size_t length, bool over_stream,
                    struct dns_query *query)
{
    struct dns_reader reader = {message, length, DNS_HEADER_SIZE};
    if (length < DNS_HEADER_SIZE || load16(message + DNS_FLAGS) & DNS_RESPONSE)
        return -1;
    *query = (struct dns_query){
        .id = load16(message + DNS_ID),
        .flags = load16(message + DNS_FLAGS),
        .reply_limit = over_stream ? DNS_MESSAGE_MAX : PLAIN_DATAGRAM_MAX,
    };
    const enum dns_code code =
        read_question(&reader, query) ? read_records(&reader, query) : DNS_FORMAT_ERROR;
    if (query->flags & DNS_OPCODE)
        return DNS_NOT_IMPLEMENTED;
    if (code != DNS_NO_ERROR)
        return (int)code;
    /* A zone transfer is answered by many messages, and only one is passed on. */
    const uint16_t type = load16(query->question + query->name.length);
    return type == DNS_AXFR || type == DNS_IXFR ? DNS_NOT_IMPLEMENTED : DNS_NO_ERROR;
}

size_t dns_query_write_opt(const struct dns_query *query, unsigned code, uint8_t *at)
{
    at[0] = 0;
    store16(at + 1, DNS_OPT);
    store16(at + 3, DNS_DATAGRAM_SIZE);
    store32(at + 5, code >> 4 << 24 | (query->dnssec_ok ? DNSSEC_OK : 0));
    store16(at + 9, 0);
    return DNS_OPT_SIZE;
}

static size_t write_start(const struct dns_query *query, uint16_t id, unsigned flags, bool with_opt,
                          uint8_t *message)
{
    memset(message, 0, DNS_HEADER_SIZE);
    store16(message + DNS_ID, id);
    store16(message + DNS_FLAGS, (uint16_t)flags);
    store16(message + DNS_QUESTIONS, query->question_length > 0);
    store16(message + DNS_ADDITIONALS, with_opt);
    memcpy(message + DNS_HEADER_SIZE, query->question, query->question_length);
    return DNS_HEADER_SIZE + query->question_length;
}

size_t dns_query_write(const struct dns_query *query, uint16_t id, bool with_edns,
                       uint8_t message[DNS_QUESTION_MESSAGE_MAX])
{
    const unsigned passed = DNS_RECURSION_DESIRED | DNS_AUTHENTIC | DNS_CHECKING_DISABLED;
    const size_t length = write_start(query, id, query->flags & passed, with_edns, message);
    memcpy(message + DNS_HEADER_SIZE, query->name.bytes, query->name.length);
    return length + (with_edns ? dns_query_write_opt(query, DNS_NO_ERROR, message + length) : 0);
}

size_t dns_query_fail(const struct dns_query *query, enum dns_code code,
                      uint8_t reply[DNS_QUESTION_MESSAGE_MAX])
{
    const unsigned echoed = DNS_OPCODE | DNS_RECURSION_DESIRED | DNS_CHECKING_DISABLED;
    const unsigned flags =
        (query->flags & echoed) | DNS_RESPONSE | DNS_RECURSION_AVAILABLE | (code & DNS_CODE);
    const size_t length = write_start(query, query->id, flags, query->has_edns, reply);
    return length + (query->has_edns ? dns_query_write_opt(query, code, reply + length) : 0);
}

size_t dns_query_block(const struct dns_query *query, uint8_t reply[DNS_QUESTION_MESSAGE_MAX])
{
    static const uint8_t option[] = {0, DNS_OPTION_EXTENDED_ERROR, 0, 2, 0, EXTENDED_ERROR_BLOCKED};
    const size_t length = dns_query_fail(query, DNS_NO_SUCH_NAME, reply);
    if (!query->has_edns)
        return length;
    store16(reply + length - 2, sizeof option);
    memcpy(reply + length, option, sizeof option);
    return length + sizeof option;
}
