#include "wire/prefix.h"

#define SOLICITED_NODE_BYTES 13

static const struct ip_address solicited_nodes = {.bytes = {0xff, 0x02, [11] = 1, [12] = 0xff}};

struct ip_address ipv6_solicited_node(const struct ip_address *address)
{
    struct ip_address group = *address;
    memcpy(group.bytes, solicited_nodes.bytes, SOLICITED_NODE_BYTES);
    return group;
}

bool ipv6_is_solicited_node(const struct ip_address *address)
{
    return memcmp(address->bytes, solicited_nodes.bytes, SOLICITED_NODE_BYTES) == 0;
}

struct ip_address ip_prefix(const struct ip_address *address, unsigned length)
{
    struct ip_address prefix = {0};
    const unsigned whole = length / 8;
    memcpy(prefix.bytes, address->bytes, whole);
    if (length % 8 != 0)
        prefix.bytes[whole] = (uint8_t)(address->bytes[whole] & (0xff00U >> (length % 8)));
    return prefix;
}

unsigned ip_common_bits(const struct ip_address *a, const struct ip_address *b)
{
    unsigned bits = 0;
    while (bits < IP_BITS && a->bytes[bits / 8] == b->bytes[bits / 8])
        bits += 8;
    while (bits < IP_BITS && !((a->bytes[bits / 8] ^ b->bytes[bits / 8]) & (0x80U >> (bits % 8))))
        bits++;
    return bits;
}
