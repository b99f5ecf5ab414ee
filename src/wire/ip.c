/* The rarer parts of IP headers are here: options, extension headers and fragments. */
#include "wire/ip.h"

#include "base/util.h"

enum {
    IPV6_OPTION_PAD_ONE = 0,
    IPV6_OPTION_ROUTER_ALERT = 5,
};

void ipv4_set_reassembled(uint8_t *bytes, size_t payload_length)
{
    store16(bytes + IPV4_LENGTH_OFFSET, (uint16_t)(ipv4_header_size(bytes) + payload_length));
    store16(bytes + IPV4_FRAGMENT_OFFSET_AT, 0);
    ipv4_set_checksum(bytes);
}

struct ip_fragment ipv6_fragment_parse(const uint8_t bytes[IPV6_FRAGMENT_SIZE])
{
    const uint16_t field = load16(bytes + IPV6_FRAGMENT_OFFSET_AT);
    return (struct ip_fragment){
        .id = load32(bytes + 4),
        .offset = field & 0xfff8,
        .more = (field & 1) != 0,
    };
}

void ipv6_fragment_emit(const struct ip_fragment *fragment, uint8_t protocol,
                        uint8_t bytes[IPV6_FRAGMENT_SIZE])
{
    bytes[0] = protocol;
    bytes[1] = 0;
    store16(bytes + IPV6_FRAGMENT_OFFSET_AT, (uint16_t)(fragment->offset | fragment->more));
    store32(bytes + 4, fragment->id);
}

void ipv6_set_reassembled(uint8_t *bytes, size_t size, size_t payload_length)
{
    const size_t length = size - IPV6_HEADER_SIZE + payload_length;
    store16(bytes + IPV6_LENGTH_OFFSET, (uint16_t)MIN(length, IP_LENGTH_MAX));
    store16(bytes + size - IPV6_FRAGMENT_SIZE + IPV6_FRAGMENT_OFFSET_AT, 0);
}

struct ip_options ipv6_scan_options(const uint8_t *bytes)
{
    /* By the top two bits of the type. Padding and the router alert have zeros there. */
    static const enum ip_options_verdict actions[] = {IP_OPTIONS_ACCEPT, IP_OPTIONS_DISCARD,
                                                      IP_OPTIONS_REPORT, IP_OPTIONS_REPORT_UNICAST};
    const size_t size = ipv6_extension_size(IPV6_HOP_BY_HOP, bytes);
    struct ip_options options = {.verdict = IP_OPTIONS_ACCEPT};
    size_t at = 2;
    while (at < size) {
        if (bytes[at] == IPV6_OPTION_PAD_ONE) {
            at++;
            continue;
        }
        const bool fits = size - at >= 2 && bytes[at + 1] <= size - at - 2;
        options.verdict = fits ? actions[bytes[at] >> 6] : IP_OPTIONS_MALFORMED;
        if (options.verdict != IP_OPTIONS_ACCEPT) {
            options.fault = at;
            break;
        }
        if (bytes[at] == IPV6_OPTION_ROUTER_ALERT)
            options.router_alert = true;
        at += 2 + (size_t)bytes[at + 1];
    }
    return options;
}

bool ipv6_skip_extensions(const uint8_t *bytes, size_t length, uint8_t *protocol, size_t *skipped)
{
    size_t at = 0;
    while (ipv6_is_extension(*protocol)) {
        if (length - at < IPV6_EXTENSION_MIN)
            return false;
        const size_t size = ipv6_extension_size(*protocol, bytes + at);
        if (size > length - at ||
            (*protocol == IPV6_FRAGMENT && ipv6_fragment_parse(bytes + at).offset != 0))
            return false;
        *protocol = bytes[at];
        at += size;
    }
    *skipped = at;
    return true;
}
