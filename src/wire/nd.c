#include "wire/nd.h"

#include <limits.h>

#define OPTION_UNIT 8U
#define PREFIX_OPTION_SIZE 32U
#define RESOLVER_OPTION_SIZE 24U
#define ROUTE_OPTION_MAX 24U
#define PREFERENCE_RESERVED (-2)
#define PREFIX_ON_LINK 0x80
#define PREFIX_AUTONOMOUS 0x40
#define ROUTER_ADVERTISEMENT_SIZE 16U
#define NEIGHBOUR_MESSAGE_SIZE 24U
#define REDIRECT_SIZE 40U

enum option {
    OPTION_SOURCE_MAC = 1,
    OPTION_TARGET_MAC = 2,
    OPTION_PREFIX = 3,
    OPTION_MTU = 5,
    OPTION_NONCE = 14,
    OPTION_ROUTE = 24,
    OPTION_RESOLVER = 25,
};

static enum option mac_option(uint8_t type)
{
    return type == ICMP6_NEIGHBOUR_ADVERTISEMENT || type == ICMP6_REDIRECT ? OPTION_TARGET_MAC
                                                                           : OPTION_SOURCE_MAC;
}

static size_t option_size(const uint8_t *option)
{
    return (size_t)option[1] * OPTION_UNIT;
}

static bool parse_option(const uint8_t *option, struct nd_message *message)
{
    const bool is_one_unit = option_size(option) == OPTION_UNIT;
    if (option[0] == mac_option(message->type)) {
        message->has_mac = true;
        message->mac = mac_load(option + 2);
        return is_one_unit && !mac_is_group(&message->mac);
    }
    if (option[0] == OPTION_MTU && is_one_unit)
        message->mtu = load32(option + 4);
    if (option[0] == OPTION_NONCE && is_one_unit) {
        message->has_nonce = true;
        memcpy(message->nonce, option + 2, ND_NONCE_SIZE);
    }
    return true;
}

static int8_t parse_preference(uint8_t flags)
{
    static const int8_t preferences[] = {0, 1, PREFERENCE_RESERVED, -1};
    return preferences[(flags >> 3) & 3];
}

static size_t fixed_size(uint8_t type)
{
    if (type == ICMP6_ROUTER_SOLICITATION)
        return ICMP_HEADER_SIZE;
    if (type == ICMP6_REDIRECT)
        return REDIRECT_SIZE;
    return type == ICMP6_ROUTER_ADVERTISEMENT ? ROUTER_ADVERTISEMENT_SIZE : NEIGHBOUR_MESSAGE_SIZE;
}

static bool parse_host(const uint8_t *bytes, struct ip_address *address)
{
    *address = ip_load(bytes);
    return !ip_is_v4(address) && ip_is_host(address);
}

bool nd_parse(const uint8_t *bytes, size_t length, struct nd_message *message)
{
    if (length < ICMP_HEADER_SIZE || bytes[1] != 0)
        return false;
    const size_t fixed = fixed_size(bytes[0]);
    if (length < fixed)
        return false;
    *message = (struct nd_message){
        .type = bytes[0],
        .options = bytes + fixed,
        .options_length = length - fixed,
    };
    if (message->type == ICMP6_ROUTER_ADVERTISEMENT) {
        const int8_t preference = parse_preference(bytes[5]);
        message->hop_limit = bytes[4];
        message->preference = (int8_t)(preference == PREFERENCE_RESERVED ? 0 : preference);
        message->router_seconds = load16(bytes + 6);
        message->reachable_milliseconds = load32(bytes + 8);
        message->retransmit_milliseconds = load32(bytes + 12);
    } else if (message->type != ICMP6_ROUTER_SOLICITATION) {
        message->flags = bytes[4];
        if (!parse_host(bytes + ICMP_HEADER_SIZE, &message->target) ||
            (message->type == ICMP6_REDIRECT &&
             !parse_host(bytes + NEIGHBOUR_MESSAGE_SIZE, &message->destination)))
            return false;
    }
    for (size_t at = fixed; at < length; at += option_size(bytes + at)) {
        if (length - at < OPTION_UNIT || option_size(bytes + at) == 0 ||
            option_size(bytes + at) > length - at || !parse_option(bytes + at, message))
            return false;
    }
    return true;
}

