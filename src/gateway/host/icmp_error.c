#include "gateway/host/icmp_error.h"

#include <errno.h>
#include <string.h>
#include <time.h> /* before linux/errqueue.h, which needs it */

#include <linux/errqueue.h>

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
