/*
 * Parses a resolver's answer, extracts its addresses, and rewrites it for the guest. Records keep
 * their offsets in the reply, so that their compression pointers stay valid.
 */
#include "gateway/dns/message.h"

#include "wire/prefix.h"

#define IPV6_ADDRESS_SIZE 16
#define PARAMETER_IPV4_HINT 4
#define PARAMETER_IPV6_HINT 6

static bool repeats_question(struct dns_reader *reader, const struct dns_query *query)
{
    struct dns_name name;
    if (load16(reader->message + DNS_QUESTIONS) != 1 || !dns_read_name(reader, &name) ||
        !dns_name_equal(&name, &query->name) || reader->offset != DNS_HEADER_SIZE + name.length)
        return false;
    const uint8_t *tail = dns_read_bytes(reader, DNS_QUESTION_TAIL);
    return tail && memcmp(tail, query->question + name.length, DNS_QUESTION_TAIL) == 0;
}

bool dns_answer_is_for(const struct dns_query *query, const uint8_t *message, size_t length)
{
    struct dns_reader reader = {message, length, DNS_HEADER_SIZE};
    if (length < DNS_HEADER_SIZE || !(load16(message + DNS_FLAGS) & DNS_RESPONSE))
        return false;
    if (load16(message + DNS_QUESTIONS) == 0)
        return load16(message + DNS_FLAGS) & (DNS_CODE | DNS_TRUNCATED);
    return repeats_question(&reader, query);
}

bool dns_answer_parse(const struct dns_query *query, const uint8_t *message, size_t length,
                      struct dns_answer *answer)
{
    struct dns_reader reader = {message, length, DNS_HEADER_SIZE};
    struct dns_record record;
    if (length < DNS_HEADER_SIZE || !(load16(message + DNS_FLAGS) & DNS_RESPONSE) ||
        !repeats_question(&reader, query))
        return false;
    *answer = (struct dns_answer){
        .message = message,
        .records_start = reader.offset,
        .code = load16(message + DNS_FLAGS) & DNS_CODE,
    };
    const size_t count = (size_t)load16(message + DNS_ANSWERS) + load16(message + DNS_AUTHORITIES);
    for (size_t i = 0; i < count; i++) {
        if (!dns_read_record(&reader, &record) || record.type == DNS_OPT)
            return false;
    }
    answer->authority_end = reader.offset;
    answer->additional_end = reader.offset;
    for (; answer->additional_count < load16(message + DNS_ADDITIONALS);
         answer->additional_count++) {
        if (!dns_read_record(&reader, &record))
            return false;
        if (record.type == DNS_OPT) {
            answer->has_edns = true;
            answer->code |= record.ttl >> 24 << 4;
            answer->options = record.data;
            break;
        }
        answer->additional_end = reader.offset;
    }
    return true;
}

static struct dns_reader start_records(const struct dns_answer *answer)
{
    return (struct dns_reader){answer->message, answer->authority_end, answer->records_start};
}

static bool is_about(const struct dns_record *record, const struct dns_name *name)
{
    return record->class == DNS_CLASS_INTERNET && dns_name_equal(&record->owner, name);
}

/* Replaces the name if it is an alias. */
static bool follow_alias(const struct dns_answer *answer, struct dns_name *name)
{
    struct dns_reader reader = start_records(answer);
    struct dns_record record;
    struct dns_name target;
    for (size_t left = load16(answer->message + DNS_ANSWERS);
         left && dns_read_record(&reader, &record); left--) {
        if (record.type == DNS_CNAME && is_about(&record, name) &&
            dns_read_name(&record.data, &target)) {
            *name = target;
            return true;
        }
    }
    return false;
}

struct address_list {
    struct ip_address *addresses;
    size_t count;
};

static void take_addresses(struct address_list *list, const uint8_t *bytes, size_t length,
                           size_t each)
{
    if (length % each != 0)
        return;
    for (size_t at = 0; at < length && list->count < DNS_ADDRESSES_MAX; at += each) {
        const struct ip_address address =
            each == IPV4_ADDRESS_SIZE ? ip_from_v4(bytes + at) : ip_load(bytes + at);
        list->addresses[list->count++] = address;
    }
}

