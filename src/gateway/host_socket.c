#include "gateway/host_socket.h"

#include <errno.h>
#include <linux/tcp.h>
#include <string.h>
#include <time.h> /* before linux/errqueue.h, which needs it */

#include <linux/errqueue.h>

#include "gateway/udp/nat.h"
#include "wire/prefix.h"

socklen_t host_address_from(const struct sheaf_endpoint *endpoint, union host_address *address)
{
    return (socklen_t)sheaf_endpoint_to_sockaddr(endpoint, &address->any, sizeof *address);
}

struct sheaf_endpoint host_address_endpoint(const union host_address *address)
{
    struct sheaf_endpoint endpoint = {0};
    sheaf_endpoint_from_sockaddr(&address->any, sizeof *address, &endpoint);
    return endpoint;
}

static bool made_room(struct gateway *gateway, int error)
{
    return (error == -EMFILE || error == -ENFILE) && nat_table_reclaim(gateway);
}

int host_socket_new(struct gateway *gateway, enum family family, int type, int protocol)
{
    int fd;
    do {
        fd = socket(family == FAMILY_IPV4 ? AF_INET : AF_INET6, type | SOCK_NONBLOCK | SOCK_CLOEXEC,
                    protocol);
        fd = fd < 0 ? -errno : fd;
    } while (made_room(gateway, fd));
    return fd;
}

int host_socket_accept(struct gateway *gateway, int listener, union host_address *client)
{
    int fd;
    do {
        socklen_t length = sizeof *client;
        fd = accept4(listener, &client->any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
        fd = fd < 0 ? -errno : fd;
    } while (made_room(gateway, fd));
    return fd;
}

int host_socket_bind(int fd, const struct sheaf_endpoint *local)
{
    union host_address name;
    const socklen_t length = host_address_from(local, &name);
    return bind(fd, &name.any, length) ? -errno : 0;
}

int host_socket_connect(int fd, const struct sheaf_endpoint *remote, uint32_t scope)
{
    union host_address name;
    const socklen_t length = host_address_from(remote, &name);
    if (name.any.sa_family == AF_INET6)
        name.ipv6.sin6_scope_id = scope;
    return connect(fd, &name.any, length) && errno != EINPROGRESS ? -errno : 0;
}

struct sheaf_endpoint host_socket_name(int fd)
{
    union host_address name = {0};
    socklen_t length = sizeof name;
    (void)getsockname(fd, &name.any, &length);
    return host_address_endpoint(&name);
}

bool host_socket_needs_outbound(const struct gateway *gateway, const struct sheaf_address *target)
{
    const struct outbound_binding *outbound = &gateway->settings.outbound[family_of(target)];
    const struct ip_address ip = address_to_ip(target);
    return (outbound->device || address_is_set(&outbound->source)) && !ip_is_loopback(&ip);
}

int host_socket_apply_binding(int fd, const struct outbound_binding *outbound)
{
    if (outbound->device &&
        !host_socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)outbound->device))
        return -errno;
    if (!address_is_set(&outbound->source))
        return 0;
    /* Otherwise each connection would need a port that no other has, whatever their peers. */
    host_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return host_socket_bind(fd, &(struct sheaf_endpoint){.address = outbound->source});
}

int host_socket_bind_outbound(const struct gateway *gateway, int fd,
                              const struct sheaf_address *target)
{
    return host_socket_needs_outbound(gateway, target)
               ? host_socket_apply_binding(fd, &gateway->settings.outbound[family_of(target)])
               : 0;
}

int host_socket_get(int fd, int option)
{
    int value = 0;
    socklen_t length = sizeof value;
    (void)getsockopt(fd, SOL_SOCKET, option, &value, &length);
    return value;
}

bool host_socket_tcp_info(int fd, struct tcp_info *info)
{
    socklen_t length = sizeof *info;
    *info = (struct tcp_info){0};
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &length) == 0;
}

void host_socket_reset_on_close(int fd, bool reset)
{
    const struct linger linger = {.l_onoff = reset};
    (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

/* Reno is the one algorithm that every user may choose. */
void host_socket_stop_pacing(int fd)
{
    static const char reno[] = "reno";
    (void)setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, reno, sizeof reno - 1);
}

size_t host_socket_queued(int fd, unsigned long request)
{
    int length = 0;
    return ioctl(fd, request, &length) ? 0 : (size_t)length;
}

ptrdiff_t host_socket_send(int fd, const struct sheaf_span *spans, size_t count)
{
    struct iovec vector[HOST_SPANS_MAX];
    for (size_t i = 0; i < count; i++)
        vector[i] = (struct iovec){(void *)spans[i].data, spans[i].length};
    const struct msghdr message = {.msg_iov = vector, .msg_iovlen = count};
    const ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

/* ---- ICMP errors ---- */

enum prohibition {
    NET_PROHIBITED = 9,
    HOST_PROHIBITED = 10,
    FILTERED = 13,
};

/* The data of an IP_RECVERR or IPV6_RECVERR control message. */
struct extended_error {
    struct sock_extended_err error;
    union host_address reporter;
};

static int errno_of(const struct sock_extended_err *error)
{
    const bool is_ipv4 = error->ee_origin == SO_EE_ORIGIN_ICMP;
    const uint8_t code = error->ee_code;
    if (!is_ipv4 && error->ee_origin != SO_EE_ORIGIN_ICMP6)
        return 0;
    if (error->ee_type == (is_ipv4 ? ICMP4_TIME_EXCEEDED : ICMP6_TIME_EXCEEDED))
        return code == 0 ? -ETIME : 0;
    if (!is_ipv4)
        return error->ee_type <= ICMP6_TOO_BIG ? -(int)error->ee_errno : 0;
    if (error->ee_type != ICMP4_UNREACHABLE)
        return 0;
    if (code == NET_PROHIBITED || code == HOST_PROHIBITED || code == FILTERED)
        return -EACCES;
    return -(int)error->ee_errno;
}

static bool find_extended_error(struct msghdr *message, struct extended_error *extended_error)
{
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        if ((control->cmsg_level == SOL_IP && control->cmsg_type == IP_RECVERR) ||
            (control->cmsg_level == SOL_IPV6 && control->cmsg_type == IPV6_RECVERR)) {
            memcpy(extended_error, CMSG_DATA(control),
                   MIN(sizeof *extended_error, control->cmsg_len - CMSG_LEN(0)));
            return true;
        }
    }
    return false;
}

bool host_error_take(int fd, struct host_error *taken)
{
    union host_address destination = {0};
    _Alignas(struct cmsghdr)
        uint8_t control[CMSG_SPACE(sizeof(struct extended_error)) + HOST_CONTROL_SIZE];
    struct msghdr message = {
        .msg_name = &destination,
        .msg_namelen = sizeof destination,
        .msg_iov = &(struct iovec){taken->start, sizeof taken->start},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct extended_error extended_error = {0};
    *taken = (struct host_error){0};
    if (recvmsg(fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0)
        return false;
    taken->error =
        find_extended_error(&message, &extended_error) ? errno_of(&extended_error.error) : 0;
    taken->mtu = extended_error.error.ee_errno == EMSGSIZE ? extended_error.error.ee_info : 0;
    taken->reporter = host_address_endpoint(&extended_error.reporter).address;
    taken->destination = host_address_endpoint(&destination);
    return true;
}

struct sheaf_address host_error_reporter(const struct host_error *error,
                                         const struct network *network,
                                         const struct sheaf_address *apparent_destination)
{
    if (address_equal(&error->reporter, &error->destination.address))
        return *apparent_destination;
    return network_translate_client(network, family_of(apparent_destination), &error->reporter);
}
