/* Handles ICMP and NDP redirects as a host does (RFC 1122 3.2.2.2, RFC 4861 8). */
#ifndef NET_REDIRECT_H
#define NET_REDIRECT_H

#include "net/internal.h"

/* A router keeps to its routes, and a gateway's guests must not steer its replies. */
static inline bool redirect_is_accepted_on(const struct interface *interface)
{
    return !interface_is_router(interface) && !interface->net->is_transparent &&
           !interface->link->device->bare_ip;
}

/* Gets a private copy of an IPv4 redirect. Returns false if it is invalid. */
bool redirect_input_ipv4(const struct ip_info *ip_info, const uint8_t *bytes, size_t length);

/* Gets a redirect that passed the common checks of NDP. Returns false if it is invalid. */
bool redirect_input_ipv6(const struct ip_info *ip_info, const struct nd_message *message);

#endif
