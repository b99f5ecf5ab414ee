#include "preload/local/sock_diag.h"

#include <netinet/in.h>

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/util.h"
#include "preload/libc.h"

#define STATE_ESTABLISHED 1
#define STATE_LISTEN 10
#define REPLY_SIZE 2048

union name {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void put_name(const union name *name, __be16 *port, __be32 address[4])
{
    if (name->any.sa_family == AF_INET) {
        *port = name->v4.sin_port;
        address[0] = name->v4.sin_addr.s_addr;
    } else {
        *port = name->v6.sin6_port;
        memcpy(address, &name->v6.sin6_addr, sizeof name->v6.sin6_addr);
    }
}

static struct inet_diag_req_v2 request_for(const union name *local, const union name *remote,
                                           uint64_t cookie)
{
    struct inet_diag_req_v2 request = {
        .sdiag_family = (uint8_t)local->any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_ext = 1 << (INET_DIAG_INFO - 1),
        .id.idiag_if = local->any.sa_family == AF_INET6 ? local->v6.sin6_scope_id : 0,
        .id.idiag_cookie = {(uint32_t)cookie, (uint32_t)(cookie >> 32)},
    };
    put_name(local, &request.id.idiag_sport, request.id.idiag_src);
    put_name(remote, &request.id.idiag_dport, request.id.idiag_dst);
    return request;
}

static void read_attributes(const struct nlmsghdr *header, struct peer *peer)
{
    const struct rtattr *each =
        (const void *)((const struct inet_diag_msg *)NLMSG_DATA(header) + 1);
    for (size_t left = NLMSG_PAYLOAD(header, sizeof(struct inet_diag_msg)); RTA_OK(each, left);
         each = RTA_NEXT(each, left)) {
        struct tcp_info info = {0};
        struct inet_diag_sockopt options = {0};
        if (each->rta_type == INET_DIAG_INFO) {
            memcpy(&info, RTA_DATA(each), MIN(sizeof info, RTA_PAYLOAD(each)));
            peer->mark = info.tcpi_max_pacing_rate;
        } else if (each->rta_type == INET_DIAG_SOCKOPT) {
            memcpy(&options, RTA_DATA(each), MIN(sizeof options, RTA_PAYLOAD(each)));
            peer->is_flagged = options.bind_address_no_port;
        }
    }
}

/* The kernel has answered by the time that send() returns. It lets no other process answer. */
static int ask(int netlink, const struct inet_diag_req_v2 *body, struct peer *peer)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0}, *body};
    union {
        struct nlmsghdr header;
        uint8_t bytes[REPLY_SIZE];
    } reply;
    if (REAL(send)(netlink, &request, sizeof request, 0) < 0 ||
        REAL(recv)(netlink, &reply, sizeof reply, MSG_DONTWAIT) < 0)
        return -errno;
    if (reply.header.nlmsg_type == NLMSG_ERROR)
        return ((const struct nlmsgerr *)NLMSG_DATA(&reply.header))->error;
    if (reply.header.nlmsg_len > sizeof reply)
        return -EMSGSIZE;
    const uint8_t state = ((const struct inet_diag_msg *)NLMSG_DATA(&reply.header))->idiag_state;
    *peer = (struct peer){0};
    read_attributes(&reply.header, peer);
    return state == STATE_ESTABLISHED ? 0 : state == STATE_LISTEN ? -ENOENT : -ENOTCONN;
}

/* Finding our own socket first proves that this thread is in its network namespace. */
int sock_diag_find_peer(int fd, struct peer *peer)
{
    union name local = {0};
    union name remote = {0};
    uint64_t cookie = 0;
    if (getsockname(fd, &local.any, &(socklen_t){sizeof local}) < 0 ||
        getpeername(fd, &remote.any, &(socklen_t){sizeof remote}) < 0 ||
        REAL(getsockopt)(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie}) < 0)
        return -errno;
    const int netlink = REAL(socket)(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (netlink < 0)
        return -errno;
    const struct inet_diag_req_v2 ours = request_for(&local, &remote, cookie);
    const struct inet_diag_req_v2 theirs = request_for(&remote, &local, UINT64_MAX);
    int error = ask(netlink, &ours, peer);
    if (error == -ENOENT)
        error = -ESTALE;
    if (!error)
        error = ask(netlink, &theirs, peer);
    REAL(close)(netlink);
    const int order = ours.id.idiag_sport != ours.id.idiag_dport
                          ? ours.id.idiag_dport - ours.id.idiag_sport
                          : memcmp(ours.id.idiag_dst, ours.id.idiag_src, sizeof ours.id.idiag_src);
    peer->is_lower = order < 0;
    return error;
}

static bool get_info(int fd, struct tcp_info *info)
{
    *info = (struct tcp_info){0};
    return REAL(getsockopt)(fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){sizeof *info}) == 0 &&
           info->tcpi_state == STATE_ESTABLISHED;
}

/* Reads the counters, and a queue's length at the same moment. Returns that length, or -1. */
static int snapshot(int fd, unsigned long queue, struct tcp_info *info)
{
    struct tcp_info before;
    int length = 0;
    if (!get_info(fd, &before) || REAL(ioctl)(fd, queue, &length) < 0 || !get_info(fd, info))
        return -1;
    const bool is_steady = queue == SIOCINQ
                               ? before.tcpi_bytes_received == info->tcpi_bytes_received
                               : before.tcpi_bytes_acked == info->tcpi_bytes_acked;
    return is_steady ? length : -1;
}

int socket_syn_count(int fd)
{
    struct tcp_info info;
    const int queued = snapshot(fd, SIOCOUTQ, &info);
    if (queued < 0)
        return -1;
    const uint64_t extra =
        info.tcpi_bytes_acked + (unsigned)queued -
        (info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes);
    return extra <= 1 ? (int)extra : -1;
}

int64_t socket_bytes_written(int fd)
{
    struct tcp_info info;
    const int queued = snapshot(fd, SIOCOUTQ, &info);
    return queued < 0 ? -1 : (int64_t)info.tcpi_bytes_acked + queued;
}

int64_t socket_bytes_read(int fd)
{
    struct tcp_info info;
    const int queued = snapshot(fd, SIOCINQ, &info);
    return queued < 0 ? -1 : (int64_t)info.tcpi_bytes_received - queued;
}
