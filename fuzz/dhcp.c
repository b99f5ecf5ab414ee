/* Fuzzes DHCP requests. A reply must be well formed, and offer no address but the guest's. */
#include <stdlib.h>

#include "gateway/autoconf/server.h"
#include "wire/byte_order.h"

#define YOUR_ADDRESS 16
#define OPTIONS 240
#define END 255

static bool ends_properly(const struct dhcp_reply *reply)
{
    size_t at = OPTIONS;
    while (at + 1 < reply->length && reply->bytes[at] != END)
        at += 2U + reply->bytes[at + 1];
    return at < reply->length && reply->bytes[at] == END;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct subnet subnet = network_default().subnets[FAMILY_IPV4];
    struct dhcp_reply reply;
    if (dhcp_answer(&subnet, 1500, data, size, &reply) != DHCP_REPLY)
        return 0;
    const uint32_t given = load32(reply.bytes + YOUR_ADDRESS);
    const bool is_broadcast = reply.destination.address.bytes[IPV4_MAPPED_OFFSET] == 255;
    if (reply.length > sizeof reply.bytes || !ends_properly(&reply) ||
        (given && given != load32(subnet.guest.bytes + IPV4_MAPPED_OFFSET)) ||
        !(is_broadcast || reply.destination.address.bytes[IPV4_MAPPED_OFFSET] == 10))
        abort();
    return 0;
}
