#include "preload/sockets/cmsg.h"

#include <errno.h>
#include <linux/net_tstamp.h>
#include <netinet/udp.h>
#include <string.h>
#include <time.h>

#include "preload/fd/table.h"
#include "preload/sockets/address.h"
#include "preload/thread/timeout.h"

/* A reading of both clocks that took longer was interrupted, and is made again. */
#define CLOCK_READING_MAX (10 * MICROSECOND)
#define CLOCK_TRIES 3

/* Returns the first for NULL. */
static struct cmsghdr *next_control(const struct msghdr *message, struct cmsghdr *control)
{
    if (control)
        return CMSG_NXTHDR((struct msghdr *)message, control);
    return message->msg_control ? CMSG_FIRSTHDR(message) : NULL;
}

static bool is_valid(const struct msghdr *message, const struct cmsghdr *control)
{
    const size_t offset = (size_t)((const char *)control - (const char *)message->msg_control);
    return control->cmsg_len >= sizeof *control &&
           control->cmsg_len <= message->msg_controllen - offset;
}

static bool is_control(const struct cmsghdr *control, int level, int type, size_t size)
{
    return control->cmsg_level == level && control->cmsg_type == type &&
           control->cmsg_len >= CMSG_LEN(size);
}

/* Returns false unless its data has just this size. */
static bool read_data(const struct cmsghdr *control, void *data, size_t size)
{
    if (control->cmsg_len == CMSG_LEN(size))
        memcpy(data, CMSG_DATA(control), size);
    return control->cmsg_len == CMSG_LEN(size);
}

static bool read_number(const struct cmsghdr *control, int least, int most, int *number)
{
    return read_data(control, number, sizeof *number) && *number >= least && *number <= most;
}

static bool read_ipv4(const struct cmsghdr *control, struct send_controls *controls)
{
    struct in_pktinfo info;
    int number = 0;
    if (control->cmsg_type == IP_PKTINFO && read_data(control, &info, sizeof info)) {
        controls->source = address_from_ipv4(info.ipi_spec_dst);
    } else if (control->cmsg_type == IP_TTL && read_number(control, 1, UINT8_MAX, &number)) {
        controls->hop_limit = (uint8_t)number;
    } else if (control->cmsg_type == IP_TOS) {
        controls->flags |= DATAGRAM_HAS_CLASS;
        const bool is_int = read_number(control, 0, UINT8_MAX, &number);
        controls->traffic_class = (uint8_t)number;
        return is_int || read_data(control, &controls->traffic_class, 1);
    } else {
        return false;
    }
    return true;
}

/* A value of -1 selects the default. The stack cannot send a hop limit of 0. */
static bool read_ipv6(const struct cmsghdr *control, struct send_controls *controls)
{
    int number = 0;
    if ((control->cmsg_type == IPV6_HOPLIMIT || control->cmsg_type == IPV6_2292HOPLIMIT) &&
        read_number(control, -1, UINT8_MAX, &number) && number != 0) {
        controls->hop_limit = (uint8_t)MAX(number, 0);
    } else if (control->cmsg_type == IPV6_TCLASS && read_number(control, -1, UINT8_MAX, &number)) {
        controls->flags |= number < 0 ? 0 : DATAGRAM_HAS_CLASS;
        controls->traffic_class = (uint8_t)number;
    } else if (control->cmsg_type == IPV6_DONTFRAG && read_number(control, 0, 1, &number)) {
        controls->flags |= number ? DATAGRAM_NEVER_FRAGMENT : 0;
    } else {
        return false;
    }
    return true;
}

/* Linux ignores the first two on an IP socket, and no link has a rule for a mark. */
static bool read_generic(const struct cmsghdr *control, struct send_controls *controls)
{
    const int type = control->cmsg_type;
    if (type == SO_TIMESTAMPING_OLD || type == SO_TIMESTAMPING_NEW)
        return read_data(control, &controls->stamping, sizeof controls->stamping) &&
               !(controls->stamping & ~(unsigned)SOF_TIMESTAMPING_TX_RECORD_MASK);
    return type == SCM_RIGHTS || type == SCM_CREDENTIALS || type == SO_MARK;
}

