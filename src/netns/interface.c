#include "netns/interface.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/pkt_sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "drivers/tap/attach.h"
#include "netlink/host_routes.h"
#include "os/small_file.h"
#include "wire/ethernet.h"

#define LOOPBACK_INDEX 1
#define QUEUE_LENGTH 16384
#define SYSCTLS "/proc/sys/net/"
#define ADDRESS_POLL_INTERVAL (50 * MICROSECOND)
#define ADDRESS_POLLS_MAX 10000

#define CREATE (NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL)
#define REPLACE (NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE)

struct device {
    struct mnl_socket *netlink;
    unsigned index;
};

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

/* ---- Requests, as ip(8) would make them. Each returns 0 or -errno. ---- */

/* Do this while the device is down, or its queue is stopped for resizing. */
static int set_link(struct device device, const struct interface_config *config)
{
    const struct ifinfomsg link = {.ifi_index = (int)device.index};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_SETLINK, NLM_F_ACK, link);
    mnl_attr_put_u32(request, IFLA_MTU, config->mtu);
    mnl_attr_put_u32(request, IFLA_TXQLEN, QUEUE_LENGTH);
    if (!mac_is_zero(&config->mac))
        mnl_attr_put(request, IFLA_ADDRESS, sizeof config->mac.bytes, config->mac.bytes);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

static int set_up(struct device device)
{
    const struct ifinfomsg link = {
        .ifi_index = (int)device.index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_SETLINK, NLM_F_ACK, link);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

/* The device has a queue of its own. A qdisc before it works too, but costs time. */
static int set_noqueue(struct device device)
{
    const struct tcmsg qdisc = {.tcm_ifindex = (int)device.index, .tcm_parent = TC_H_ROOT};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_NEWQDISC, CREATE, qdisc);
    mnl_attr_put_strz(request, TCA_KIND, "noqueue");
    return netlink_transact(device.netlink, request, NULL, NULL);
}

static int add_address(struct device device, const struct sheaf_address *address,
                       unsigned prefix_length)
{
    const struct ifaddrmsg header = {.ifa_family = netlink_domain(family_of(address)),
                                     .ifa_prefixlen = (uint8_t)prefix_length,
                                     .ifa_flags =
                                         family_of(address) == FAMILY_IPV6 ? IFA_F_NODAD : 0,
                                     .ifa_index = device.index};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_NEWADDR, CREATE, header);
    netlink_put_address(request, IFA_LOCAL, address);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

static int add_permanent_neighbour(struct device device, const struct sheaf_address *address,
                                   const struct mac_address *mac)
{
    const struct ndmsg header = {.ndm_family = netlink_domain(family_of(address)),
                                 .ndm_ifindex = (int)device.index,
                                 .ndm_state = NUD_PERMANENT};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_NEWNEIGH, REPLACE, header);
    netlink_put_address(request, NDA_DST, address);
    mnl_attr_put(request, NDA_LLADDR, sizeof mac->bytes, mac->bytes);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

static int add_default_route(struct device device, const struct network *network,
                             const struct sheaf_address *gateway)
{
    const struct ip_address ip = address_to_ip(gateway);
    const bool onlink = !ip_is_link_local(&ip) && !network_contains(network, gateway);
    const struct rtmsg route = {.rtm_family = netlink_domain(family_of(gateway)),
                                .rtm_table = RT_TABLE_MAIN,
                                .rtm_protocol = RTPROT_STATIC,
                                .rtm_type = RTN_UNICAST,
                                .rtm_flags = onlink ? RTNH_F_ONLINK : 0};
    struct nlmsghdr *request = NETLINK_REQUEST(RTM_NEWROUTE, CREATE, route);
    netlink_put_address(request, RTA_GATEWAY, gateway);
    mnl_attr_put_u32(request, RTA_OIF, device.index);
    return netlink_transact(device.netlink, request, NULL, NULL);
}

/* ---- Configuring ---- */

