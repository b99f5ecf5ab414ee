#include "config/address_text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/address.h"
#include "config/number.h"
#include "config/text.h"
#include "wire/ethernet.h"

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

enum prefix_result prefix_parse(const char *text, struct sheaf_address *address, unsigned *length)
{
    char head[TEXT_LINE_MAX + 1] = "";
    const size_t slash = strcspn(text, "/");
    if (slash < sizeof head)
        memcpy(head, text, slash);
    if (sheaf_address_parse(text_word(head).text, address) < 0)
        return PREFIX_BAD_ADDRESS;
    uint64_t bits = sheaf_address_is_ipv4(address) ? 32 : 128;
    if (text[slash] &&
        !quantity_parse(text_word(text + slash + 1).text, NUMBER_WHOLE, 0, bits, &bits))
        return PREFIX_BAD_LENGTH;
    *length = (unsigned)bits;
    return text[slash] ? PREFIX_VALID : PREFIX_NO_LENGTH;
}

const char *mac_parse(const char *text, struct mac_address *mac)
{
    for (size_t i = 0; i < MAC_SIZE; i++, text += 3) {
        const bool is_last = i == MAC_SIZE - 1;
        if (strspn(text, "0123456789abcdefABCDEF") != 2 ||
            (is_last ? text[2] != '\0' : text[2] != ':' && text[2] != '-'))
            return "a MAC address is six pairs of hexadecimal digits";
        mac->bytes[i] = (uint8_t)strtoul(text, NULL, 16);
    }
    const bool is_one_host = !mac_is_zero(mac) && !mac_is_group(mac);
    return is_one_host ? NULL : "a link's MAC address must be neither zero nor multicast";
}

/* ---- Endpoints ---- */

static bool read_number(const char *text, uint16_t *number)
{
    uint64_t value = 0;
    const bool is_valid = number_parse(text, 0, UINT16_MAX, &value);
    *number = (uint16_t)value;
    return is_valid;
}

/* `host` is not empty, and is cut up. Brackets go with IPv6's notation, and with no other. */
static bool read_host(char *host, struct sheaf_endpoint *endpoint)
{
    char *last = host + strlen(host) - 1;
    if (*host != '[' || *last != ']')
        return !strchr(host, ':') && sheaf_address_parse(host, &endpoint->address) == 0;
    *last = '\0';
    char *zone = strchr(host, '%');
    if (zone)
        *zone++ = '\0';
    return strchr(host, ':') && sheaf_address_parse(host + 1, &endpoint->address) == 0 &&
           (!zone || read_number(zone, &endpoint->link));
}

int sheaf_endpoint_parse(const char *text, struct sheaf_endpoint *endpoint)
{
    struct sheaf_endpoint parsed = {0};
    char host[SHEAF_ENDPOINT_TEXT_SIZE] = "";
    const char *colon = strrchr(text, ':');
    const size_t length = colon ? (size_t)(colon - text) : 0;
    if (length >= sizeof host || !read_number(colon ? colon + 1 : text, &parsed.port))
        return -EINVAL;
    memcpy(host, text, length);
    if (length && !read_host(host, &parsed))
        return -EINVAL;
    *endpoint = parsed;
    return 0;
}

const char *sheaf_endpoint_format(const struct sheaf_endpoint *endpoint,
                                  char text[SHEAF_ENDPOINT_TEXT_SIZE])
{
    char host[SHEAF_ADDRESS_TEXT_SIZE];
    sheaf_address_format(&endpoint->address, host);
    if (sheaf_address_is_ipv4(&endpoint->address))
        snprintf(text, SHEAF_ENDPOINT_TEXT_SIZE, "%s:%u", host, endpoint->port);
    else if (endpoint->link)
        snprintf(text, SHEAF_ENDPOINT_TEXT_SIZE, "[%s%%%u]:%u", host, endpoint->link,
                 endpoint->port);
    else
        snprintf(text, SHEAF_ENDPOINT_TEXT_SIZE, "[%s]:%u", host, endpoint->port);
    return text;
}

struct endpoint_text endpoint_text(const struct sheaf_endpoint *endpoint)
{
    struct endpoint_text text;
    sheaf_address_format(&endpoint->address, text.host);
    snprintf(text.both, sizeof text.both, "%s port %u", text.host, endpoint->port);
    return text;
}

static int copy_out(struct sockaddr *address, socklen_t size, const void *ours, size_t length)
{
    if (size < length)
        return -ENOSPC;
    memcpy(address, ours, length);
    return (int)length;
}

int sheaf_endpoint_to_sockaddr(const struct sheaf_endpoint *endpoint, struct sockaddr *address,
                               socklen_t size)
{
    const uint8_t *bytes = endpoint->address.bytes;
    if (sheaf_address_is_ipv4(&endpoint->address)) {
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
        memcpy(&ipv4.sin_addr, bytes + IPV4_MAPPED_OFFSET, IPV4_ADDRESS_SIZE);
        return copy_out(address, size, &ipv4, sizeof ipv4);
    }
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};
    memcpy(&ipv6.sin6_addr, bytes, sizeof ipv6.sin6_addr);
    return copy_out(address, size, &ipv6, sizeof ipv6);
}

int sheaf_endpoint_from_sockaddr(const struct sockaddr *address, socklen_t length,
                                 struct sheaf_endpoint *endpoint)
{
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    if (length < sizeof address->sa_family)
        return -EINVAL;
    if (address->sa_family == AF_INET && length >= sizeof ipv4) {
        memcpy(&ipv4, address, sizeof ipv4);
        const struct ip_address ip = ip_from_v4((const uint8_t *)&ipv4.sin_addr);
        *endpoint = (struct sheaf_endpoint){address_from_ip(ip), ntohs(ipv4.sin_port), 0};
        return 0;
    }
    if (address->sa_family == AF_INET6 && length >= sizeof ipv6) {
        memcpy(&ipv6, address, sizeof ipv6);
        *endpoint = (struct sheaf_endpoint){.port = ntohs(ipv6.sin6_port)};
        memcpy(endpoint->address.bytes, &ipv6.sin6_addr, sizeof ipv6.sin6_addr);
        return 0;
    }
    return address->sa_family == AF_INET || address->sa_family == AF_INET6 ? -EINVAL
                                                                           : -EAFNOSUPPORT;
}
