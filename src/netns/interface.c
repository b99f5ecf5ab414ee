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

#define LOOPBACK_INDEX 1
#define QUEUE_LENGTH 16384
#define SYSCTLS "/proc/sys/net/"
#define ADDRESS_POLL_INTERVAL (50 * MICROSECOND)
#define ADDRESS_POLLS_MAX 10000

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

static int attach(const struct interface_config *config, struct sheaf_error *error)
{
    const int fd = tap_device_open_unattached(error);
    if (fd < 0)
        return fd;
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    memcpy(request.ifr_name, config->name, sizeof request.ifr_name);
    /* Removing a device waits out RCU grace periods. One that persists leaves that to workers. */
    if (!ioctl(fd, TUNSETIFF, &request) && !(config->persists && ioctl(fd, TUNSETPERSIST, 1UL)))
        return fd;
    const int result = -errno;
    close(fd);
    if (result == -EINVAL)
        return error_set(error, -EMEDIUMTYPE,
                         "the guest's %s is not a TAP device with one queue; choose another name",
                         config->name);
    return explain(error, result, "make", config->name);
}

static int add_address_and_route(struct rtnetlink_device device, const struct network *network,
                                 enum family family)
{
    const struct subnet *subnet = &network->subnets[family];
    const struct ip_address gateway = address_to_ip(&subnet->gateway);
    const bool onlink = !ip_is_link_local(&gateway) && !network_contains(network, &subnet->gateway);
    const int result = rtnetlink_add_address(device, &subnet->guest, subnet->prefix_length);
    return result < 0 ? result : rtnetlink_add_default_route(device, &subnet->gateway, onlink);
}

static int add_ipv6(struct rtnetlink_device device, const struct network *network)
{
    const struct sheaf_address *guest = &network->subnets[FAMILY_IPV6].guest;
    const int result = add_address_and_route(device, network, FAMILY_IPV6);
    if (result == -EOPNOTSUPP || result == -EAFNOSUPPORT || result == -EACCES)
        return 0; /* the kernel has no IPv6, or turns it off in new namespaces */
    /* Even without duplicate address detection, a kernel worker must first enable the address. */
    for (int i = 0; !result && i < ADDRESS_POLLS_MAX && !host_has_address(device.netlink, guest);
         i++)
        nanosleep(&(struct timespec){.tv_nsec = ADDRESS_POLL_INTERVAL}, NULL);
    return result;
}

/*
 * A gateway that is stopped answers no ARP, and the kernel would then drop what could have waited
 * in the device's queue. If this fails, the kernel asks as usual.
 */
static void add_neighbours(struct rtnetlink_device device, const struct network *network,
                           const struct mac_address *gateway_mac)
{
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        const struct subnet *subnet = &network->subnets[family];
        if (!network_serves(network, family))
            continue;
        rtnetlink_add_permanent_neighbour(device, &subnet->gateway, gateway_mac);
        if (network_contains(network, &subnet->resolver))
            rtnetlink_add_permanent_neighbour(device, &subnet->resolver, gateway_mac);
    }
}

/* It does not matter if this fails: the guest then gains a second address, a little later. */
static void turn_off_ipv6_sysctl(const char *device, const char *name)
{
    char path[128];
    snprintf(path, sizeof path, SYSCTLS "ipv6/conf/%s/%s", device, name);
    small_file_write(path, "0");
}

static int bring_up(struct rtnetlink_device device, const struct interface_config *config,
                    const struct network *network)
{
    if (!network->awaits_ipv6)
        turn_off_ipv6_sysctl(config->name, "accept_ra");
    turn_off_ipv6_sysctl(config->name, "accept_dad");
    int result = rtnetlink_set_up(device);
    if (!result && network_serves(network, FAMILY_IPV4))
        result = add_address_and_route(device, network, FAMILY_IPV4);
    if (!result && network_serves(network, FAMILY_IPV6))
        result = add_ipv6(device, network);
    if (!result)
        add_neighbours(device, network, &config->gateway_mac);
    return result;
}

static int configure(const struct interface_config *config, const struct network *network)
{
    const unsigned index = if_nametoindex(config->name);
    const struct rtnetlink_device device = {netlink_open(NETLINK_ROUTE), index};
    if (!device.netlink)
        return -errno;
    /* The device has a queue of its own. A qdisc before it works too, but costs time. */
    rtnetlink_set_noqueue(device);
    int result = rtnetlink_set_link(device, config->mtu, QUEUE_LENGTH, &config->mac);
    if (!result)
        result = rtnetlink_set_up((struct rtnetlink_device){device.netlink, LOOPBACK_INDEX});
    if (!result && config->setup == SETUP_ALL)
        result = bring_up(device, config, network);
    netlink_close(device.netlink);
    return result;
}

int interface_open(const struct interface_config *config, const struct network *network,
                   struct sheaf_error *error)
{
    const int tap = attach(config, error);
    const int result = tap < 0 || config->setup == SETUP_NONE ? 0 : configure(config, network);
    if (result == 0)
        return tap;
    close(tap);
    return explain(error, result, "configure", config->name);
}

void interface_tune_tcp(void)
{
    /* The gateway is near, so a longer queue of unsent bytes would only fall out of the cache. */
    small_file_write(SYSCTLS "ipv4/tcp_notsent_lowat", "65536");
    /*
     * The gateway resets a connection whose peer is gone, so the kernel need never give up on one:
     * not on a closed socket that waits for a late reader, nor while the gateway is stopped. The
     * first number also limits the back-off, which ends an orphan if it reaches the second.
     */
    small_file_write(SYSCTLS "ipv4/tcp_retries2", "254");
    small_file_write(SYSCTLS "ipv4/tcp_orphan_retries", "255");
}

int interface_allow_ping_and_low_ports(struct sheaf_error *error)
{
    static const char ping_groups[] = SYSCTLS "ipv4/ping_group_range";
    char own_group[32];
    snprintf(own_group, sizeof own_group, "%u %u", getegid(), getegid());
    int result = small_file_write(SYSCTLS "ipv4/ip_unprivileged_port_start", "0");
    /* A range may only name groups that are mapped. */
    if (!result && small_file_write(ping_groups, "0 2147483647") < 0)
        result = small_file_write(ping_groups, own_group);
    if (result < 0)
        return error_set(error, result,
                         "the command cannot ping or bind ports below 1024: %s; mount /proc/sys "
                         "writable to allow that",
                         strerror(-result));
    return 0;
}