static int add_family(struct device device, const struct network *network, enum family family,
                      const struct mac_address *gateway_mac)
{
    const struct subnet *subnet = &network->subnets[family];
    int result = add_address(device, &subnet->guest, subnet->prefix_length);
    if (!result)
        result = add_default_route(device, network, &subnet->gateway);
    /*
     * A gateway that is stopped answers no ARP, and the kernel would then drop what could have
     * waited in the device's queue. If this fails, the kernel asks as usual.
     */
    if (!result)
        add_permanent_neighbour(device, &subnet->gateway, gateway_mac);
    if (!result && network_contains(network, &subnet->resolver))
        add_permanent_neighbour(device, &subnet->resolver, gateway_mac);
    if (family == FAMILY_IPV4)
        return result;
    if (result == -EOPNOTSUPP || result == -EAFNOSUPPORT || result == -EACCES)
        return 0; /* the kernel has no IPv6, or turns it off in new namespaces */
    /* Even without duplicate address detection, a kernel worker must first enable the address. */
    for (int i = 0;
         !result && i < ADDRESS_POLLS_MAX && !host_has_address(device.netlink, &subnet->guest); i++)
        nanosleep(&(struct timespec){.tv_nsec = ADDRESS_POLL_INTERVAL}, NULL);
    return result;
}

/* It does not matter if this fails: the guest then gains a second address, a little later. */
static void turn_off_ipv6_sysctl(const char *device, const char *name)
{
    char path[128];
    snprintf(path, sizeof path, SYSCTLS "ipv6/conf/%s/%s", device, name);
    small_file_write(path, "0");
}

static int configure(struct device device, const struct interface_config *config,
                     const struct network *network)
{
    set_noqueue(device);
    int result = set_link(device, config);
    if (!result)
        result = set_up((struct device){device.netlink, LOOPBACK_INDEX});
    if (result < 0 || config->setup != SETUP_ALL)
        return result;
    if (!network->awaits_ipv6)
        turn_off_ipv6_sysctl(config->name, "accept_ra");
    turn_off_ipv6_sysctl(config->name, "accept_dad");
    result = set_up(device);
    for (enum family family = 0; family < FAMILY_COUNT && !result; family++) {
        if (network_serves(network, family))
            result = add_family(device, network, family, &config->gateway_mac);
    }
    return result;
}

static void send_device(int channel, int tap, const char name[IF_NAMESIZE])
{
    struct control_message message = {CONTROL_READY, .descriptors = {.count = 1, .fds = {tap}}};
    struct ifreq request = {0};
    memcpy(request.ifr_name, name, sizeof request.ifr_name);
    int any_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(any_socket, SIOCGIFTXQLEN, &request) == 0)
        message.number = request.ifr_qlen;
    descriptor_close(&any_socket);
    /* sock_diag would list the sockets faster, but many kernels lack it. */
    static const char *const listings[] = {"/proc/self/net/tcp", "/proc/self/net/tcp6"};
    for (size_t i = 0; i < ARRAY_LENGTH(listings); i++) {
        const int fd = open(listings[i], O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            message.descriptors.fds[message.descriptors.count++] = fd;
    }
    control_send(channel, &message);
    descriptors_close(&message.descriptors);
}

int interface_hand_over(const struct interface_config *config, const struct network *network,
                        int channel, struct sheaf_error *error)
{
    const int tap = attach(config, error);
    if (tap < 0)
        return tap;
    int result = 0;
    if (config->setup != SETUP_NONE) {
        const unsigned index = if_nametoindex(config->name);
        const struct device device = {netlink_open(NETLINK_ROUTE), index};
        result = device.netlink ? configure(device, config, network) : -errno;
        netlink_close(device.netlink);
    }
    if (result < 0) {
        close(tap);
        return explain(error, result, "configure", config->name);
    }
    send_device(channel, tap, config->name);
    return 0;
}

void interface_tune_tcp(void)
{
    /* The gateway is near, so a longer queue of unsent bytes would only fall out of the cache. */
    small_file_write(SYSCTLS "ipv4/tcp_notsent_lowat", "65536");
    /*
     * The guest's connections end at the gateway, so BBR has no path to measure, and its pacing
     * only costs timers. Reno is the one algorithm that every namespace may choose.
     */
    static const char congestion_control[] = SYSCTLS "ipv4/tcp_congestion_control";
    char start[sizeof "bbr"];
    if (!small_file_read(congestion_control, start, sizeof start) && strcmp(start, "bbr") == 0)
        small_file_write(congestion_control, "reno");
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
