/* Between the public form of an address and the private one. */
#ifndef CONFIG_ADDRESS_H
#define CONFIG_ADDRESS_H

#include <sheaf/core.h>

#include "base/address.h"

static inline struct ip_address address_to_ip(const struct sheaf_address *address)
{
    struct ip_address ip;
    memcpy(ip.bytes, address->bytes, sizeof ip.bytes);
    return ip;
}

static inline struct sheaf_address address_from_ip(struct ip_address ip)
{
    struct sheaf_address address;
    memcpy(address.bytes, ip.bytes, sizeof address.bytes);
    return address;
}

#endif
