/*
 * Classifies an IP address as public, private, loopback, multicast or unroutable. The tables hold
 * the special-purpose address ranges of RFC 6890 and its updates.
 */
#include "gateway/rules/rules.h"

#define SIX_TO_FOUR_OFFSET 2

struct range {
    uint8_t bytes[IPV4_MAPPED_OFFSET];
    uint8_t length;
    uint8_t scope;
};

/* The first match counts. */
/* clang-format off */
static const struct range ipv4_ranges[] = {
    {{0}, 8, SCOPE_LOOPBACK},
    {{127}, 8, SCOPE_LOOPBACK},
    {{10}, 8, SCOPE_PRIVATE},
    {{100, 64}, 10, SCOPE_PRIVATE},     /* carrier-grade NAT */
    {{169, 254}, 16, SCOPE_PRIVATE},    /* link-local */
    {{172, 16}, 12, SCOPE_PRIVATE},
    {{192, 0, 0}, 24, SCOPE_PRIVATE},   /* protocol assignments */
    {{192, 88, 99}, 24, SCOPE_PRIVATE}, /* 6to4 relays */
    {{192, 168}, 16, SCOPE_PRIVATE},
    {{198, 18}, 15, SCOPE_PRIVATE},     /* benchmarking */
    {{224}, 4, SCOPE_MULTICAST},
    {{255, 255, 255, 255}, 32, SCOPE_MULTICAST},
    {{240}, 4, SCOPE_PRIVATE},
    {{0}, 0, SCOPE_PUBLIC},
};

static const struct range ipv6_ranges[] = {
    {{0}, 96, SCOPE_LOOPBACK},         /* ::, ::1 and the IPv4-compatible form */
    {{0x20, 0x01}, 23, SCOPE_PRIVATE}, /* protocol assignments, Teredo among them */
    {{0x20}, 3, SCOPE_PUBLIC},
    {{0xfe, 0x80}, 10, SCOPE_UNROUTABLE},
    {{0xff}, 8, SCOPE_MULTICAST},
    {{0}, 0, SCOPE_PRIVATE},
};
/* clang-format on */

static const struct range nat64 = {.bytes = {0, 0x64, 0xff, 0x9b}, .length = 96};
static const struct range translated = {.bytes = {[8] = 0xff, 0xff}, .length = 96};
static const struct range six_to_four = {.bytes = {0x20, 0x02}, .length = 16};

static bool contains(const struct range *range, const uint8_t *bytes)
{
    const unsigned whole = range->length / 8U;
    const unsigned rest = range->length % 8U;
    return memcmp(bytes, range->bytes, whole) == 0 &&
           (rest == 0 || (bytes[whole] ^ range->bytes[whole]) >> (8 - rest) == 0);
}

static enum scope look_up(const struct range *range, const uint8_t *bytes)
{
    while (!contains(range, bytes))
        range++;
    return range->scope;
}

static enum scope look_up_carried(const uint8_t *ipv4)
{
    const enum scope scope = look_up(ipv4_ranges, ipv4);
    return scope == SCOPE_MULTICAST ? SCOPE_UNROUTABLE : scope;
}

enum scope scope_of(const struct ip_address *address)
{
    const uint8_t *bytes = address->bytes;
    if (ip_is_v4(address))
        return look_up(ipv4_ranges, bytes + IPV4_MAPPED_OFFSET);
    if (contains(&nat64, bytes) || contains(&translated, bytes))
        return look_up_carried(bytes + IPV4_MAPPED_OFFSET);
    if (contains(&six_to_four, bytes))
        return look_up_carried(bytes + SIX_TO_FOUR_OFFSET);
    return look_up(ipv6_ranges, bytes);
}
