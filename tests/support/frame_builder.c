#include "support/frame_builder.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

struct bytes hex(const char *format, ...)
{
    char text[512];
    struct bytes bytes;
    va_list arguments;
    va_start(arguments, format);
    assert_in_range(vsnprintf(text, sizeof text, format, arguments), 0, sizeof text - 1);
    va_end(arguments);
    bytes.length = 0;
    for (const char *at = text + strspn(text, " "); *at; at += 2 + strspn(at + 2, " ")) {
        const char pair[] = {at[0], at[1], 0};
        char *end = NULL;
        bytes.data[bytes.length++] = (uint8_t)strtoul(pair, &end, 16);
        assert_ptr_equal(end, pair + 2);
    }
    return bytes;
}

struct bytes join(struct bytes first, struct bytes second)
{
    assert_true(first.length + second.length <= sizeof first.data);
    memcpy(first.data + first.length, second.data, second.length);
    first.length += second.length;
    return first;
}

struct bytes head(struct bytes bytes, size_t length)
{
    assert_true(length <= bytes.length);
    bytes.length = length;
    return bytes;
}

struct bytes tail(struct bytes bytes, size_t from)
{
    assert_true(from <= bytes.length);
    bytes.length -= from;
    memmove(bytes.data, bytes.data + from, bytes.length);
    return bytes;
}

unsigned word_at(struct bytes bytes, size_t at)
{
    assert_true(at + 2 <= bytes.length);
    return bytes.data[at] * 256U + bytes.data[at + 1];
}

static void set_word(struct bytes *bytes, size_t at, unsigned word)
{
    bytes->data[at] = (uint8_t)(word >> 8);
    bytes->data[at + 1] = (uint8_t)word;
}

uint8_t stream_byte(size_t offset)
{
    return (uint8_t)(offset * 7 + offset / 251 + 1);
}

struct bytes stream(size_t offset, size_t length)
{
    struct bytes bytes = {.length = length};
    assert_true(length <= sizeof bytes.data);
    for (size_t i = 0; i < length; i++)
        bytes.data[i] = stream_byte(offset + i);
    return bytes;
}

bool is_ipv6(const char *text)
{
    return strchr(text, ':') != NULL;
}

struct bytes address_bytes(const char *text)
{
    struct bytes bytes = {.length = is_ipv6(text) ? 16 : 4};
    assert_int_equal(inet_pton(is_ipv6(text) ? AF_INET6 : AF_INET, text, bytes.data), 1);
    return bytes;
}

struct ip_address ip(const char *text)
{
    const struct bytes bytes = address_bytes(text);
    struct ip_address address = {.bytes = {[10] = 0xff, [11] = 0xff}};
    memcpy(address.bytes + 16 - bytes.length, bytes.data, bytes.length);
    return address;
}

unsigned sum_of(const uint8_t *data, size_t length, unsigned sum)
{
    for (size_t i = 0; i < length; i++) {
        sum += i % 2 ? data[i] : data[i] * 256U;
        sum = (sum & 0xffff) + (sum >> 16);
    }
    return sum;
}

unsigned pseudo_sum(const char *from, const char *to, uint8_t protocol, size_t length)
{
    const struct bytes pseudo =
        join(join(address_bytes(from), address_bytes(to)), hex("00%02x %04zx", protocol, length));
    return sum_of(pseudo.data, pseudo.length, 0);
}

struct bytes ip_packet(struct ip_fields ip_fields, struct bytes payload)
{
    const unsigned hop_limit = ip_fields.hop_limit ? ip_fields.hop_limit : 64;
    const struct bytes addresses = join(address_bytes(ip_fields.from), address_bytes(ip_fields.to));
    if (is_ipv6(ip_fields.from)) {
        const struct bytes fixed = hex("60%x0 0000 %04zx %02x %02x", ip_fields.ecn, payload.length,
                                       ip_fields.protocol, hop_limit);
        return join(join(fixed, addresses), payload);
    }
    const struct bytes options = hex("%s", ip_fields.options ? ip_fields.options : "");
    const size_t size = 20 + options.length;
    struct bytes header =
        hex("4%zx %02x %04zx %04x %04x %02x %02x 0000", size / 4, ip_fields.ecn,
            size + payload.length, ip_fields.id, ip_fields.flags, hop_limit, ip_fields.protocol);
    header = join(join(header, addresses), options);
    set_word(&header, 10, ~sum_of(header.data, size, 0));
    return join(header, payload);
}

struct bytes icmp_with_checksum(const char *from, const char *to, struct bytes message)
{
    const unsigned pseudo = is_ipv6(from) ? pseudo_sum(from, to, ICMP6, message.length) : 0;
    set_word(&message, 2, 0);
    set_word(&message, 2, ~sum_of(message.data, message.length, pseudo));
    return message;
}

struct bytes icmp_packet(struct ip_fields ip_fields, struct bytes message)
{
    ip_fields.protocol = is_ipv6(ip_fields.from) ? ICMP6 : ICMP;
    return ip_packet(ip_fields, icmp_with_checksum(ip_fields.from, ip_fields.to, message));
}

struct bytes fragment_packet(struct ip_fields ip_fields, size_t offset, bool more,
                             struct bytes part)
{
    if (is_ipv6(ip_fields.from)) {
        part =
            join(hex("%02x00 %04zx %08x", ip_fields.protocol, offset | more, ip_fields.id), part);
        ip_fields.protocol = FRAGMENT;
    }
    ip_fields.flags = (unsigned)offset / 8 | (more ? 0x2000 : 0);
    return ip_packet(ip_fields, part);
}

struct bytes nd_packet(const char *from, const char *to, const char *before, const char *target,
                       const char *options)
{
    return icmp_packet((struct ip_fields){.from = from, .to = to, .hop_limit = 255},
                       join(join(hex("%s", before), address_bytes(target)), hex("%s", options)));
}

struct bytes arp_frame(const char *to_mac, unsigned operation, const char *sender_mac,
                       const char *sender, const char *target_mac, const char *target)
{
    const struct bytes start =
        hex("%s %s 0806 0001 0800 06 04 %04x %s", to_mac, sender_mac, operation, sender_mac);
    return join(join(start, address_bytes(sender)),
                join(hex("%s", target_mac), address_bytes(target)));
}

void check_bytes(struct bytes actual, struct bytes expected, const char *file, int line)
{
    _assert_int_equal(actual.length, expected.length, file, line);
    _assert_memory_equal(actual.data, expected.data, expected.length, file, line);
}
