/*
 * Shows the links as network interfaces, after the kernel's: in getifaddrs(), if_nametoindex() and
 * its relatives, and the SIOCGIF ioctls. Link N is "sheaf-linkN". All of this goes by the specs, so
 * it opens no link and needs no lock.
 */
#ifndef PRELOAD_SOCKETS_INTERFACES_H
#define PRELOAD_SOCKETS_INTERFACES_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

#include "config/spec.h"

struct link_interface {
    char name[IF_NAMESIZE];
    unsigned index;
    unsigned flags;
    struct spec spec;
};

/* Describes the link with this number, which starts at 1. Returns false if there is none. */
bool interface_get(unsigned number, struct link_interface *interface);

/* Returns the number of the link with this name, or 0. */
unsigned interface_number(const char *name);

union interface_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

struct interface_network {
    union interface_address own;
    union interface_address mask;
    union interface_address broadcast; /* for IPv4 */
};

/* Describes the link's address at this index of its spec. */
struct interface_network interface_network(const struct link_interface *interface, size_t index);

/* Whether any of the kernel's interfaces leads there. It sends nothing. */
bool kernel_has_route(const struct sockaddr *address, socklen_t length);

/* Does libc's ioctl() on a socket, with the links among the interfaces (interface_ioctl.c). */
int interfaces_ioctl(int fd, unsigned long request, void *argument);

/* Whether that call is needed for this request. */
bool interfaces_serve(unsigned long request);

#endif
