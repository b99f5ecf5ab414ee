#include "wire/ipv4_options.h"

#define OPTION_COPIED 0x80
#define LENGTH_AT 1
#define POINTER_AT 2 /* it counts from 1 */
#define STAMP_FLAGS_AT 3
#define STAMP_KIND_MASK 0x0f
#define STAMP_OVERFLOW_ONE 0x10
#define STAMP_OVERFLOW_FULL 0xf0

enum stamp_kind {
    STAMP_TIME = 0,
    STAMP_ADDRESS_AND_TIME = 1,
    STAMP_NAMED_ADDRESS = 3,
};

/* The first option from `at` on that has a length, or 0. */
static size_t find_option(const uint8_t *header, size_t at)
{
    const size_t size = ipv4_header_size(header);
    while (at < size && header[at] == IPV4_OPTION_NOP)
        at++;
    return at < size && header[at] != IPV4_OPTION_END ? at : 0;
}

static size_t next_option(const uint8_t *header, size_t at)
{
    return find_option(header, at + header[at + LENGTH_AT]);
}

struct ip_options ipv4_scan_options(const uint8_t *bytes)
{
    const size_t size = ipv4_header_size(bytes);
    for (size_t at = find_option(bytes, IPV4_HEADER_SIZE); at; at = next_option(bytes, at)) {
        if (size - at < 2 || bytes[at + LENGTH_AT] < 2 || bytes[at + LENGTH_AT] > size - at)
            return (struct ip_options){.verdict = IP_OPTIONS_MALFORMED, .fault = at};
        if (bytes[at] == IPV4_OPTION_LOOSE_ROUTE || bytes[at] == IPV4_OPTION_STRICT_ROUTE)
            return (struct ip_options){.verdict = IP_OPTIONS_SOURCE_ROUTE, .fault = at};
    }
    return (struct ip_options){.verdict = IP_OPTIONS_ACCEPT};
}

static bool is_record_option(const uint8_t *option)
{
    return option[0] == IPV4_OPTION_RECORD_ROUTE || option[0] == IPV4_OPTION_TIMESTAMP;
}

static size_t record_size(const uint8_t *option)
{
    const bool has_both = option[0] == IPV4_OPTION_TIMESTAMP &&
                          (option[STAMP_FLAGS_AT] & STAMP_KIND_MASK) != STAMP_TIME;
    return has_both ? 2 * sizeof(uint32_t) : sizeof(uint32_t);
}

/* The offset of the fault within the option, or 0. */
static size_t check_record_option(const uint8_t *option)
{
    const bool is_stamp = option[0] == IPV4_OPTION_TIMESTAMP;
    const size_t fixed = is_stamp ? STAMP_FLAGS_AT + 1 : POINTER_AT + 1;
    const size_t length = option[LENGTH_AT];
    if (length < fixed)
        return LENGTH_AT;
    const size_t pointer = option[POINTER_AT];
    if (pointer <= fixed || (pointer <= length && pointer - 1 + record_size(option) > length))
        return POINTER_AT;
    const bool overflows = is_stamp && pointer > length &&
                           (option[STAMP_FLAGS_AT] & STAMP_KIND_MASK) != STAMP_NAMED_ADDRESS &&
                           option[STAMP_FLAGS_AT] >= STAMP_OVERFLOW_FULL;
    return overflows ? STAMP_FLAGS_AT : 0;
}

struct ip_options ipv4_check_options(const uint8_t *header)
{
    const struct ip_options options = ipv4_scan_options(header);
    if (options.verdict != IP_OPTIONS_ACCEPT)
        return options;
    for (size_t at = find_option(header, IPV4_HEADER_SIZE); at; at = next_option(header, at)) {
        const size_t fault = is_record_option(header + at) ? check_record_option(header + at) : 0;
        if (fault != 0)
            return (struct ip_options){.verdict = IP_OPTIONS_MALFORMED, .fault = at + fault};
    }
    return options;
}

/* Returns whether it filled the record. */
static bool stamp(unsigned kind, uint8_t *record, const struct ipv4_hop *hop)
{
    if (kind == STAMP_TIME) {
        store32(record, hop->time);
        return true;
    }
    if (kind == STAMP_ADDRESS_AND_TIME)
        store32(record, hop->entry);
    else if (kind != STAMP_NAMED_ADDRESS ||
             (load32(record) != hop->entry && load32(record) != hop->exit))
        return false;
    store32(record + sizeof(uint32_t), hop->time);
    return true;
}

static void record_hop(uint8_t *option, const struct ipv4_hop *hop)
{
    const bool is_full = option[POINTER_AT] > option[LENGTH_AT];
    if (option[0] == IPV4_OPTION_RECORD_ROUTE) {
        if (is_full)
            return;
        store32(option + option[POINTER_AT] - 1, hop->exit);
    } else {
        const unsigned kind = option[STAMP_FLAGS_AT] & STAMP_KIND_MASK;
        if (is_full && kind != STAMP_NAMED_ADDRESS)
            option[STAMP_FLAGS_AT] += STAMP_OVERFLOW_ONE;
        if (is_full || !stamp(kind, option + option[POINTER_AT] - 1, hop))
            return;
    }
    option[POINTER_AT] = (uint8_t)(option[POINTER_AT] + record_size(option));
}

void ipv4_record_hop(uint8_t *header, const struct ipv4_hop *hop)
{
    for (size_t at = find_option(header, IPV4_HEADER_SIZE); at; at = next_option(header, at)) {
        if (is_record_option(header + at))
            record_hop(header + at, hop);
    }
}

struct ipv4_option_bytes ipv4_echo_options(const uint8_t *header, const struct ipv4_hop *hop)
{
    struct ipv4_option_bytes echoed = {0};
    for (size_t at = find_option(header, IPV4_HEADER_SIZE); at; at = next_option(header, at)) {
        if (!is_record_option(header + at))
            continue;
        uint8_t *option = memcpy(echoed.bytes + echoed.length, header + at, header[at + LENGTH_AT]);
        echoed.length += option[LENGTH_AT];
        record_hop(option, hop);
        /* The first record may have left part of a slot, or a full overflow count. */
        if (check_record_option(option) == 0)
            record_hop(option, hop);
    }
    echoed.length += -echoed.length % sizeof(uint32_t);
    return echoed;
}

void ipv4_blank_uncopied_options(uint8_t *header)
{
    for (size_t at = find_option(header, IPV4_HEADER_SIZE), next = 0; at; at = next) {
        next = next_option(header, at);
        if (!(header[at] & OPTION_COPIED))
            memset(header + at, IPV4_OPTION_NOP, header[at + LENGTH_AT]);
    }
}
