#include "gateway/dns/record.h"

#include <string.h>

#include "gateway/rules/domain_name.h"
#include "wire/byte_order.h"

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
