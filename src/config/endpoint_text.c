/* Questions about addresses, and endpoints as text. */
#include "config/endpoint_text.h"

#include <stdio.h>
#include <string.h>

#include "config/address.h"

struct endpoint_text endpoint_text(const struct sheaf_endpoint *endpoint)
{
    struct endpoint_text text;
    sheaf_address_format(&endpoint->address, text.host);
    snprintf(text.both, sizeof text.both, "%s port %u", text.host, endpoint->port);
    return text;
}

bool endpoint_is_link_local(const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    return ip_is_link_local(&ip);
}

bool endpoint_same_host(const struct sheaf_endpoint *a, const struct sheaf_endpoint *b)
{
    return memcmp(a->address.bytes, b->address.bytes, sizeof a->address.bytes) == 0;
}
