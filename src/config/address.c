/* IP addresses as text. */
#include <sheaf/host.h>

#include <arpa/inet.h>
#include <errno.h>

#include "config/address.h"

int sheaf_address_parse(const char *text, struct sheaf_address *address)
{
    struct ip_address parsed;
    uint8_t v4[IPV4_ADDRESS_SIZE];
    if (inet_pton(AF_INET, text, v4) == 1)
        parsed = ip_from_v4(v4);
    else if (inet_pton(AF_INET6, text, parsed.bytes) != 1)
        return -EINVAL;
    *address = address_from_ip(parsed);
    return 0;
}

const char *sheaf_address_format(const struct sheaf_address *address,
                                 char text[SHEAF_ADDRESS_TEXT_SIZE])
{
    const struct ip_address ip = address_to_ip(address);
    if (ip_is_v4(&ip))
        return inet_ntop(AF_INET, ip.bytes + IPV4_MAPPED_OFFSET, text, SHEAF_ADDRESS_TEXT_SIZE);
    return inet_ntop(AF_INET6, ip.bytes, text, SHEAF_ADDRESS_TEXT_SIZE);
}
