/* Sends ICMP errors, and passes those that arrive to TCP and UDP. */
#ifndef NET_ICMP_ERROR_H
#define NET_ICMP_ERROR_H

#include "net/internal.h"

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
bool icmp_error_input(const struct ip_info *ip_info, int error, uint32_t mtu, const uint8_t *quoted,
                      size_t length);

/* The next hop has not answered. Tells the frame's transport, or on a router also its sender. */
void icmp_report_host_unreachable(struct interface *interface, const struct packet *frame);

#endif
