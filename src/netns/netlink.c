/* The few rtnetlink requests that it takes to set a namespace up. */
#include "netns/netlink.h"

#include <linux/pkt_sched.h>
#include <net/if.h>
#include <sys/socket.h>

#include "wire/ethernet.h"

#define CREATE (NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL)

static uint8_t domain_of(const struct sheaf_address *address)
{
    return netlink_domain(family_of(address));
}

int netlink_shape(int netlink, unsigned device, uint32_t mtu, uint32_t queue_length,
                  const struct mac_address *mac)
{
    const struct ifinfomsg link = {.ifi_index = (int)device};
    struct netlink_request request = netlink_begin(RTM_SETLINK, NLM_F_ACK, &link, sizeof link);
    netlink_put(&request, IFLA_MTU, &mtu, sizeof mtu);
    netlink_put(&request, IFLA_TXQLEN, &queue_length, sizeof queue_length);
    if (!mac_is_zero(mac))
        netlink_put(&request, IFLA_ADDRESS, mac->bytes, sizeof mac->bytes);
    return netlink_ask(netlink, &request, NULL, NULL);
}

int netlink_raise(int netlink, unsigned device)
{
    const struct ifinfomsg link = {
        .ifi_index = (int)device, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct netlink_request request = netlink_begin(RTM_SETLINK, NLM_F_ACK, &link, sizeof link);
    return netlink_ask(netlink, &request, NULL, NULL);
}

int netlink_drop_qdisc(int netlink, unsigned device)
{
    static const char kind[] = "noqueue";
    const struct tcmsg qdisc = {.tcm_ifindex = (int)device, .tcm_parent = TC_H_ROOT};
    struct netlink_request request = netlink_begin(RTM_NEWQDISC, CREATE, &qdisc, sizeof qdisc);
    netlink_put(&request, TCA_KIND, kind, sizeof kind);
    return netlink_ask(netlink, &request, NULL, NULL);
}

int netlink_add_address(int netlink, unsigned device, const struct sheaf_address *address,
                        unsigned prefix_length)
{
    const struct ifaddrmsg subject = {.ifa_family = domain_of(address),
                                      .ifa_prefixlen = (uint8_t)prefix_length,
                                      .ifa_flags = domain_of(address) == AF_INET6 ? IFA_F_NODAD : 0,
                                      .ifa_index = device};
    struct netlink_request request = netlink_begin(RTM_NEWADDR, CREATE, &subject, sizeof subject);
    netlink_put_address(&request, IFA_LOCAL, address);
    return netlink_ask(netlink, &request, NULL, NULL);
}

int netlink_add_neighbour(int netlink, unsigned device, const struct sheaf_address *address,
                          const struct mac_address *mac)
{
    const struct ndmsg neighbour = {
        .ndm_family = domain_of(address), .ndm_ifindex = (int)device, .ndm_state = NUD_PERMANENT};
    struct netlink_request request = netlink_begin(
        RTM_NEWNEIGH, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, &neighbour, sizeof neighbour);
    netlink_put_address(&request, NDA_DST, address);
    netlink_put(&request, NDA_LLADDR, mac->bytes, sizeof mac->bytes);
    return netlink_ask(netlink, &request, NULL, NULL);
}

int netlink_add_default_route(int netlink, unsigned device, const struct sheaf_address *gateway,
                              bool is_afar)
{
    const struct rtmsg route = {.rtm_family = domain_of(gateway),
                                .rtm_table = RT_TABLE_MAIN,
                                .rtm_protocol = RTPROT_STATIC,
                                .rtm_type = RTN_UNICAST,
                                .rtm_flags = is_afar ? RTNH_F_ONLINK : 0};
    struct netlink_request request = netlink_begin(RTM_NEWROUTE, CREATE, &route, sizeof route);
    netlink_put_address(&request, RTA_GATEWAY, gateway);
    netlink_put(&request, RTA_OIF, &device, sizeof device);
    return netlink_ask(netlink, &request, NULL, NULL);
}
