/* The network of a guest's namespace. */
#include "netns/interface.h"

#include <errno.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "drivers/tap/attach.h"
#include "netlink/host_routes.h"
#include "netns/rtnetlink.h"
#include "os/small_file.h"
#include "wire/ethernet.h"

#define LOOPBACK_INDEX 1
#define SETTINGS "/proc/sys/net/"
#define ADDRESS_PAUSE (50 * MICROSECOND)
#define ADDRESS_TRIES 10000

static int explain(struct sheaf_error *error, int result, const char *action, const char *name)
{
    const char *cure = "see whether a security policy forbids it";
    if (result == -EBUSY)
        cure = "stop the program that holds it, or choose another name";
    else if (result == -EEXIST)
        cure = "the namespace has that address or a default route already, so remove it first";
    return error_set(error, -EIO, "cannot %s the guest's network device %s: %s; %s", action, name,
                     strerror(-result), cure);
}

int interface_attach(const char *name, bool persists, struct sheaf_error *error)
{
    const int fd = tap_device_open_unattached(error);
    if (fd < 0)
        return fd;
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    /* Removing a device waits out RCU grace periods. One that persists leaves that to workers. */
    if (!ioctl(fd, TUNSETIFF, &request) && !(persists && ioctl(fd, TUNSETPERSIST, 1UL)))
        return fd;
    const int result = -errno;
    close(fd);
    if (result == -EINVAL)
        return error_set(error, -EMEDIUMTYPE,
                         "the guest's %s is not a TAP device with one queue; choose another name",
                         name);
    return explain(error, result, "make", name);
}

static int shape(struct rtnetlink_device device, const struct interface_plan *plan)
{
    /* The device has a queue of its own. Another before it works too, but costs time. */
    rtnetlink_set_noqueue(device);
    return rtnetlink_set_link(device, plan->mtu, INTERFACE_QUEUE_LENGTH, &plan->mac);
}

static int join_subnet(struct rtnetlink_device device, const struct network *network,
                       enum family family)
{
    const struct subnet *subnet = &network->subnets[family];
    const struct ip_address gateway = address_to_ip(&subnet->gateway);
    const bool is_afar =
        !ip_is_link_local(&gateway) && !network_contains(network, &subnet->gateway);
    const int result = rtnetlink_add_address(device, &subnet->guest, subnet->prefix_length);
    return result < 0 ? result : rtnetlink_add_default_route(device, &subnet->gateway, is_afar);
}

static int join_ipv6(struct rtnetlink_device device, const struct network *network)
{
    const struct sheaf_address *guest = &network->subnets[FAMILY_IPV6].guest;
    const int result = join_subnet(device, network, FAMILY_IPV6);
    if (result == -EOPNOTSUPP || result == -EAFNOSUPPORT || result == -EACCES)
        return 0; /* the kernel has no IPv6, or turns it off in new namespaces */
    /* Even without detection it is a worker that puts the address to use. */
    for (int i = 0; !result && i < ADDRESS_TRIES && !host_has_address(device.netlink, guest); i++)
        nanosleep(&(struct timespec){.tv_nsec = ADDRESS_PAUSE}, NULL);
    return result;
}

static int join(struct rtnetlink_device device, const struct network *network)
{
    int result = rtnetlink_set_up(device);
    if (!result && network_serves(network, FAMILY_IPV4))
        result = join_subnet(device, network, FAMILY_IPV4);
    if (!result && network_serves(network, FAMILY_IPV6))
        result = join_ipv6(device, network);
    return result;
}

/*
 * A gateway that is stopped answers no ARP, and the kernel would then drop what could have waited
 * in the device's queue. If this fails, the kernel asks as usual.
 */
static void fix_neighbours(struct rtnetlink_device device, const struct interface_plan *plan,
                           const struct network *network)
{
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        const struct subnet *subnet = &network->subnets[family];
        if (!network_serves(network, family))
            continue;
        rtnetlink_add_permanent_neighbour(device, &subnet->gateway, &plan->gateway_mac);
        if (network_contains(network, &subnet->resolver))
            rtnetlink_add_permanent_neighbour(device, &subnet->resolver, &plan->gateway_mac);
    }
}

/* Without a `network` it stops short of bringing the device up. */
static int set_up(const struct interface_plan *plan, const struct network *network,
                  struct sheaf_error *error)
{
    const unsigned index = if_nametoindex(plan->name);
    const struct rtnetlink_device device = {netlink_open(NETLINK_ROUTE), index};
    if (!device.netlink)
        return explain(error, -errno, "configure", plan->name);
    int result = shape(device, plan);
    if (!result)
        result = rtnetlink_set_up((struct rtnetlink_device){device.netlink, LOOPBACK_INDEX});
    if (!result && network)
        result = join(device, network);
    if (!result && network && !mac_is_zero(&plan->gateway_mac))
        fix_neighbours(device, plan, network);
    netlink_close(device.netlink);
    return result < 0 ? explain(error, result, "configure", plan->name) : 0;
}

int interface_prepare(const struct interface_plan *plan, struct sheaf_error *error)
{
    return set_up(plan, NULL, error);
}

/* It does not matter if this fails: the guest then gains a second address, a little later. */
static void turn_off(const char *name, const char *setting)
{
    char path[128];
    snprintf(path, sizeof path, SETTINGS "ipv6/conf/%s/%s", name, setting);
    small_file_write(path, "0");
}

int interface_configure(const struct interface_plan *plan, const struct network *network,
                        struct sheaf_error *error)
{
    if (!network->awaits_ipv6)
        turn_off(plan->name, "accept_ra");
    turn_off(plan->name, "accept_dad");
    return set_up(plan, network, error);
}

int interface_allow_ping_and_low_ports(struct sheaf_error *error)
{
    static const char ping_groups[] = SETTINGS "ipv4/ping_group_range";
    char own_group[32];
    snprintf(own_group, sizeof own_group, "%u %u", getegid(), getegid());
    int result = small_file_write(SETTINGS "ipv4/ip_unprivileged_port_start", "0");
    /* A range may only name groups that are mapped. */
    if (!result && small_file_write(ping_groups, "0 2147483647") < 0)
        result = small_file_write(ping_groups, own_group);
    if (result < 0)
        return error_set(error, result,
                         "the command can neither ping nor bind low ports: %s; mount /proc/sys "
                         "writable to let it",
                         strerror(-result));
    return 0;
}
