#include "preload/sockets/address.h"

#include "base/util.h"
#include "preload/launch/settings.h"
#include "preload/libc.h"

/* Linux still takes the struct of RFC 2133, which has no scope. */
#define IPV6_LENGTH_MIN offsetof(struct sockaddr_in6, sin6_scope_id)

union any_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static uint16_t link_of_scope(uint32_t scope)
{
    if (!scope)
        return 0;
    return scope > LINK_SCOPE_BASE && scope - LINK_SCOPE_BASE < LINK_OF_KERNEL
               ? (uint16_t)(scope - LINK_SCOPE_BASE)
               : LINK_OF_KERNEL;
}

int address_import(const struct sockaddr *address, socklen_t length,
                   struct sheaf_endpoint *endpoint)
{
    union any_address copy = {.ipv6 = {0}};
    if (length < sizeof(sa_family_t) || length > sizeof(struct sockaddr_storage))
        return -EINVAL;
    if (!address)
        return -EFAULT;
    const sa_family_t family = address->sa_family;
    const size_t shortest = family == AF_INET6 ? IPV6_LENGTH_MIN : sizeof copy.ipv4;
    if (length < shortest)
        return -EINVAL;
    memcpy(&copy, address, family == AF_INET6 && length >= sizeof copy ? sizeof copy : shortest);
    const int error = sheaf_endpoint_from_sockaddr(&copy.any, sizeof copy, endpoint);
    if (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&copy.ipv6.sin6_addr))
        endpoint->link = link_of_scope(copy.ipv6.sin6_scope_id);
    return error;
}

int address_export(const struct sheaf_endpoint *endpoint, sa_family_t family,
                   struct sockaddr *address, socklen_t *length)
{
    union any_address made;
    const socklen_t size = family == AF_INET ? sizeof made.ipv4 : sizeof made.ipv6;
    if (!length || (*length && !address))
        return -EFAULT;
    if (*length > INT32_MAX)
        return -EINVAL;
    if (family == AF_INET) {
        made.ipv4 = (struct sockaddr_in){.sin_family = AF_INET,
                                         .sin_port = htons(endpoint->port),
                                         .sin_addr = address_to_ipv4(&endpoint->address)};
    } else {
        made.ipv6 = (struct sockaddr_in6){
            .sin6_family = AF_INET6,
            .sin6_port = htons(endpoint->port),
            .sin6_scope_id = endpoint->link ? LINK_SCOPE_BASE + endpoint->link : 0};
        memcpy(&made.ipv6.sin6_addr, endpoint->address.bytes, sizeof made.ipv6.sin6_addr);
    }
    if (*length)
        memcpy(address, &made, MIN(*length, size));
    *length = size;
    return 0;
}

int address_of_kernel_socket(int fd, struct sheaf_endpoint *endpoint)
{
    union any_address name = {.ipv6 = {0}};
    socklen_t length = sizeof name;
    if (REAL(getsockname)(fd, &name.any, &length) < 0)
        return -errno;
    return address_import(&name.any, length, endpoint);
}

/* The kernel accepts no link-local address without a scope, so such an address can be ours. */
static bool is_on_a_link(const struct sheaf_endpoint *endpoint)
{
    return endpoint->link != LINK_OF_KERNEL && (endpoint->link || settings_have_family(AF_INET6));
}

bool address_is_routed(const struct sheaf_endpoint *endpoint)
{
    const struct ip_address ip = address_to_ip(&endpoint->address);
    if (ip_is_link_local(&ip))
        return is_on_a_link(endpoint);
    return ip_is_host(&ip) && settings_have_route(&ip);
}

bool address_is_own(const struct sheaf_endpoint *endpoint)
{
    const struct ip_address ip = address_to_ip(&endpoint->address);
    if (ip_is_link_local(&ip))
        return is_on_a_link(endpoint);
    return ip_is_host(&ip) && settings_have_address(&ip);
}
