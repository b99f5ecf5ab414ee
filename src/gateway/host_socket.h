/* Opens and configures the host's sockets, and converts their addresses to and from endpoints. */
#ifndef GATEWAY_HOST_SOCKET_H
#define GATEWAY_HOST_SOCKET_H

#include <linux/sockios.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "gateway/state.h"
#include "wire/icmp.h"

/* Room for a datagram's control messages: segment size, hop limit, class and destination. */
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

/* ---- Opening. Both return a descriptor that does not block and closes on exec, or -errno. ---- */

/* When the process is out of descriptors, both first evict a NAT binding. */
int host_socket_new(struct gateway *gateway, enum family family, int type, int protocol);
int host_socket_accept(struct gateway *gateway, int listener, union host_address *client);

/* ---- Addresses. An int result is 0 or -errno. ---- */

int host_socket_bind(int fd, const struct sheaf_endpoint *local);

/* Succeeds once connecting has begun. `scope` is an IPv6 address's interface index, or 0. */
int host_socket_connect(int fd, const struct sheaf_endpoint *remote, uint32_t scope);

/* The socket's local endpoint, or zeros. */
struct sheaf_endpoint host_socket_name(int fd);

/* Whether traffic to `target` must use an outbound address or interface that the user chose. */
bool host_socket_needs_outbound(const struct gateway *gateway, const struct sheaf_address *target);

/* Binds a new socket to that address and interface, if traffic to `target` needs them. */
int host_socket_bind_outbound(const struct gateway *gateway, int fd,
                              const struct sheaf_address *target);

/* The same for any socket of the binding's family. */
int host_socket_apply_binding(int fd, const struct outbound_binding *outbound);

/* ---- Options and state ---- */

static inline bool host_socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

/* The value of an option at SOL_SOCKET, or 0 after a failure. */
int host_socket_get(int fd, int option);

/* The TCP_INFO of <linux/tcp.h>. It is zeroed after a failure. */
struct tcp_info;
bool host_socket_tcp_info(int fd, struct tcp_info *info);

/* Chooses whether close() sends a reset, or a FIN after the bytes that are queued. */
void host_socket_reset_on_close(int fd, bool reset);

/*
 * For a TCP socket whose peers are on this host, before it connects or listens. There is no queue
 * to keep short, and BBR would pace each frame with a hardware timer.
 */
void host_socket_stop_pacing(int fd);

/* The length of a queue: SIOCINQ, SIOCOUTQ or SIOCOUTQNSD. In the last two a FIN counts as 1. */
size_t host_socket_queued(int fd, unsigned long request);

/* Sends spans as one message. Returns how many bytes the socket took, or -errno. */
#define HOST_SPANS_MAX 256
ptrdiff_t host_socket_send(int fd, const struct sheaf_span *spans, size_t count);

/* ---- ICMP errors, which a socket queues when it has IP_RECVERR or IPV6_RECVERR ---- */

struct host_error {
    int error;    /* as stack_send_icmp_error() takes it, or 0 if it is not passed on */
    uint32_t mtu; /* with -EMSGSIZE; or with 0, if the host itself found a datagram too long */
    struct sheaf_address reporter;
    struct sheaf_endpoint destination; /* of the packet */
    uint8_t start[ICMP_HEADER_SIZE];   /* of what the socket was given to send */
};

/* Takes the oldest. False if there is none. */
bool host_error_take(int fd, struct host_error *taken);

/* The error's source address as the guest is to see it. */
struct sheaf_address host_error_reporter(const struct host_error *error,
                                         const struct network *network,
                                         const struct sheaf_address *apparent_destination);

#endif
