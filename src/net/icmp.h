/* Receives and sends ICMP and ICMPv6: echo, errors and redirects. */
#ifndef NET_ICMP_H
#define NET_ICMP_H

#include "net/input.h"

#define ICMP_MESSAGE_MAX 2048 /* of anything but an echo */
#define ICMP_RATE 100         /* errors, and echo replies to groups, in a second */
#define ICMP_BURST 50

/* Takes a packet that starts at its ICMP header. */
void icmp_input(const struct inbound *inbound, struct packet *packet);

/* Takes one message from a rate limit, or returns false. `busy_until` is the limit's state. */
bool icmp_rate_limit_take(const struct net *net, uint64_t *busy_until, unsigned rate,
                          unsigned burst);

static inline bool icmp_rate_allows(const struct net *net, uint64_t *busy_until)
{
    return icmp_rate_limit_take(net, busy_until, ICMP_RATE, ICMP_BURST);
}

/* Resolves the path back to a packet's sender. Returns false if there is none. */
bool icmp_reply_path(const struct ip_info *ip_info, struct net_path *path);

/* The message's header must be writable and in one piece, and its checksum field 0. */
void icmp_set_checksum(const struct net *net, const struct ip_address *source,
                       const struct ip_address *destination, struct packet *packet);

/* Takes such a message, sets its checksum and sends it. `flags` are those of net_output(). */
void icmp_send(struct net *net, struct net_path *path, unsigned flags, struct packet *packet);

/* ---- Errors: icmp_error.c ---- */

/*
 * Sends an error, if the rules and the rate limit allow it, about a packet that consists of the
 * headers in `ip_info` and `rest`. `pointer` is the offset of the fault, or an MTU.
 */
void icmp_send_error(const struct ip_info *ip_info, const struct chain *rest,
                     enum icmp_error_kind kind, size_t pointer);

/* The same about a frame that was to be forwarded. `ip` is a private copy of its IP header. */
void icmp_send_forwarding_error(struct interface *interface, const uint8_t *ip,
                                const struct chain *frame, size_t ip_offset,
                                enum icmp_error_kind kind, size_t detail);

/* Returns false if the quoted packet cannot be ours, or the error is invalid. */
bool icmp_error_input(const struct ip_info *ip_info, int error, uint32_t mtu,
                      const uint8_t *message, size_t length);

/* The next hop has not answered. Tells the frame's transport, or on a router also its sender. */
void icmp_report_host_unreachable(struct interface *interface, const struct packet *frame);

/* ---- Redirects: destination_cache.c ---- */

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
