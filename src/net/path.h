/* The part of a path that is found only when something is sent along it. */
#ifndef NET_PATH_H
#define NET_PATH_H

#include "net/internal.h"

/* Sets the neighbour of a resolved path to one host. False without memory. */
bool path_find_neighbour(struct net *net, struct net_path *path);

/* Of a path that was just resolved. */
const struct ip_address *path_next_hop(const struct net *net, const struct net_path *path);

#endif
