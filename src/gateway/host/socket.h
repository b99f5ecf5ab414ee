/* The host's own sockets, and their addresses as endpoints. */
#ifndef GATEWAY_HOST_SOCKET_H
#define GATEWAY_HOST_SOCKET_H

#include <netinet/in.h>

#include "gateway/guest.h"

/* For what the kernel says about a datagram: its segment size, hop limit, class and destination. */
#define HOST_CONTROL_SIZE                                                  \
    (3 * CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct in_pktinfo)) + \
     CMSG_SPACE(sizeof(struct in6_pktinfo)))

union host_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* Returns the length of the address. */
socklen_t host_address_from(const struct sheaf_endpoint *endpoint, union host_address *address);
struct sheaf_endpoint host_address_endpoint(const union host_address *address);

/*
 * A descriptor that does not block and closes on exec, or -errno. Out of descriptors, it first
 * gives up the datagram flow that is least missed.
 */
int host_socket_new(struct gateway *gateway, enum family family, int type, int protocol);

/* Whether a socket that is to reach `target` must take a way out that the user chose. */
bool host_socket_needs_outbound(const struct gateway *gateway, const struct sheaf_address *target);

/* Binds a new socket to that way, if it needs one. */
int host_socket_bind_outbound(const struct gateway *gateway, int fd,
                              const struct sheaf_address *target);

/* The same for any socket of the way's family. */
int host_socket_apply_binding(int fd, const struct outbound_binding *way);

/* Whether the guest's share has room for a socket, perhaps once a datagram flow of its own ends. */
bool host_socket_reserve(struct guest *guest);

/* Like host_socket_new(), for a listener's next connection. */
int host_socket_accept(struct gateway *gateway, int listener, union host_address *client);

#endif