bool nd_next_prefix(const struct nd_message *message, size_t *position, struct nd_prefix *prefix)
{
    while (*position < message->options_length) {
        const uint8_t *option = message->options + *position;
        *position += option_size(option);
        if (option[0] != OPTION_PREFIX || option_size(option) != PREFIX_OPTION_SIZE ||
            option[2] > IP_BITS)
            continue;
        const struct ip_address given = ip_load(option + 16);
        *prefix = (struct nd_prefix){
            .prefix = ip_prefix(&given, option[2]),
            .length = option[2],
            .on_link = (option[3] & PREFIX_ON_LINK) != 0,
            .autonomous = (option[3] & PREFIX_AUTONOMOUS) != 0,
            .valid_seconds = load32(option + 4),
            .preferred_seconds = load32(option + 8),
        };
        return true;
    }
    return false;
}

bool nd_next_route(const struct nd_message *message, size_t *position, struct nd_route *route)
{
    while (*position < message->options_length) {
        const uint8_t *option = message->options + *position;
        const size_t prefix_size = option_size(option) - OPTION_UNIT;
        *position += option_size(option);
        if (option[0] != OPTION_ROUTE || option_size(option) > ROUTE_OPTION_MAX ||
            option[2] > prefix_size * CHAR_BIT ||
            parse_preference(option[3]) == PREFERENCE_RESERVED)
            continue;
        struct ip_address given = {0};
        memcpy(given.bytes, option + OPTION_UNIT, prefix_size);
        *route = (struct nd_route){
            .prefix = ip_prefix(&given, option[2]),
            .length = option[2],
            .preference = parse_preference(option[3]),
            .seconds = load32(option + 4),
        };
        return true;
    }
    return false;
}

/* Returns the option, with its type and length set, and moves `*size` past it. */
static uint8_t *start_option(uint8_t *bytes, size_t *size, enum option type, size_t length)
{
    uint8_t *option = bytes + *size;
    option[0] = (uint8_t)type;
    option[1] = (uint8_t)(length / OPTION_UNIT);
    *size += length;
    return option;
}

size_t nd_emit(const struct nd_message *message, uint8_t bytes[ND_EMIT_MAX])
{
    size_t size = ICMP_HEADER_SIZE;
    memset(bytes, 0, ICMP_HEADER_SIZE);
    bytes[0] = message->type;
    if (message->type != ICMP6_ROUTER_SOLICITATION) {
        bytes[4] = message->flags;
        memcpy(bytes + size, message->target.bytes, sizeof message->target.bytes);
        size = NEIGHBOUR_MESSAGE_SIZE;
    }
    if (message->has_mac)
        memcpy(start_option(bytes, &size, mac_option(message->type), OPTION_UNIT) + 2,
               message->mac.bytes, MAC_SIZE);
    if (message->has_nonce)
        memcpy(start_option(bytes, &size, OPTION_NONCE, OPTION_UNIT) + 2, message->nonce,
               ND_NONCE_SIZE);
    return size;
}

size_t nd_emit_advertisement(const struct nd_message *message, const struct nd_prefix *prefix,
                             const struct ip_address *resolver, uint8_t bytes[ND_ADVERTISEMENT_MAX])
{
    size_t size = ROUTER_ADVERTISEMENT_SIZE;
    memset(bytes, 0, ND_ADVERTISEMENT_MAX);
    bytes[0] = ICMP6_ROUTER_ADVERTISEMENT;
    bytes[4] = message->hop_limit;
    store16(bytes + 6, message->router_seconds);
    if (message->has_mac)
        memcpy(start_option(bytes, &size, OPTION_SOURCE_MAC, OPTION_UNIT) + 2, message->mac.bytes,
               MAC_SIZE);
    store32(start_option(bytes, &size, OPTION_MTU, OPTION_UNIT) + 4, message->mtu);

    uint8_t *option = start_option(bytes, &size, OPTION_PREFIX, PREFIX_OPTION_SIZE);
    option[2] = prefix->length;
    option[3] =
        (prefix->on_link ? PREFIX_ON_LINK : 0) | (prefix->autonomous ? PREFIX_AUTONOMOUS : 0);
    store32(option + 4, prefix->valid_seconds);
    store32(option + 8, prefix->preferred_seconds);
    memcpy(option + 16, prefix->prefix.bytes, sizeof prefix->prefix.bytes);

    if (ip_is_unspecified(resolver))
        return size;
    option = start_option(bytes, &size, OPTION_RESOLVER, RESOLVER_OPTION_SIZE);
    store32(option + 4, prefix->valid_seconds);
    memcpy(option + 8, resolver->bytes, sizeof resolver->bytes);
    return size;
}
