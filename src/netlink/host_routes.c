#include "netlink/host_routes.h"

#include "wire/prefix.h"

/* The widest private networks: 10.0.0.0/8 and fc00::/7. */
#define SPECIFIC_IPV4_BITS 8U
#define SPECIFIC_IPV6_BITS 7U

/* ---- Routes ---- */

struct route_visit {
    enum family family;
    void (*visit)(const struct host_route *route, void *context);
    void *context;
};

static void read_route(const void *payload, size_t size, void *context)
{
    const struct route_visit *visit = context;
    const struct rtmsg *header = payload;
    /* A kernel without IPv6 answers with the routes of all other families. */
    if (header->rtm_family != netlink_domain(visit->family))
        return;
    const struct netlink_attributes attributes = netlink_parse(header, sizeof *header, size);
    struct host_route route = {
        .destination = attributes.of[RTA_DST] ? netlink_get_address(attributes.of[RTA_DST])
                                              : family_any(visit->family),
        .prefix_length = header->rtm_dst_len,
        .type = header->rtm_type,
        .table = header->rtm_table,
        .metric = netlink_get_u32(attributes.of[RTA_PRIORITY]),
        .device = netlink_get_u32(attributes.of[RTA_OIF]),
        .gateway = netlink_get_address(attributes.of[RTA_GATEWAY]),
        .source = netlink_get_address(attributes.of[RTA_PREFSRC]),
    };
    if (attributes.of[RTA_MULTIPATH]) {
        const struct rtnexthop *hop = mnl_attr_get_payload(attributes.of[RTA_MULTIPATH]);
        route.device = (unsigned)hop->rtnh_ifindex;
        route.gateway =
            netlink_get_address(netlink_parse(hop, sizeof *hop, hop->rtnh_len).of[RTA_GATEWAY]);
    }
    visit->visit(&route, visit->context);
}

int host_routes_each(const struct mnl_socket *netlink, enum family family,
                     void (*visit)(const struct host_route *route, void *context), void *context)
{
    const struct rtmsg header = {.rtm_family = netlink_domain(family)};
    const struct nlmsghdr *request = NETLINK_REQUEST(RTM_GETROUTE, NLM_F_DUMP, header);
    return netlink_transact(netlink, request, read_route,
                            &(struct route_visit){family, visit, context});
}

struct default_search {
    unsigned device;
    struct host_route *best;
};

static void consider_default(const struct host_route *route, void *context)
{
    const struct default_search *search = context;
    if (!route->prefix_length && route->table == RT_TABLE_MAIN && route->type == RTN_UNICAST &&
        (!search->device || route->device == search->device) &&
        (!search->best->device || route->metric < search->best->metric))
        *search->best = *route;
}

int host_routes_find_default(const struct mnl_socket *netlink, enum family family, unsigned device,
                             struct host_route *best)
{
    *best = (struct host_route){0};
    return host_routes_each(netlink, family, consider_default,
                            &(struct default_search){device, best});
}

static void keep_route(const struct host_route *route, void *context)
{
    *(struct host_route *)context = *route;
}

/* The route is zeroed if there is none. */
static struct host_route look_up(const struct mnl_socket *netlink,
                                 const struct sheaf_address *address, unsigned flags)
{
    const enum family family = family_of(address);
    const struct rtmsg header = {.rtm_family = netlink_domain(family), .rtm_flags = flags};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_GETROUTE, 0, header);
    struct host_route route = {0};
    netlink_put_address(request, RTA_DST, address);
    netlink_transact(netlink, request, read_route,
                     &(struct route_visit){family, keep_route, &route});
    return route;
}

bool host_routes_match(const struct mnl_socket *netlink, const struct sheaf_address *address,
                       struct host_route *route)
{
    *route = look_up(netlink, address, RTM_F_FIB_MATCH);
    return route->type != RTN_UNSPEC;
}

