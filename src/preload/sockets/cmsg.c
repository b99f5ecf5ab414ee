/* Reads the control messages (ancillary data) of sendmsg(), and writes those of recvmsg(). */
#include <errno.h>
#include <netinet/udp.h>
#include <string.h>

#include "preload/fd/table.h"
#include "preload/sockets/address.h"
#include "preload/sockets/datagram.h"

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

int cmsg_read(const struct msghdr *message, struct send_controls *controls)
{
    for (struct cmsghdr *control = NULL; (control = next_control(message, control));) {
        struct in_pktinfo info;
        uint16_t size = 0;
        if (!is_valid(message, control))
            return -EINVAL;
        if (is_control(control, IPPROTO_IP, IP_PKTINFO, sizeof info)) {
            memcpy(&info, CMSG_DATA(control), sizeof info);
            controls->source = address_from_ipv4(info.ipi_spec_dst);
        } else if (is_control(control, IPPROTO_IPV6, IPV6_PKTINFO, sizeof(struct in6_pktinfo))) {
            memcpy(&controls->source, CMSG_DATA(control), sizeof controls->source);
        } else if (is_control(control, IPPROTO_UDP, UDP_SEGMENT, sizeof size)) {
            memcpy(&size, CMSG_DATA(control), sizeof size);
            controls->segment_size = size;
        }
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

struct writer {
    struct msghdr *message;
    size_t used;
};

/* A control message that does not fit is truncated, as by Linux. */
static void put(struct writer *writer, int level, int type, const void *data, size_t size)
{
    struct msghdr *message = writer->message;
    const size_t room = message->msg_control ? message->msg_controllen - writer->used : 0;
    const struct cmsghdr header = {MIN(CMSG_LEN(size), room), level, type};
    if (room < CMSG_LEN(size))
        message->msg_flags |= MSG_CTRUNC;
    if (room < sizeof header)
        return;
    uint8_t *at = (uint8_t *)message->msg_control + writer->used;
    memcpy(at, &header, sizeof header);
    memcpy(at + CMSG_LEN(0), data, header.cmsg_len - CMSG_LEN(0));
    writer->used += MIN(CMSG_SPACE(size), room);
}

void cmsg_write(const struct socket *socket, struct msghdr *message,
                const struct datagram_info *envelope)
{
    struct writer writer = {message, 0};
    const bool is_ipv4 = sheaf_address_is_ipv4(&envelope->destination);
    const int hop_limit = envelope->hop_limit;
    const int traffic_class = envelope->traffic_class;
    if (socket_option(socket, OPTION_IPV6_PACKET_INFO)) {
        struct in6_pktinfo info = {.ipi6_ifindex = LINK_SCOPE_BASE + envelope->link};
        memcpy(&info.ipi6_addr, &envelope->destination, sizeof info.ipi6_addr);
        put(&writer, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof info);
    }
    if (is_ipv4 && socket_option(socket, OPTION_IPV4_PACKET_INFO)) {
        const struct in_addr destination = address_to_ipv4(&envelope->destination);
        const struct sheaf_endpoint local = {.address = envelope->destination};
        /* A reply to a broadcast leaves the choice of its source to the stack. */
        const struct in_pktinfo info = {(int)LINK_SCOPE_BASE + envelope->link,
                                        address_is_own(&local) ? destination : (struct in_addr){0},
                                        destination};
        put(&writer, IPPROTO_IP, IP_PKTINFO, &info, sizeof info);
    }
    if (is_ipv4 && socket_option(socket, OPTION_IPV4_TTL))
        put(&writer, IPPROTO_IP, IP_TTL, &hop_limit, sizeof hop_limit);
    if (is_ipv4 && socket_option(socket, OPTION_IPV4_TOS))
        put(&writer, IPPROTO_IP, IP_TOS, &envelope->traffic_class, 1);
    if (!is_ipv4 && socket_option(socket, OPTION_IPV6_HOP_LIMIT))
        put(&writer, IPPROTO_IPV6, IPV6_HOPLIMIT, &hop_limit, sizeof hop_limit);
    if (!is_ipv4 && socket_option(socket, OPTION_IPV6_CLASS))
        put(&writer, IPPROTO_IPV6, IPV6_TCLASS, &traffic_class, sizeof traffic_class);
    message->msg_controllen = writer.used;
}