/* Those of another protocol or family are skipped. */
static bool read_control(const struct cmsghdr *control, bool to_ipv4,
                         struct send_controls *controls)
{
    if (is_control(control, IPPROTO_IPV6, IPV6_PKTINFO, sizeof(struct in6_pktinfo)) ||
        is_control(control, IPPROTO_IPV6, IPV6_2292PKTINFO, sizeof(struct in6_pktinfo))) {
        memcpy(&controls->source, CMSG_DATA(control), sizeof controls->source);
        return true;
    }
    switch (control->cmsg_level) {
    case SOL_SOCKET:
        return read_generic(control, controls);
    case IPPROTO_UDP:
        return control->cmsg_type == UDP_SEGMENT &&
               read_data(control, &controls->segment_size, sizeof controls->segment_size);
    case IPPROTO_IP:
        return !to_ipv4 || read_ipv4(control, controls);
    case IPPROTO_IPV6:
        return to_ipv4 || read_ipv6(control, controls);
    default:
        return true;
    }
}

int cmsg_read(const struct msghdr *message, bool to_ipv4, struct send_controls *controls)
{
    for (struct cmsghdr *control = NULL; (control = next_control(message, control));) {
        if (!is_valid(message, control) || !read_control(control, to_ipv4, controls))
            return -EINVAL;
    }
    return 0;
}

/* The kernel refuses a whole message that has an invalid part. */
bool cmsg_passes_socket(const struct msghdr *message)
{
    struct cmsghdr *control = NULL;
    while ((control = next_control(message, control)) && is_valid(message, control)) {
        int fd = -1;
        for (size_t at = 0; is_control(control, SOL_SOCKET, SCM_RIGHTS, at + sizeof fd);
             at += sizeof fd) {
            memcpy(&fd, CMSG_DATA(control) + at, sizeof fd);
            if (descriptor_is_socket(fd))
                return true;
        }
    }
    return false;
}

/* ---- Writing ---- */

void cmsg_put(const struct cmsg_writer *writer, int level, int type, const void *data, size_t size)
{
    struct msghdr *message = writer->message;
    const size_t room = writer->room - message->msg_controllen;
    const struct cmsghdr header = {MIN(CMSG_LEN(size), room), level, type};
    if (room < CMSG_LEN(size))
        message->msg_flags |= MSG_CTRUNC;
    if (room < sizeof header)
        return;
    uint8_t *at = (uint8_t *)message->msg_control + message->msg_controllen;
    memcpy(at, &header, sizeof header);
    memcpy(at + CMSG_LEN(0), data, header.cmsg_len - CMSG_LEN(0));
    message->msg_controllen += MIN(CMSG_SPACE(size), room);
}

/* The offset is kept until the clock is set, so that one arrival always gets the same time. */
struct timespec cmsg_real_time(uint64_t time)
{
    static uint64_t offset;
    struct timespec real;
    uint64_t before = 0;
    uint64_t after = 0;
    unsigned tries = 0;
    do {
        before = sheaf_now();
        clock_gettime(CLOCK_REALTIME, &real);
        after = sheaf_now();
    } while (after - before > CLOCK_READING_MAX && ++tries < CLOCK_TRIES);
    const uint64_t now = (uint64_t)real.tv_sec * SECOND + (uint64_t)real.tv_nsec;
    if (now - offset - before > after - before)
        offset = now - after;
    return timespec_of(time + offset);
}

/* On a 64-bit machine the old and new forms differ only in their type. */
void cmsg_put_timestamps(const struct cmsg_writer *writer, const struct socket *socket,
                         uint64_t time, bool was_sent)
{
    const int stamping = socket_option(socket, OPTION_STAMPING);
    const bool has_stamping = stamping & SOF_TIMESTAMPING_SOFTWARE &&
                              (was_sent || stamping & SOF_TIMESTAMPING_RX_SOFTWARE);
    enum option form = OPTION_STAMP_NS_NEW;
    while (form <= OPTION_STAMP && !socket_option(socket, form))
        form++;
    if (form > OPTION_STAMP && !has_stamping)
        return;
    const struct timespec times[3] = {cmsg_real_time(time)};
    const struct timeval coarse = {times->tv_sec, times->tv_nsec / (long)MICROSECOND};
    if (form <= OPTION_STAMP_NS)
        cmsg_put(writer, SOL_SOCKET, option_rows[form].name, times, sizeof *times);
    else if (form <= OPTION_STAMP)
        cmsg_put(writer, SOL_SOCKET, option_rows[form].name, &coarse, sizeof coarse);
    if (has_stamping)
        cmsg_put(writer, SOL_SOCKET,
                 socket_option(socket, OPTION_STAMPING_NEW) ? SO_TIMESTAMPING_NEW
                                                            : SO_TIMESTAMPING_OLD,
                 times, sizeof times);
}

