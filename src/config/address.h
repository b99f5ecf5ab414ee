/* Compares addresses in their public form, and tells their family. */
#ifndef CONFIG_ADDRESS_H
#define CONFIG_ADDRESS_H

#include <sheaf/core.h>

#include "base/address.h"

enum family {
    FAMILY_IPV4,
    FAMILY_IPV6,
    FAMILY_COUNT,
};

static inline bool address_equal(const struct sheaf_address *a, const struct sheaf_address *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static inline bool address_is_set(const struct sheaf_address *address)
{
    return !address_equal(address, &(struct sheaf_address){0});
}

static inline bool address_is_link_local(const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    return ip_is_link_local(&ip);
}

static inline enum family family_of(const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    return ip_is_v4(&ip) ? FAMILY_IPV4 : FAMILY_IPV6;
}

/* 0.0.0.0 or ::. */
static inline struct sheaf_address family_any(enum family family)
{
    return family == FAMILY_IPV4 ? (struct sheaf_address){{[10] = 0xff, 0xff}}
                                 : (struct sheaf_address){0};
}

static inline struct sheaf_address family_loopback(enum family family)
{
    return family == FAMILY_IPV4 ? (struct sheaf_address){{[10] = 0xff, 0xff, 127, 0, 0, 1}}
                                 : (struct sheaf_address){{[15] = 1}};
}

static inline const char *family_name(enum family family)
{
    return family == FAMILY_IPV4 ? "IPv4" : "IPv6";
}

#endif
