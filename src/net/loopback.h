/*
 * What a stack sends to itself. With a loopback link, 127.0.0.0/8 and ::1 are ours. They are in no
 * table, so that no other link can send from them, or receive for them.
 */
#ifndef NET_LOOPBACK_H
#define NET_LOOPBACK_H

#include "net/internal.h"

/* Whether the stack has a loopback link, and this path leads to the stack itself. */
bool loopback_carries(const struct net *net, const struct net_path *path);

/* Chooses the source and the scope of such a path, where they are open. -EADDRNOTAVAIL. */
int loopback_complete(const struct net *net, struct net_path *path);

/* Whether a packet from outside claims to be from us, and so could pass for one that we sent. */
static inline bool loopback_source_is_spoofed(const struct interface *interface,
                                              const struct ip_address *source)
{
    return interface->net->loopback && net_find_address(interface->net, source, interface->index);
}

#endif