static void put_destination(const struct cmsg_writer *writer, const struct datagram_info *envelope)
{
    const bool is_ipv4 = sheaf_address_is_ipv4(&envelope->destination);
    const struct sheaf_endpoint local = {envelope->destination, envelope->destination_port,
                                         envelope->source.link};
    struct sockaddr_in6 name;
    socklen_t length = sizeof name;
    address_export(&local, is_ipv4 ? AF_INET : AF_INET6, (struct sockaddr *)&name, &length);
    cmsg_put(writer, is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
             is_ipv4 ? IP_ORIGDSTADDR : IPV6_ORIGDSTADDR, &name, length);
}

void cmsg_put_ip_fields(const struct cmsg_writer *writer, const struct socket *socket,
                        const struct datagram_info *envelope)
{
    const bool is_ipv4 = sheaf_address_is_ipv4(&envelope->destination);
    const int hop_limit = envelope->hop_limit;
    const int traffic_class = envelope->traffic_class;
    struct in6_pktinfo ipv6_info = {.ipi6_ifindex = LINK_SCOPE_BASE + envelope->link};
    memcpy(&ipv6_info.ipi6_addr, &envelope->destination, sizeof ipv6_info.ipi6_addr);
    if (socket_option(socket, OPTION_IPV6_PACKET_INFO))
        cmsg_put(writer, IPPROTO_IPV6, IPV6_PKTINFO, &ipv6_info, sizeof ipv6_info);
    if (is_ipv4 && socket_option(socket, OPTION_IPV4_PACKET_INFO)) {
        const struct in_addr destination = address_to_ipv4(&envelope->destination);
        const struct sheaf_endpoint local = {.address = envelope->destination};
        /* A reply to a broadcast leaves the choice of its source to the stack. */
        const struct in_pktinfo info = {(int)LINK_SCOPE_BASE + envelope->link,
                                        address_is_own(&local) ? destination : (struct in_addr){0},
                                        destination};
        cmsg_put(writer, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
    }
    if (is_ipv4 && socket_option(socket, OPTION_IPV4_TTL))
        cmsg_put(writer, IPPROTO_IP, IP_TTL, &hop_limit, sizeof hop_limit);
    if (is_ipv4 && socket_option(socket, OPTION_IPV4_TOS))
        cmsg_put(writer, IPPROTO_IP, IP_TOS,
                 socket->is_stream ? (const void *)&traffic_class : &envelope->traffic_class,
                 socket->is_stream ? sizeof traffic_class : 1);
    if (!is_ipv4 && socket_option(socket, OPTION_IPV6_HOP_LIMIT))
        cmsg_put(writer, IPPROTO_IPV6, IPV6_HOPLIMIT, &hop_limit, sizeof hop_limit);
    if (!is_ipv4 && socket_option(socket, OPTION_IPV6_CLASS))
        cmsg_put(writer, IPPROTO_IPV6, IPV6_TCLASS, &traffic_class, sizeof traffic_class);
    if (!is_ipv4 && socket_option(socket, OPTION_OLD_PACKET_INFO))
        cmsg_put(writer, IPPROTO_IPV6, IPV6_2292PKTINFO, &ipv6_info, sizeof ipv6_info);
    if (!is_ipv4 && socket_option(socket, OPTION_OLD_HOP_LIMIT))
        cmsg_put(writer, IPPROTO_IPV6, IPV6_2292HOPLIMIT, &hop_limit, sizeof hop_limit);
    if (envelope->destination_port &&
        socket_option(socket, is_ipv4 ? OPTION_IPV4_DESTINATION : OPTION_IPV6_DESTINATION))
        put_destination(writer, envelope);
}
