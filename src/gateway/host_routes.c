/* Reads what rtnetlink(7) says of the host. */
#include "gateway/host_routes.h"

#include "gateway/netlink.h"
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

/* Returns the first of several hops, or NULL. */
static const struct rtnexthop *read_route_attributes(const struct rtattr *attribute, size_t size,
                                                     struct host_route *route)
{
    const struct rtnexthop *hop = NULL;
    for (; RTA_OK(attribute, size); attribute = RTA_NEXT(attribute, size)) {
        if (attribute->rta_type == RTA_DST)
            route->destination = netlink_address_in(attribute);
        else if (attribute->rta_type == RTA_OIF)
            route->device = netlink_number_in(attribute);
        else if (attribute->rta_type == RTA_PRIORITY)
            route->metric = netlink_number_in(attribute);
        else if (attribute->rta_type == RTA_GATEWAY)
            route->gateway = netlink_address_in(attribute);
        else if (attribute->rta_type == RTA_PREFSRC)
            route->source = netlink_address_in(attribute);
        else if (attribute->rta_type == RTA_MULTIPATH)
            hop = RTA_DATA(attribute);
    }
    return hop;
}

static void read_route(const struct nlmsghdr *message, void *context)
{
    const struct route_visit *visit = context;
    const struct rtmsg *subject = NLMSG_DATA(message);
    /* A kernel without IPv6 answers with the routes of all other families. */
    if (subject->rtm_family != netlink_domain(visit->family))
        return;
    struct host_route route = {.destination = family_any(visit->family),
                               .prefix_length = subject->rtm_dst_len,
                               .type = subject->rtm_type,
                               .table = subject->rtm_table};
    const struct rtnexthop *hop =
        read_route_attributes(RTM_RTA(subject), RTM_PAYLOAD(message), &route);
    if (hop) {
        route.device = (unsigned)hop->rtnh_ifindex;
        read_route_attributes((const void *)(hop + 1), hop->rtnh_len - sizeof *hop, &route);
    }
    visit->visit(&route, visit->context);
}

int host_routes_each(int netlink, enum family family,
                     void (*visit)(const struct host_route *route, void *context), void *context)
{
    const struct rtmsg subject = {.rtm_family = netlink_domain(family)};
    const struct netlink_request request =
        netlink_begin(RTM_GETROUTE, NLM_F_DUMP, &subject, sizeof subject);
    return netlink_ask(netlink, &request, read_route,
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

int host_routes_find_default(int netlink, enum family family, unsigned device,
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

static bool look_up(int netlink, const struct sheaf_address *address, unsigned flags,
                    struct host_route *route)
{
    const enum family family = family_of(address);
    const struct rtmsg subject = {.rtm_family = netlink_domain(family), .rtm_flags = flags};
    struct netlink_request request = netlink_begin(RTM_GETROUTE, 0, &subject, sizeof subject);
    netlink_put_address(&request, RTA_DST, address);
    *route = (struct host_route){0};
    return netlink_ask(netlink, &request, read_route,
                       &(struct route_visit){family, keep_route, route}) == 0;
}

bool host_routes_match(int netlink, const struct sheaf_address *address, struct host_route *route)
{
    return look_up(netlink, address, RTM_F_FIB_MATCH, route);
}

struct host_route host_routes_resolve(int netlink, const struct sheaf_address *address)
{
    struct host_route route;
    look_up(netlink, address, 0, &route);
    return route;
}

bool host_has_address(int netlink, const struct sheaf_address *address)
{
    struct host_route route;
    return host_routes_match(netlink, address, &route) && route.type == RTN_LOCAL;
}

/* ---- Interfaces ---- */

struct device {
    unsigned index;
    unsigned bridge; /* that it is a port of, or 0 */
};

static void read_device(const struct nlmsghdr *message, void *context)
{
    struct device *device = context;
    const struct ifinfomsg *subject = NLMSG_DATA(message);
    size_t size = IFLA_PAYLOAD(message);
    device->index = (unsigned)subject->ifi_index;
    for (const struct rtattr *attribute = IFLA_RTA(subject); RTA_OK(attribute, size);
         attribute = RTA_NEXT(attribute, size)) {
        if (attribute->rta_type == IFLA_MASTER)
            device->bridge = netlink_number_in(attribute);
    }
}

static struct device find_device(int netlink, const char name[IF_NAMESIZE])
{
    const struct ifinfomsg subject = {0};
    struct device device = {0};
    struct netlink_request request = netlink_begin(RTM_GETLINK, 0, &subject, sizeof subject);
    netlink_put(&request, IFLA_IFNAME, name, strlen(name) + 1);
    netlink_ask(netlink, &request, read_device, &device);
    return device;
}

unsigned host_find_device(int netlink, const char name[IF_NAMESIZE])
{
    return find_device(netlink, name).index;
}

bool host_route_is_specific(int netlink, const struct host_route *route,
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

static void consider_address(const struct nlmsghdr *message, void *context)
{
    struct address_search *search = context;
    const struct ifaddrmsg *subject = NLMSG_DATA(message);
    struct sheaf_address address = {0};
    size_t size = IFA_PAYLOAD(message);
    if (subject->ifa_family != search->domain || subject->ifa_index != search->device)
        return;
    /* Beside IFA_LOCAL, IFA_ADDRESS is the other end of a point-to-point link. */
    for (const struct rtattr *attribute = IFA_RTA(subject); RTA_OK(attribute, size);
         attribute = RTA_NEXT(attribute, size)) {
        if (attribute->rta_type == IFA_LOCAL ||
            (attribute->rta_type == IFA_ADDRESS && !address_is_set(&address)))
            address = netlink_address_in(attribute);
    }
    const struct ip_address ip = address_to_ip(&address);
    const bool is_usable = !(subject->ifa_flags & (IFA_F_DEPRECATED | IFA_F_TENTATIVE));
    const unsigned rank = (is_usable ? 3U : 1U) + address_equal(&address, &search->preferred);
    if (!ip_is_host(&ip) || ip_is_link_local(&ip) || rank <= search->rank)
        return;
    search->rank = rank;
    search->address = address;
    search->prefix_length = subject->ifa_prefixlen;
}

bool host_find_address(int netlink, unsigned device, enum family family,
                       struct sheaf_address *address, unsigned *prefix_length)
{
    struct address_search search = {
        .device = device, .domain = netlink_domain(family), .preferred = *address};
    const struct ifaddrmsg subject = {.ifa_family = search.domain};
    const struct netlink_request request =
        netlink_begin(RTM_GETADDR, NLM_F_DUMP, &subject, sizeof subject);
    if (netlink_ask(netlink, &request, consider_address, &search) < 0 || !search.rank)
        return false;
    *address = search.address;
    *prefix_length = search.prefix_length;
    return true;
}
