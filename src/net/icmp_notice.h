/* ICMP errors that a net which stands in for other hosts passes on, about packets long gone. */
#ifndef NET_ICMP_NOTICE_H
#define NET_ICMP_NOTICE_H

#include "api/transparent.h"
#include "net/net.h"

/* Each answers one packet of a host on our own link, so there can be many. */
#define TRANSPARENT_ICMP_RATE 100000 /* in a second */
#define TRANSPARENT_ICMP_BURST 4096

/* Queues the error on the link that leads to the source, if the rate allows. It flushes nothing. */
void transparent_send_icmp_error(struct net *net, const struct icmp_error_info *info);

#endif