/* A client may connect to a hint before it has any A or AAAA record (RFC 9460, section 7.3). */
static void take_hints(struct address_list *list, struct dns_reader data)
{
    struct dns_name target;
    const uint8_t *priority = dns_read_bytes(&data, 2);
    if (!priority || load16(priority) == 0 || !dns_read_name(&data, &target))
        return;
    for (struct dns_item item; dns_read_item(&data, &item);) {
        if (item.code == PARAMETER_IPV4_HINT)
            take_addresses(list, item.value, item.length, IPV4_ADDRESS_SIZE);
        else if (item.code == PARAMETER_IPV6_HINT)
            take_addresses(list, item.value, item.length, IPV6_ADDRESS_SIZE);
    }
}

static void take_record(struct address_list *list, const struct dns_record *record)
{
    const size_t length = record->data.length - record->data.offset;
    if ((record->type == DNS_A && length == IPV4_ADDRESS_SIZE) ||
        (record->type == DNS_AAAA && length == IPV6_ADDRESS_SIZE))
        take_addresses(list, record->data.message + record->data.offset, length, length);
    else if (record->type == DNS_HTTPS || record->type == DNS_SVCB)
        take_hints(list, record->data);
}

size_t dns_answer_addresses(const struct dns_query *query, const struct dns_answer *answer,
                            struct ip_address addresses[DNS_ADDRESSES_MAX])
{
    struct address_list list = {.addresses = addresses};
    struct dns_name name = query->name;
    if (answer->code != DNS_NO_ERROR)
        return 0;
    for (size_t aliases = 0; follow_alias(answer, &name); aliases++) {
        if (aliases == DNS_ALIASES_MAX)
            return 0;
    }
    struct dns_reader reader = start_records(answer);
    struct dns_record record;
    for (size_t left = load16(answer->message + DNS_ANSWERS);
         left && dns_read_record(&reader, &record); left--) {
        if (is_about(&record, &name))
            take_record(&list, &record);
    }
    return list.count;
}

/* Only extended errors concern the guest. The resolver's other EDNS options are hop by hop. */
static size_t write_opt(const struct dns_query *query, const struct dns_answer *answer,
                        uint8_t *opt, size_t room)
{
    size_t length = dns_query_write_opt(query, answer->code, opt);
    struct dns_reader options = answer->options;
    for (struct dns_item item; dns_read_item(&options, &item);) {
        if (item.code != DNS_OPTION_EXTENDED_ERROR || length + 4 + item.length > room)
            continue;
        store16(opt + length, item.code);
        store16(opt + length + 2, item.length);
        memcpy(opt + length + 4, item.value, item.length);
        length += 4U + item.length;
    }
    store16(opt + DNS_OPT_SIZE - 2, (uint16_t)(length - DNS_OPT_SIZE));
    return length;
}

size_t dns_answer_write(const struct dns_query *query, const struct dns_answer *answer,
                        uint8_t *reply)
{
    if (answer->code > DNS_CODE && !query->has_edns)
        return dns_query_fail(query, DNS_SERVER_FAILURE, reply);
    const size_t room = query->reply_limit - (query->has_edns ? DNS_OPT_SIZE : 0U);
    const bool has_additional = answer->additional_end <= room;
    const bool is_truncated = answer->authority_end > room;
    size_t length = has_additional ? answer->additional_end : answer->authority_end;
    if (is_truncated)
        length = answer->records_start;

    memcpy(reply, answer->message, length);
    store16(reply + DNS_ID, query->id);
    store16(reply + DNS_ADDITIONALS,
            (uint16_t)((has_additional ? answer->additional_count : 0) + query->has_edns));
    memcpy(reply + DNS_HEADER_SIZE, query->question, query->question_length);
    if (is_truncated) {
        store16(reply + DNS_FLAGS, load16(reply + DNS_FLAGS) | DNS_TRUNCATED);
        store16(reply + DNS_ANSWERS, 0);
        store16(reply + DNS_AUTHORITIES, 0);
    }
    if (query->has_edns)
        length += write_opt(query, answer, reply + length, query->reply_limit - length);
    return length;
}
