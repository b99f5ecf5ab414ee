/* Replaces libc's name lookups, so that they know the links' addresses and reach servers there. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>

/* <resolv.h> defines these, and so do our headers. */
#undef MIN
#undef MAX

#include "preload/launch/settings.h"
#include "preload/libc.h"
#include "preload/names/dns_relay.h"
#include "preload/sockets/address.h"

/* Returns from the entry point with `expression`, during which the relays run. */
#define RETURN_RELAYED(expression)                       \
    do {                                                 \
        __typeof__(expression) volatile result_;         \
        struct dns_relays relays_;                       \
        dns_relays_start(&relays_);                      \
        pthread_cleanup_push(dns_relays_stop, &relays_); \
        result_ = (expression);                          \
        pthread_cleanup_pop(true);                       \
        return result_;                                  \
    } while (0)

/* Like glibc, this counts every address but 127.0.0.1 and ::1, and takes both if it cannot tell. */
static void find_families(bool *has_ipv4, bool *has_ipv6)
{
    struct ifaddrs *list = NULL;
    *has_ipv4 = *has_ipv6 = getifaddrs(&list) < 0;
    for (const struct ifaddrs *each = list; each; each = each->ifa_next) {
        const union interface_address *own = (const void *)each->ifa_addr;
        if (own && own->any.sa_family == AF_INET)
            *has_ipv4 |= own->ipv4.sin_addr.s_addr != htonl(INADDR_LOOPBACK);
        else if (own && own->any.sa_family == AF_INET6)
            *has_ipv6 |= !IN6_IS_ADDR_LOOPBACK(&own->ipv6.sin6_addr);
    }
    freeifaddrs(list);
}

/* Does what AI_ADDRCONFIG asks, and clears it. Returns false if the family has no address. */
static bool apply_address_configuration(struct addrinfo *hints)
{
    bool has_ipv4 = false;
    bool has_ipv6 = false;
    find_families(&has_ipv4, &has_ipv6);
    hints->ai_flags &= ~AI_ADDRCONFIG;
    if (hints->ai_family == AF_UNSPEC && has_ipv4 != has_ipv6)
        hints->ai_family = has_ipv4 ? AF_INET : AF_INET6;
    return (hints->ai_family != AF_INET || has_ipv4) && (hints->ai_family != AF_INET6 || has_ipv6);
}

/* libc would not know the name of a link in "fe80::1%NAME". */
static const char *with_numeric_scope(const char *host, char room[NI_MAXHOST])
{
    const char *scope = host ? strchr(host, '%') : NULL;
    if (!scope || scope - host >= INET6_ADDRSTRLEN || !interface_number(scope + 1))
        return host;
    snprintf(room, NI_MAXHOST, "%.*s%%%u", (int)(scope - host), host, if_nametoindex(scope + 1));
    return room;
}

static int look_up_address(const char *host, const char *service, const struct addrinfo *hints,
                           struct addrinfo **result)
{
    struct in_addr ipv4;
    if (!host || (hints->ai_flags & AI_NUMERICHOST) || strchr(host, ':') || inet_aton(host, &ipv4))
        return REAL(getaddrinfo)(host, service, hints, result);
    RETURN_RELAYED(REAL(getaddrinfo)(host, service, hints, result));
}

static bool is_on_links(const struct addrinfo *entry)
{
    struct sheaf_endpoint endpoint;
    return address_import(entry->ai_addr, entry->ai_addrlen, &endpoint) == 0 &&
           address_is_routed(&endpoint);
}

/*
 * libc sorts the addresses that the kernel cannot reach last (RFC 6724, rule 1). Those of them that
 * a link reaches go before the others.
 */
static void prefer_reachable(struct addrinfo **list)
{
    struct addrinfo *const first = *list;
    const struct addrinfo *each = first->ai_next;
    while (each && !is_on_links(each))
        each = each->ai_next;
    if (!each)
        return;
    struct addrinfo *unreachable = NULL;
    struct addrinfo **unreachable_end = &unreachable;
    struct addrinfo **end = list;
    for (struct addrinfo *entry = first; entry; entry = entry->ai_next) {
        const bool is_reachable =
            is_on_links(entry) || kernel_has_route(entry->ai_addr, entry->ai_addrlen);
        *(is_reachable ? end : unreachable_end) = entry;
        *(is_reachable ? &end : &unreachable_end) = &entry->ai_next;
    }
    *unreachable_end = NULL;
    *end = unreachable;
    char *const name = first->ai_canonname;
    first->ai_canonname = NULL;
    (*list)->ai_canonname = name;
}

EXPORT int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **result)
{
    char room[NI_MAXHOST];
    if (!settings_get()->spec_count)
        return REAL(getaddrinfo)(host, service, hints, result);
    struct addrinfo wanted =
        hints ? *hints : (struct addrinfo){.ai_flags = AI_V4MAPPED | AI_ADDRCONFIG};
    const int flags = wanted.ai_flags;
    if ((flags & AI_ADDRCONFIG) && !apply_address_configuration(&wanted))
        return EAI_NONAME;
    const int error = look_up_address(with_numeric_scope(host, room), service, &wanted, result);
    if (error)
        return error;
    prefer_reachable(result);
    for (struct addrinfo *each = *result; each; each = each->ai_next)
        each->ai_flags = flags;
    return 0;
}

EXPORT int getnameinfo(const struct sockaddr *address, socklen_t length, char *host,
                       socklen_t host_size, char *service, socklen_t service_size, int flags)
{
    if (!host || (flags & NI_NUMERICHOST))
        return REAL(getnameinfo)(address, length, host, host_size, service, service_size, flags);
    RETURN_RELAYED(
        REAL(getnameinfo)(address, length, host, host_size, service, service_size, flags));
}

EXPORT struct hostent *gethostbyname(const char *name)
{
    RETURN_RELAYED(REAL(gethostbyname)(name));
}

EXPORT struct hostent *gethostbyname2(const char *name, int family)
{
    RETURN_RELAYED(REAL(gethostbyname2)(name, family));
}

EXPORT struct hostent *gethostbyaddr(const void *address, socklen_t length, int family)
{
    RETURN_RELAYED(REAL(gethostbyaddr)(address, length, family));
}

EXPORT int gethostbyname_r(const char *name, struct hostent *entry, char *room, size_t size,
                           struct hostent **result, int *error)
{
    RETURN_RELAYED(REAL(gethostbyname_r)(name, entry, room, size, result, error));
}

EXPORT int gethostbyname2_r(const char *name, int family, struct hostent *entry, char *room,
                            size_t size, struct hostent **result, int *error)
{
    RETURN_RELAYED(REAL(gethostbyname2_r)(name, family, entry, room, size, result, error));
}

EXPORT int gethostbyaddr_r(const void *address, socklen_t length, int family, struct hostent *entry,
                           char *room, size_t size, struct hostent **result, int *error)
{
    RETURN_RELAYED(
        REAL(gethostbyaddr_r)(address, length, family, entry, room, size, result, error));
}

EXPORT int res_query(const char *name, int class, int type, unsigned char *answer, int size)
{
    RETURN_RELAYED(REAL(res_query)(name, class, type, answer, size));
}

EXPORT int res_search(const char *name, int class, int type, unsigned char *answer, int size)
{
    RETURN_RELAYED(REAL(res_search)(name, class, type, answer, size));
}
