#include "netns/rtnetlink.h"

#include <linux/pkt_sched.h>
#include <net/if.h>

#define CREATE (NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL)
#define REPLACE (NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE)

int rtnetlink_set_link(struct rtnetlink_device device, uint32_t mtu, uint32_t queue_length,
                       const struct mac_address *mac)
{
    const struct ifinfomsg link = {.ifi_index = (int)device.index};
    struct netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, RTM_SETLINK, NLM_F_ACK, &link, sizeof link);
    mnl_attr_put_u32(request, IFLA_MTU, mtu);
    mnl_attr_put_u32(request, IFLA_TXQLEN, queue_length);
    if (!mac_is_zero(mac))
        mnl_attr_put(request, IFLA_ADDRESS, sizeof mac->bytes, mac->bytes);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

int rtnetlink_set_up(struct rtnetlink_device device)
{
    const struct ifinfomsg link = {
        .ifi_index = (int)device.index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, RTM_SETLINK, NLM_F_ACK, &link, sizeof link);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

int rtnetlink_set_noqueue(struct rtnetlink_device device)
{
    const struct tcmsg qdisc = {.tcm_ifindex = (int)device.index, .tcm_parent = TC_H_ROOT};
    struct netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, RTM_NEWQDISC, CREATE, &qdisc, sizeof qdisc);
    mnl_attr_put_strz(request, TCA_KIND, "noqueue");
    return netlink_transact(device.netlink, request, NULL, NULL);
}

int rtnetlink_add_address(struct rtnetlink_device device, const struct sheaf_address *address,
                          unsigned prefix_length)
{
    const struct ifaddrmsg header = {.ifa_family = netlink_domain(family_of(address)),
                                     .ifa_prefixlen = (uint8_t)prefix_length,
                                     .ifa_flags =
                                         family_of(address) == FAMILY_IPV6 ? IFA_F_NODAD : 0,
                                     .ifa_index = device.index};
    struct netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, RTM_NEWADDR, CREATE, &header, sizeof header);
    netlink_put_address(request, IFA_LOCAL, address);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

int rtnetlink_add_permanent_neighbour(struct rtnetlink_device device,
                                      const struct sheaf_address *address,
                                      const struct mac_address *mac)
{
    const struct ndmsg header = {.ndm_family = netlink_domain(family_of(address)),
                                 .ndm_ifindex = (int)device.index,
                                 .ndm_state = NUD_PERMANENT};
    struct netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, RTM_NEWNEIGH, REPLACE, &header, sizeof header);
    netlink_put_address(request, NDA_DST, address);
    mnl_attr_put(request, NDA_LLADDR, sizeof mac->bytes, mac->bytes);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

int rtnetlink_add_default_route(struct rtnetlink_device device, const struct sheaf_address *gateway,
                                bool onlink)
{
    const struct rtmsg route = {.rtm_family = netlink_domain(family_of(gateway)),
                                .rtm_table = RT_TABLE_MAIN,
                                .rtm_protocol = RTPROT_STATIC,
                                .rtm_type = RTN_UNICAST,
                                .rtm_flags = onlink ? RTNH_F_ONLINK : 0};
    struct netlink_request room;
    struct nlmsghdr *request = netlink_begin(&room, RTM_NEWROUTE, CREATE, &route, sizeof route);
    netlink_put_address(request, RTA_GATEWAY, gateway);
    mnl_attr_put_u32(request, RTA_OIF, device.index);
    return netlink_transact(device.netlink, request, NULL, NULL);
}
