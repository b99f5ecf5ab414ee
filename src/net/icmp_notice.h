/* ICMP errors that a net which stands in for other hosts passes on, about packets long gone. */
#ifndef NET_ICMP_NOTICE_H
#define NET_ICMP_NOTICE_H

#include "api/transparent.h"
#include "net/net.h"

/* Each answers one packet of a host on our own link, so there can be many. */
#define ICMP_NOTICE_RATE 100000 /* in a second */
#define ICMP_NOTICE_BURST 4096

/* Queues the error on the link that leads to the source, if the rate allows. It flushes nothing. */
void icmp_notice_send(struct net *net, const struct icmp_notice *notice);

#endif
