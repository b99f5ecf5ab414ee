/* Connects a relay's host socket, with the guest's source port, hop limit and traffic class. */
#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "api/tcp_proxy.h"
#include "gateway/host/icmp_error.h"
#include "gateway/tcp/relay.h"

#ifndef IP_LOCAL_PORT_RANGE
#define IP_LOCAL_PORT_RANGE 51 /* Linux 6.3 */
#endif

#define USUAL_HOP_LIMIT 64 /* with less, the guest may be running traceroute */
#define ECN_BITS 0x03      /* each of the two connections agrees on ECN for itself */

/* Nagle's algorithm is left to the two real ends, and urgent data stays in the stream. */
void relay_prepare_host_socket(int fd)
{
    host_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    host_socket_set(fd, SOL_SOCKET, SO_OOBINLINE, 1);
    host_socket_reset_on_close(fd, true);
}

static void queue_errors(struct relay *relay, bool on)
{
    if (family_of(&relay->flow.peer.address) == FAMILY_IPV4)
        host_socket_set(relay->fd, IPPROTO_IP, IP_RECVERR, on);
    else
        host_socket_set(relay->fd, IPPROTO_IPV6, IPV6_RECVERR, on);
    relay->queues_icmp_errors = on;
}

static void copy_syn_fields(struct relay *relay, enum family family)
{
    const struct ip_params fields = stack_syn_params(relay->socket);
    const bool is_ipv4 = family == FAMILY_IPV4;
    const int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    const int traffic_class = fields.traffic_class & ~ECN_BITS;
    host_socket_set(relay->fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS,
                    MAX(fields.hop_limit - 1, 1));
    if (traffic_class)
        host_socket_set(relay->fd, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, traffic_class);
    if (fields.hop_limit < USUAL_HOP_LIMIT)
        queue_errors(relay, true);
}

static int open_socket(struct relay *relay, const struct sheaf_address *target)
{
    struct gateway *gateway = relay->relays->gateway;
    relay->fd = host_socket_new(gateway, family_of(target), SOCK_STREAM, 0);
    if (relay->fd < 0)
        return relay->fd;
    relay_prepare_host_socket(relay->fd);
    copy_syn_fields(relay, family_of(target));
    return host_socket_bind_outbound(gateway, relay->fd, target);
}

/*
 * A port that bind() has taken is unavailable to every connect() on the host until its TIME-WAIT is
 * over. A port that connect() takes from a range of one is unavailable only toward that peer.
 */
static int connect_from_ephemeral(int fd, uint16_t port, const struct sheaf_endpoint *target)
{
    const uint32_t range = (uint32_t)port << 16 | port;
    host_socket_set(fd, IPPROTO_IP, IP_LOCAL_PORT_RANGE, (int)range);
    const int error = host_socket_connect(fd, target, 0);
    if (error != -EADDRNOTAVAIL)
        return error;
    host_socket_set(fd, IPPROTO_IP, IP_LOCAL_PORT_RANGE, 0);
    return host_socket_connect(fd, target, 0);
}

/*
 * SO_REUSEADDR lets a server on the host still bind the port. A socket that is bound to the
 * outbound address has no port yet, and may be bound again.
 */
static int connect_from_bound(struct relay *relay, uint16_t port,
                              const struct sheaf_endpoint *target)
{
    struct sheaf_endpoint local = host_socket_name(relay->fd);
    local.port = port;
    host_socket_set(relay->fd, SOL_SOCKET, SO_REUSEADDR, 1);
    const bool is_bound = host_socket_bind(relay->fd, &local) == 0;
    int error = host_socket_connect(relay->fd, target, 0);
    if (!is_bound || error != -EADDRNOTAVAIL)
        return error;
    close(relay->fd);
    error = open_socket(relay, &target->address);
    return error ? error : host_socket_connect(relay->fd, target, 0);
}

/* connect() gives EADDRNOTAVAIL both when the host has no address and when it has no port. */
static bool has_address_toward(struct gateway *gateway, const struct sheaf_endpoint *target)
{
    const int fd = host_socket_new(gateway, family_of(&target->address), SOCK_DGRAM, 0);
    if (fd < 0)
        return false;
    const bool has = !host_socket_bind_outbound(gateway, fd, &target->address) &&
                     !host_socket_connect(fd, target, 0);
    close(fd);
    return has;
}

/*
 * Servers such as NFS trust a low port to belong to the host's root, so a guest never gets one. Nor
 * does it get the destination port, from which a socket would connect to itself if nothing listens.
 */
int relay_connect_host(struct relay *relay, const struct sheaf_endpoint *target)
{
    const struct port_range ephemeral = relay->relays->gateway->ephemeral_ports;
    const uint16_t port = relay->flow.guest.port;
    int error = open_socket(relay, &target->address);
    if (error)
        return error;
    if (port < IPPORT_RESERVED || port == target->port)
        error = host_socket_connect(relay->fd, target, 0);
    else if (port >= ephemeral.first && port <= ephemeral.last)
        error = connect_from_ephemeral(relay->fd, port, target);
    else
        error = connect_from_bound(relay, port, target);
    if (error == -EADDRNOTAVAIL && has_address_toward(relay->relays->gateway, target))
        return -EADDRINUSE;
    return error ? error : relay_watch_host(relay);
}

/* IP_RECVERR is turned off again, or soft errors would make the open connection fail. */
int relay_finish_connect(struct relay *relay, struct sheaf_address *reporter)
{
    const int error = relay->host_hung_up ? -host_socket_get(relay->fd, SO_ERROR) : 0;
    struct host_error icmp;
    if (!relay->queues_icmp_errors)
        return error;
    const bool has_icmp = error && host_error_take(relay->fd, &icmp) && icmp.error;
    queue_errors(relay, false);
    if (!has_icmp)
        return error;
    *reporter = host_error_reporter(&icmp, &relay->relays->gateway->settings.network,
                                    &relay->flow.peer.address);
    return icmp.error;
}