struct host_route host_routes_resolve(const struct mnl_socket *netlink,
                                      const struct sheaf_address *address)
{
    return look_up(netlink, address, 0);
}

bool host_has_address(const struct mnl_socket *netlink, const struct sheaf_address *address)
{
    return look_up(netlink, address, RTM_F_FIB_MATCH).type == RTN_LOCAL;
}

/* ---- Interfaces ---- */

struct device {
    unsigned index;
    unsigned bridge; /* that it is a port of, or 0 */
};

static void read_device(const void *payload, size_t size, void *context)
{
    struct device *device = context;
    const struct ifinfomsg *header = payload;
    device->index = (unsigned)header->ifi_index;
    device->bridge = netlink_get_u32(netlink_parse(header, sizeof *header, size).of[IFLA_MASTER]);
}

static struct device find_device(const struct mnl_socket *netlink, const char name[IF_NAMESIZE])
{
    const struct ifinfomsg header = {0};
    struct device device = {0};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_GETLINK, 0, header);
    mnl_attr_put_strz(request, IFLA_IFNAME, name);
    netlink_transact(netlink, request, read_device, &device);
    return device;
}

unsigned host_find_device(const struct mnl_socket *netlink, const char name[IF_NAMESIZE])
{
    return find_device(netlink, name).index;
}

bool host_route_is_specific(const struct mnl_socket *netlink, const struct host_route *route,
                            const struct tap_names *taps)
{
    const bool is_ipv4 = family_of(&route->destination) == FAMILY_IPV4;
    if ((route->type != RTN_UNICAST && route->type != RTN_LOCAL) ||
        route->prefix_length < (is_ipv4 ? SPECIFIC_IPV4_BITS : SPECIFIC_IPV6_BITS))
        return false;
    for (size_t i = 0; taps && route->device && i < taps->count; i++) {
        const struct device tap = find_device(netlink, taps->names[i]);
        if (route->device == tap.index || route->device == tap.bridge)
            return false;
    }
    return true;
}

/* ---- Addresses ---- */

struct address_search {
    unsigned device;
    uint8_t domain;
    struct sheaf_address preferred;
    unsigned rank; /* of the best so far; 0 while there is none */
    struct sheaf_address address;
    unsigned prefix_length;
};

static void consider_address(const void *payload, size_t size, void *context)
{
    struct address_search *search = context;
    const struct ifaddrmsg *header = payload;
    if (header->ifa_family != search->domain || header->ifa_index != search->device)
        return;
    /* Beside IFA_LOCAL, IFA_ADDRESS is the other end of a point-to-point link. */
    const struct netlink_attributes attributes = netlink_parse(header, sizeof *header, size);
    const struct sheaf_address address =
        netlink_get_address(attributes.of[attributes.of[IFA_LOCAL] ? IFA_LOCAL : IFA_ADDRESS]);
    const struct ip_address ip = address_to_ip(&address);
    const bool is_usable = !(header->ifa_flags & (IFA_F_DEPRECATED | IFA_F_TENTATIVE));
    const unsigned rank = (is_usable ? 3U : 1U) + address_equal(&address, &search->preferred);
    if (!ip_is_host(&ip) || ip_is_link_local(&ip) || rank <= search->rank)
        return;
    search->rank = rank;
    search->address = address;
    search->prefix_length = header->ifa_prefixlen;
}

bool host_find_address(const struct mnl_socket *netlink, unsigned device, enum family family,
                       struct sheaf_address *address, unsigned *prefix_length)
{
    struct address_search search = {
        .device = device, .domain = netlink_domain(family), .preferred = *address};
    const struct ifaddrmsg header = {.ifa_family = search.domain};
    const struct nlmsghdr *request = NETLINK_REQUEST(RTM_GETADDR, NLM_F_DUMP, header);
    if (netlink_transact(netlink, request, consider_address, &search) < 0 || !search.rank)
        return false;
    *address = search.address;
    *prefix_length = search.prefix_length;
    return true;
}
