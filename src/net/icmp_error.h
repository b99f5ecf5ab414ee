/* ICMP errors: sending them, and telling the transports of those that come. */
#ifndef NET_ICMP_ERROR_H
#define NET_ICMP_ERROR_H

#include "net/internal.h"

/*
 * Sends an error, where the rules and the rate allow one, about a packet that consists of the
 * arrival's headers and `rest`. `pointer` is the offset of the fault in it.
 */
void icmp_send_error(const struct ip_info *ip_info, const struct chain *rest,
                     enum icmp_error_kind complaint, size_t pointer);

/* The same about a frame that was to be forwarded. `ip` is a private copy of its IP header. */
void icmp_send_forwarding_error(struct interface *interface, const uint8_t *ip,
                                const struct chain *frame, size_t ip_offset,
                                enum icmp_error_kind complaint, size_t detail);

/* False if the quoted packet cannot be ours, or the error makes no sense. */
bool icmp_error_input(const struct ip_info *ip_info, int error, uint32_t mtu, const uint8_t *quoted,
                      size_t length);

/* The next hop has not answered. Tells the frame's transport, or on a router also its sender. */
void icmp_report_host_unreachable(struct interface *interface, const struct packet *frame);

#endif
