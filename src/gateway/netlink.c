/* The kernel answers while it takes a request, so nothing here waits. */
#include "gateway/netlink.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/util.h"

#define ANSWER_SIZE 32768 /* the most that the kernel puts into one datagram */

int netlink_open(void)
{
    const int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    return fd < 0 ? -errno : fd;
}

static void append(struct netlink_request *request, const void *data, size_t size)
{
    memcpy(request->body + (request->header.nlmsg_len - NLMSG_HDRLEN), data, size);
    request->header.nlmsg_len += (uint32_t)NLMSG_ALIGN(size);
}

struct netlink_request netlink_begin(uint16_t type, uint16_t flags, const void *subject,
                                     size_t size)
{
    struct netlink_request request = {.header = {.nlmsg_len = NLMSG_HDRLEN,
                                                 .nlmsg_type = type,
                                                 .nlmsg_flags = NLM_F_REQUEST | flags}};
    append(&request, subject, size);
    return request;
}

void netlink_put(struct netlink_request *request, uint16_t type, const void *data, size_t size)
{
    const struct rtattr attribute = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = type};
    append(request, &attribute, sizeof attribute);
    append(request, data, size);
}

void netlink_put_address(struct netlink_request *request, uint16_t type,
                         const struct sheaf_address *address)
{
    const size_t skipped = family_of(address) == FAMILY_IPV4 ? IPV4_MAPPED_OFFSET : 0;
    netlink_put(request, type, address->bytes + skipped, sizeof address->bytes - skipped);
}

int netlink_ask(int netlink, const struct netlink_request *request, netlink_reader *read,
                void *context)
{
    _Alignas(struct nlmsghdr) uint8_t answer[ANSWER_SIZE];
    ssize_t length = send(netlink, request, request->header.nlmsg_len, 0);
    while (length > 0 && (length = recv(netlink, answer, sizeof answer, 0)) > 0) {
        size_t size = (size_t)length;
        for (const struct nlmsghdr *message = (const void *)answer; NLMSG_OK(message, size);
             message = NLMSG_NEXT(message, size)) {
            if (message->nlmsg_type == NLMSG_DONE)
                return 0;
            if (message->nlmsg_type == NLMSG_ERROR)
                return ((const struct nlmsgerr *)NLMSG_DATA(message))->error;
            if (read)
                read(message, context);
            if (!(message->nlmsg_flags & NLM_F_MULTI))
                return 0;
        }
    }
    return length < 0 ? -errno : -EIO;
}

uint8_t netlink_domain(enum family family)
{
    return family == FAMILY_IPV4 ? AF_INET : AF_INET6;
}

struct sheaf_address netlink_address_in(const struct rtattr *attribute)
{
    const size_t size = RTA_PAYLOAD(attribute);
    struct sheaf_address address =
        family_any(size == IPV4_ADDRESS_SIZE ? FAMILY_IPV4 : FAMILY_IPV6);
    if (size <= sizeof address.bytes)
        memcpy(address.bytes + sizeof address.bytes - size, RTA_DATA(attribute), size);
    return address;
}

uint32_t netlink_number_in(const struct rtattr *attribute)
{
    uint32_t number = 0;
    memcpy(&number, RTA_DATA(attribute), MIN(RTA_PAYLOAD(attribute), sizeof number));
    return number;
}
