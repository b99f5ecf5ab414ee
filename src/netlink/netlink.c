#include "netlink/netlink.h"

#include <errno.h>
#include <string.h>

#include "base/util.h"

#define ANSWER_SIZE 32768 /* the most that the kernel puts into one datagram */

struct nlmsghdr *netlink_begin(struct netlink_request *zeroed, uint16_t type, uint16_t flags,
                               const void *family_header, size_t size)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(zeroed);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | flags;
    memcpy(mnl_nlmsg_put_extra_header(message, size), family_header, size);
    return message;
}

void netlink_put_address(struct nlmsghdr *request, uint16_t type,
                         const struct sheaf_address *address)
{
    const size_t skipped = family_of(address) == FAMILY_IPV4 ? IPV4_MAPPED_OFFSET : 0;
    mnl_attr_put(request, type, sizeof address->bytes - skipped, address->bytes + skipped);
}

/*
 * mnl_cb_run() would abandon a dump that a change has interrupted, and leave the rest of it to be
 * taken for the next answer. Our callers prefer the dump as it is.
 */
int netlink_transact(const struct mnl_socket *netlink, const struct nlmsghdr *request,
                     netlink_handler *handler, void *context)
{
    _Alignas(struct nlmsghdr) uint8_t answer[ANSWER_SIZE];
    ssize_t length = mnl_socket_sendto(netlink, request, request->nlmsg_len);
    while (length > 0 && (length = mnl_socket_recvfrom(netlink, answer, sizeof answer)) > 0) {
        int left = (int)length;
        for (const struct nlmsghdr *message = (const void *)answer; mnl_nlmsg_ok(message, left);
             message = mnl_nlmsg_next(message, &left)) {
            /* Both start with a negated errno. */
            if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR)
                return MIN(*(const int *)mnl_nlmsg_get_payload(message), 0);
            if (handler)
                handler(mnl_nlmsg_get_payload(message), mnl_nlmsg_get_payload_len(message),
                        context);
            if (!(message->nlmsg_flags & NLM_F_MULTI))
                return 0;
        }
    }
    return length < 0 ? -errno : -EIO;
}

struct netlink_attributes netlink_parse(const void *start, size_t header_size, size_t size)
{
    struct netlink_attributes attributes = {0};
    const char *end = (const char *)start + size;
    for (const struct nlattr *at = (const void *)((const char *)start + header_size);
         mnl_attr_ok(at, (int)(end - (const char *)at)); at = mnl_attr_next(at)) {
        if (mnl_attr_get_type(at) < NETLINK_ATTRIBUTE_TYPES)
            attributes.of[mnl_attr_get_type(at)] = at;
    }
    return attributes;
}

struct sheaf_address netlink_get_address(const struct nlattr *attribute)
{
    struct sheaf_address address = {0};
    const size_t size = attribute ? mnl_attr_get_payload_len(attribute) : 0;
    if (size == IPV4_ADDRESS_SIZE)
        return address_from_ip(ip_from_v4(mnl_attr_get_payload(attribute)));
    if (size == sizeof address.bytes)
        memcpy(address.bytes, mnl_attr_get_payload(attribute), size);
    return address;
}

uint32_t netlink_get_u32(const struct nlattr *attribute)
{
    const bool is_valid = attribute && mnl_attr_validate(attribute, MNL_TYPE_U32) == 0;
    return is_valid ? mnl_attr_get_u32(attribute) : 0;
}
