/* What goes wrong with a guest's datagram comes back to it as the ICMP error that it is. */
#include <errno.h>
#include <time.h> /* before linux/errqueue.h, which needs it */

#include <linux/errqueue.h>

#include "gateway/datagram/state.h"
#include "net/icmp_notice.h"
#include "wire/icmp.h"

#define ERRORS_AT_ONCE 64

enum prohibition {
    NET_PROHIBITED = 9,
    HOST_PROHIBITED = 10,
    FILTERED = 13,
};

/* The data of an IP_RECVERR or IPV6_RECVERR control message. */
struct complaint {
    struct sock_extended_err error;
    union host_address reporter;
};

void errors_report(const struct talk *talk, int error, uint32_t mtu,
                   const struct sheaf_address *reporter, const uint8_t *echo)
{
    struct icmp_notice notice = {
        .source = address_to_ip(&talk->flow.guest.address),
        .destination = address_to_ip(&talk->shown.address),
        .protocol = PROTOCOL_UDP,
        .error = error,
        .mtu = mtu,
    };
    if (talk->is_to_group)
        return; /* RFC 1122 3.2.2 */
    if (reporter)
        notice.reporter = address_to_ip(reporter);
    if (talk->flow.protocol == FLOW_PING) {
        notice.protocol = ip_is_v4(&notice.source) ? PROTOCOL_ICMP : PROTOCOL_ICMPV6;
        memcpy(notice.quoted, echo, ICMP_HEADER_SIZE);
        store16(notice.quoted + ICMP_ECHO_ID_OFFSET, talk->flow.guest.port);
    } else {
        store16(notice.quoted, talk->flow.guest.port);
        store16(notice.quoted + 2, talk->shown.port);
        store16(notice.quoted + 4, UDP_HEADER_SIZE);
    }
    icmp_notice_send(talk->owner->net, &notice);
    stand_in_flush(talk->owner->guest->stack);
}

void errors_refuse(const struct talk *talk, int error, struct packet *packet)
{
    uint8_t echo[ICMP_HEADER_SIZE] = {0};
    chain_peek(&packet->chain, 0, echo, sizeof echo);
    if (error == -EMSGSIZE) {
        packet_drop(talk->owner->pool, packet, DROP_TOO_BIG);
        return;
    }
    if (error == -ECONNREFUSED && talk->flow.protocol == FLOW_PING)
        error = -EACCES;
    else if (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT)
        error = -ENETUNREACH;
    packet_drop(talk->owner->pool, packet, DROP_NO_ROUTE);
    errors_report(talk, error, 0, NULL, echo);
}

void errors_refuse_length(const struct talk *talk, uint32_t mtu, struct packet *packet)
{
    uint8_t echo[ICMP_HEADER_SIZE] = {0};
    chain_peek(&packet->chain, 0, echo, sizeof echo);
    packet_drop(talk->owner->pool, packet, DROP_TOO_BIG);
    errors_report(talk, -EMSGSIZE, mtu, NULL, echo);
}

/* The error quotes an echo reply, which is the kernel's own and no socket's. */
void errors_tell_mtu(const struct talk *talk, uint32_t mtu)
{
    const bool is_ipv4 = family_of(&talk->shown.address) == FAMILY_IPV4;
    const struct icmp_notice notice = {
        .source = address_to_ip(&talk->flow.guest.address),
        .destination = address_to_ip(&talk->shown.address),
        .protocol = is_ipv4 ? PROTOCOL_ICMP : PROTOCOL_ICMPV6,
        .quoted = {is_ipv4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY},
        .error = -EMSGSIZE,
        .mtu = mtu,
    };
    icmp_notice_send(talk->owner->net, &notice);
    stand_in_flush(talk->owner->guest->stack);
}

/* The error as icmp_notice_send() takes it, or 0 for one that is not passed on. */
static int meaning_of(const struct sock_extended_err *error)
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

static bool find_complaint(struct msghdr *message, struct complaint *complaint)
{
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        if ((control->cmsg_level == SOL_IP && control->cmsg_type == IP_RECVERR) ||
            (control->cmsg_level == SOL_IPV6 && control->cmsg_type == IPV6_RECVERR)) {
            memcpy(complaint, CMSG_DATA(control),
                   MIN(sizeof *complaint, control->cmsg_len - CMSG_LEN(0)));
            return true;
        }
    }
    return false;
}

static void pass_on(const struct outlet *outlet, struct msghdr *message, uint32_t *mtu)
{
    struct complaint complaint = {0};
    const int error = find_complaint(message, &complaint) ? meaning_of(&complaint.error) : 0;
    if (complaint.error.ee_origin == SO_EE_ORIGIN_LOCAL && complaint.error.ee_errno == EMSGSIZE)
        *mtu = complaint.error.ee_info;
    const struct sheaf_endpoint remote = host_address_endpoint(message->msg_name);
    struct talk *talk = error ? talk_find_at(outlet, &remote, NULL) : NULL;
    if (!talk)
        return;
    const struct network *network = &outlet->owner->hub->gateway->settings.network;
    struct sheaf_address reporter = host_address_endpoint(&complaint.reporter).address;
    if (address_equal(&reporter, &remote.address))
        reporter = talk->shown.address;
    else
        reporter = network_show_client(network, family_of(&talk->shown.address), &reporter);
    if (error != -EMSGSIZE && error != -ETIME && !talk->flow.inbound)
        talk->error = error;
    errors_report(talk, error, complaint.error.ee_info, &reporter, message->msg_iov->iov_base);
}

bool errors_collect(struct outlet *outlet, uint32_t *mtu)
{
    unsigned count = 0;
    for (; count < ERRORS_AT_ONCE; count++) {
        uint8_t start[ICMP_HEADER_SIZE] = {0};
        union host_address destination = {0};
        _Alignas(struct cmsghdr)
            uint8_t control[CMSG_SPACE(sizeof(struct complaint)) + HOST_CONTROL_SIZE];
        struct msghdr message = {
            .msg_name = &destination,
            .msg_namelen = sizeof destination,
            .msg_iov = &(struct iovec){start, sizeof start},
            .msg_iovlen = 1,
            .msg_control = control,
            .msg_controllen = sizeof control,
        };
        if (recvmsg(outlet->fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0)
            break;
        pass_on(outlet, &message, mtu);
    }
    return count > 0;
}
