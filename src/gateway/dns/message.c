#include "gateway/dns/message.h"

#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "gateway/rules/domain_name.h"

#define POINTER_MARK 0xc0
#define POINTERS_MAX 127
#define RECORD_FIELDS_SIZE 10

const uint8_t *dns_read_bytes(struct dns_reader *reader, size_t count)
{
    if (reader->offset + count > reader->length)
        return NULL;
    reader->offset += count;
    return reader->message + reader->offset - count;
}

static bool read_label(struct dns_reader *reader, uint8_t length, struct dns_name *name)
{
    const uint8_t *label = dns_read_bytes(reader, length);
    if (!label || length > NAME_LABEL_MAX || name->length + 1 + length > DNS_NAME_MAX)
        return false;
    name->bytes[name->length++] = length;
    for (size_t i = 0; i < length; i++)
        name->bytes[name->length++] =
            label[i] >= 'A' && label[i] <= 'Z' ? label[i] | 0x20 : label[i];
    return true;
}

bool dns_read_name(struct dns_reader *reader, struct dns_name *name)
{
    struct dns_reader elsewhere = *reader;
    name->length = 0;
    for (unsigned pointers = 0; pointers <= POINTERS_MAX;) {
        const size_t start = reader->offset;
        const uint8_t *first = dns_read_bytes(reader, 1);
        if (!first)
            return false;
        if (*first < POINTER_MARK) {
            if (!read_label(reader, *first, name))
                return false;
            if (*first == 0)
                return true;
            continue;
        }
        if (!dns_read_bytes(reader, 1))
            return false;
        /* A pointer must point backwards, and not into the header, which a forwarder rewrites. */
        elsewhere.offset = load16(first) & 0x3fffU;
        if (elsewhere.offset < DNS_HEADER_SIZE || elsewhere.offset >= start)
            return false;
        elsewhere.length = start;
        reader = &elsewhere;
        pointers++;
    }
    return false;
}

bool dns_read_record(struct dns_reader *reader, struct dns_record *record)
{
    if (!dns_read_name(reader, &record->owner))
        return false;
    const uint8_t *fields = dns_read_bytes(reader, RECORD_FIELDS_SIZE);
    if (!fields)
        return false;
    const size_t length = load16(fields + 8);
    record->type = load16(fields);
    record->class = load16(fields + 2);
    record->ttl = load32(fields + 4);
    record->data = (struct dns_reader){reader->message, reader->offset + length, reader->offset};
    return dns_read_bytes(reader, length) != NULL;
}

bool dns_read_item(struct dns_reader *reader, struct dns_item *item)
{
    const uint8_t *fields = dns_read_bytes(reader, 4);
    if (!fields)
        return false;
    item->code = load16(fields);
    item->length = load16(fields + 2);
    item->value = dns_read_bytes(reader, item->length);
    return item->value != NULL;
}

bool dns_name_equal(const struct dns_name *a, const struct dns_name *b)
{
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

void dns_name_format(const struct dns_name *name, char *text)
{
    if (name->bytes[0] == 0)
        *text++ = '.';
    for (const uint8_t *label = name->bytes; *label; label += 1 + *label) {
        if (label != name->bytes)
            *text++ = '.';
        for (size_t i = 1; i <= *label; i++) {
            if (name_takes_unescaped(label[i])) {
                *text++ = (char)label[i];
                continue;
            }
            *text++ = '\\';
            for (unsigned place = 100; place; place /= 10)
                *text++ = (char)('0' + label[i] / place % 10);
        }
    }
    *text = '\0';
}

/* ---- Queries ---- */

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

/* ---- TCP framing ---- */

/* Reads into `part`, which holds the stream's bytes from `start` to `end`. */
static int fill(struct dns_framer *framer, uint8_t *part, size_t start, size_t end)
{
    while (framer->filled < end) {
        const ptrdiff_t result =
            framer->read(framer, part + (framer->filled - start), end - framer->filled);
        if (result <= 0)
            return (int)result;
        framer->filled += (size_t)result;
    }
    return 1;
}

int dns_framer_read(struct dns_framer *framer)
{
    const int result = fill(framer, framer->prefix, 0, DNS_LENGTH_SIZE);
    if (result <= 0)
        return result;
    const size_t length = dns_framer_length(framer);
    if (length < framer->length_min || length > framer->length_max)
        return -EBADMSG;
    if (length && !framer->message && !(framer->message = memory_allocate(framer->memory, length)))
        return -ENOMEM;
    return fill(framer, framer->message, DNS_LENGTH_SIZE, DNS_LENGTH_SIZE + length);
}

void dns_framer_clear(struct dns_framer *framer)
{
    memory_release(framer->memory, framer->message, dns_framer_length(framer));
    framer->message = NULL;
    framer->filled = 0;
}
