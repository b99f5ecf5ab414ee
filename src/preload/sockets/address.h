/*
 * Converts between socket addresses and the stack's endpoints, and tells whether an address is
 * Sheaf's or the kernel's. None of this needs the lock.
 */
#ifndef PRELOAD_SOCKETS_ADDRESS_H
#define PRELOAD_SOCKETS_ADDRESS_H

#include <netinet/in.h>
#include <sheaf/host.h>

#include "base/address.h"

/* A program sees link N as the interface with this index plus N, far from the kernel's own. */
#define LINK_SCOPE_BASE 1000000U

/* An endpoint has this link if its scope names an interface of the kernel's. */
#define LINK_OF_KERNEL UINT16_MAX

/* Returns -1 if the address is too short to have a family. */
static inline int address_family(const struct sockaddr *address, socklen_t length)
{
    return address && length >= sizeof address->sa_family ? address->sa_family : -1;
}

/* Reads an address of either family. Returns 0, -EFAULT, -EINVAL if short, or -EAFNOSUPPORT. */
int address_import(const struct sockaddr *address, socklen_t length,
                   struct sheaf_endpoint *endpoint);

/* Writes as much as `*length` allows, and sets that to the whole size. */
int address_export(const struct sheaf_endpoint *endpoint, sa_family_t family,
                   struct sockaddr *address, socklen_t *length);

/* Does getsockname() on the kernel's socket. */
int address_of_kernel_socket(int fd, struct sheaf_endpoint *endpoint);

static inline struct sheaf_address address_from_ipv4(struct in_addr address)
{
    return address_from_ip(ip_from_v4((const uint8_t *)&address));
}

static inline struct in_addr address_to_ipv4(const struct sheaf_address *address)
{
    struct in_addr ipv4;
    memcpy(&ipv4, address->bytes + IPV4_MAPPED_OFFSET, sizeof ipv4);
    return ipv4;
}

static inline bool address_is_wildcard(const struct sheaf_address *address)
{
    const struct ip_address ip = address_to_ip(address);
    return ip_is_unspecified(&ip);
}

/* Whether a link leads to it, and whether it is a link's own. Multicast is always the kernel's. */
bool address_is_routed(const struct sheaf_endpoint *endpoint);
bool address_is_own(const struct sheaf_endpoint *endpoint);

#endif
