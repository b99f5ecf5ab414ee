/* RTM_GETROUTE, as `ip route get` sends it. It needs no privilege, and is answered at once. */
#include "gateway/host_route.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "wire/prefix.h"

#define ANSWER_SIZE 1024

struct question {
    struct nlmsghdr header;
    struct rtmsg route;
    struct rtattr attribute;
    uint8_t address[sizeof(struct sheaf_address)];
};

struct answer {
    struct nlmsghdr header;
    struct rtmsg route;
    uint8_t attributes[ANSWER_SIZE];
};

int host_routes_open(void)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
}

static bool ask(int routes, const struct sheaf_address *target)
{
    const bool is_ipv4 = family_of(target) == FAMILY_IPV4;
    const size_t skipped = is_ipv4 ? IPV4_MAPPED_OFFSET : 0;
    const size_t size = sizeof target->bytes - skipped;
    struct question question = {
        .header = {.nlmsg_len = (uint32_t)(sizeof question - skipped),
                   .nlmsg_type = RTM_GETROUTE,
                   .nlmsg_flags = NLM_F_REQUEST},
        .route.rtm_family = is_ipv4 ? AF_INET : AF_INET6,
        .attribute = {.rta_len = (uint16_t)RTA_LENGTH(size), .rta_type = RTA_DST},
    };
    memcpy(question.address, target->bytes + skipped, size);
    return send(routes, &question, question.header.nlmsg_len, 0) > 0;
}

static void read_attribute(struct host_route *route, uint16_t type, const uint8_t *data,
                           size_t size)
{
    if (type == RTA_OIF && size == sizeof route->device)
        memcpy(&route->device, data, size);
    else if (type == RTA_PREFSRC && size == IPV4_ADDRESS_SIZE)
        route->source = address_from_ip(ip_from_v4(data));
    else if (type == RTA_PREFSRC && size == sizeof route->source.bytes)
        route->source = address_from_ip(ip_load(data));
}

struct host_route host_route_to(int routes, const struct sheaf_address *target)
{
    struct answer answer;
    const ssize_t received = ask(routes, target) ? recv(routes, &answer, sizeof answer, 0) : -1;
    if (received < (ssize_t)offsetof(struct answer, attributes) ||
        answer.header.nlmsg_type != RTM_NEWROUTE)
        return (struct host_route){0};
    struct host_route route = {.is_local = answer.route.rtm_type == RTN_LOCAL,
                               .is_broadcast = answer.route.rtm_type == RTN_BROADCAST};
    const size_t length = (size_t)received - offsetof(struct answer, attributes);
    struct rtattr attribute;
    for (size_t at = 0; at + sizeof attribute <= length; at += RTA_ALIGN(attribute.rta_len)) {
        memcpy(&attribute, answer.attributes + at, sizeof attribute);
        if (attribute.rta_len < sizeof attribute || attribute.rta_len > length - at)
            break;
        read_attribute(&route, attribute.rta_type, answer.attributes + at + sizeof attribute,
                       attribute.rta_len - sizeof attribute);
    }
    return route;
}
