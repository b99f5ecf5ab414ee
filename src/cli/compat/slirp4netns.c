/* The command line of slirp4netns 1.2. */
#include <fcntl.h>
#include <getopt.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/compat/flags.h"
#include "cli/compat/readers.h"
#include "netlink/host_routes.h"
#include "wire/ethernet.h"
#include "wire/ip.h"
#include "wire/prefix.h"

#define LETTERS ":ce:r:m:a:6hv"
#define CIDR_LENGTH_MAX 25 /* the guest is host 100 */

enum {
    FLAG_CIDR = 256,
    FLAG_DISABLE_HOST_LOOPBACK,
    FLAG_DISABLE_DNS,
    FLAG_NETNS_TYPE,
    FLAG_USERNS_PATH,
    FLAG_CONFINEMENT,
    FLAG_OUTBOUND_ADDR,
    FLAG_OUTBOUND_ADDR6,
    FLAG_MACADDRESS,
    FLAG_TARGET_TYPE,
};

/* Podman and RootlessKit pass only the flags that they find in here. */
static const char usage[] =
    "Usage: slirp4netns [OPTION]... PID|PATH TAPNAME\n"
    "Sheaf's gateway for a network namespace, with the flags of slirp4netns.\n"
    "\n"
    "  -c, --configure            bring the device up, with its addresses and routes\n"
    "  -r, --ready-fd=FD          write 1 to this descriptor once the gateway serves\n"
    "  -e, --exit-fd=FD           end when this descriptor hangs up\n"
    "  -m, --mtu=N                576 to 65521; the default is 1500\n"
    "  -6, --enable-ipv6          also serve fd00::/64\n"
    "  -a, --api-socket=PATH      add, list and remove published ports through this socket\n"
    "      --cidr=CIDR            in place of 10.0.2.0/24; the gateway is its host 2,\n"
    "                             the resolver 3 and the guest 100\n"
    "      --disable-host-loopback\n"
    "                             keep the gateway's address from leading to the host's loopback\n"
    "      --disable-dns          have no resolver\n"
    "      --outbound-addr=IPV4|INTERFACE, --outbound-addr6=IPV6|INTERFACE\n"
    "                             send from this address of the host's\n"
    "      --macaddress=MAC       the device's, with -c\n"
    "      --netns-type=pid|path  how the namespace is named; the default is pid\n"
    "      --userns-path=PATH     enter it from this user namespace\n"
    "      --enable-sandbox       open no file and keep no capability; always on\n"
    "      --enable-seccomp       make only the system calls of a list; always on\n"
    "      --target-type=netns    the only type here\n"
    "  -h, --help                 this text\n"
    "  -v, --version              the version\n";

static const struct option names[] = {
    {"configure", no_argument, NULL, 'c'},
    {"exit-fd", required_argument, NULL, 'e'},
    {"ready-fd", required_argument, NULL, 'r'},
    {"mtu", required_argument, NULL, 'm'},
    {"enable-ipv6", no_argument, NULL, '6'},
    {"api-socket", required_argument, NULL, 'a'},
    {"cidr", required_argument, NULL, FLAG_CIDR},
    {"disable-host-loopback", no_argument, NULL, FLAG_DISABLE_HOST_LOOPBACK},
    {"disable-dns", no_argument, NULL, FLAG_DISABLE_DNS},
    {"netns-type", required_argument, NULL, FLAG_NETNS_TYPE},
    {"userns-path", required_argument, NULL, FLAG_USERNS_PATH},
    {"enable-sandbox", no_argument, NULL, FLAG_CONFINEMENT},
    {"enable-seccomp", no_argument, NULL, FLAG_CONFINEMENT},
    {"outbound-addr", required_argument, NULL, FLAG_OUTBOUND_ADDR},
    {"outbound-addr6", required_argument, NULL, FLAG_OUTBOUND_ADDR6},
    {"macaddress", required_argument, NULL, FLAG_MACADDRESS},
    {"target-type", required_argument, NULL, FLAG_TARGET_TYPE},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

/* What takes effect only when all flags are known. */
struct wishes {
    bool ipv6;
    bool no_loopback;
    bool no_resolver;
    bool by_path;
};

static bool take_descriptor(const char *flag, int *fd, struct sheaf_error *error)
{
    const struct number_rule rule = {flag, NUMBER_WHOLE, 0, INT_MAX, "a descriptor's number"};
    uint64_t number;
    if (!number_read(optarg, &rule, &number, error))
        return false;
    *fd = (int)number;
    return fcntl(*fd, F_GETFD) == 0 ||
           fail_with(error, "%s names descriptor %d, which is not open; pass a pipe", flag, *fd);
}

static bool take_cidr(struct subnet *subnet, struct sheaf_error *error)
{
    struct sheaf_address address;
    unsigned length;
    if (!flags_address("--cidr", &address, &length, error))
        return false;
    if (family_of(&address) != FAMILY_IPV4 || !length || length > CIDR_LENGTH_MAX)
        return fail_with(error, "--cidr cannot be '%.64s'; give an IPv4 network from /1 to /%d",
                         optarg, CIDR_LENGTH_MAX);
    const struct ip_address ip = address_to_ip(&address);
    const struct ip_address prefix = ip_prefix(&ip, IPV4_MAPPED_BITS + length);
    if (!ip_equal(&ip, &prefix))
        return fail_with(error, "--cidr %.64s has host bits set; give a network like 10.0.2.0/24",
                         optarg);
    *subnet = subnet_at(&address, length);
    return true;
}

static bool find_source(unsigned device, enum family family, struct outbound_binding *way)
{
    unsigned length;
    struct mnl_socket *netlink = netlink_open(NETLINK_ROUTE);
    const bool is_found = netlink && if_indextoname(device, way->interface) &&
                          host_find_address(netlink, device, family, &way->source, &length);
    netlink_close(netlink);
    return is_found;
}

static bool take_outbound(const char *flag, enum family family, struct gateway_options *options,
                          struct sheaf_error *error)
{
    const struct word word = text_word(optarg);
    const unsigned device = if_nametoindex(word.text);
    struct outbound_binding *way = &options->outbound[family];
    *way = (struct outbound_binding){0};
    const bool is_found = device ? find_source(device, family, way)
                                 : sheaf_address_parse(word.text, &way->source) == 0;
    return (is_found && family_of(&way->source) == family) ||
           fail_with(error,
                     "%s cannot be '%.64s'; give an %s address, or an interface that has one", flag,
                     optarg, family_name(family));
}

static bool take_value(int flag, char **words, struct drop_in *drop_in, struct sheaf_error *error)
{
    struct gateway_options *options = &drop_in->options;
    switch (flag) {
    case 'e':
        return take_descriptor("--exit-fd", &drop_in->exit_fd, error);
    case 'r':
        return take_descriptor("--ready-fd", &drop_in->ready_fd, error);
    case 'm':
        return flags_mtu(&drop_in->target, error);
    case 'a':
        options->api_socket = optarg;
        return true;
    case FLAG_USERNS_PATH:
        drop_in->target.user_path = optarg;
        return true;
    case FLAG_CIDR:
        return take_cidr(&options->network.subnets[FAMILY_IPV4], error);
    case FLAG_OUTBOUND_ADDR:
        return take_outbound("--outbound-addr", FAMILY_IPV4, options, error);
    case FLAG_OUTBOUND_ADDR6:
        return take_outbound("--outbound-addr6", FAMILY_IPV6, options, error);
    case FLAG_MACADDRESS:
        return flags_mac("--macaddress", &drop_in->target.device.mac, error);
    case FLAG_TARGET_TYPE:
        return flags_value_is("netns") ||
               fail_with(error, "Sheaf cannot honour --target-type=%.64s; it serves only netns",
                         optarg);
    default:
        return arguments_refuse(flag, LETTERS, words, error);
    }
}

static bool take_flag(int flag, char **words, struct drop_in *drop_in, struct wishes *wishes,
                      struct sheaf_error *error)
{
    switch (flag) {
    case 'c':
        drop_in->target.setup = SETUP_ALL;
        return true;
    case '6':
        return wishes->ipv6 = true;
    case FLAG_DISABLE_HOST_LOOPBACK:
        return wishes->no_loopback = true;
    case FLAG_DISABLE_DNS:
        return wishes->no_resolver = true;
    case FLAG_CONFINEMENT:
        return true; /* a gateway never serves without */
    case FLAG_NETNS_TYPE:
        wishes->by_path = flags_value_is("path");
        return wishes->by_path || flags_value_is("pid") ||
               fail_with(error, "--netns-type cannot be '%.64s'; give pid or path", optarg);
    default:
        return take_value(flag, words, drop_in, error);
    }
}

static bool take_operands(int count, char **words, const struct wishes *wishes,
                          struct target *target, struct sheaf_error *error)
{
    if (count != 2)
        return fail_with(error, "%s; give a PID or PATH and a device's name, like 1234 tap0",
                         count < 2 ? "an operand is missing" : "there are too many operands");
    return (wishes->by_path ? flags_namespace_path("", words[0], target, error)
                            : flags_pid(words[0], target, error)) &&
           flags_device_name(words[1], target, error);
}

static bool grant(const struct wishes *wishes, struct drop_in *drop_in, struct sheaf_error *error)
{
    const struct target *target = &drop_in->target;
    struct subnet *subnets = drop_in->options.network.subnets;
    if (target->setup != SETUP_ALL && !mac_is_zero(&target->device.mac))
        return fail_with(error, "--macaddress configures the device; add -c, or leave it out");
    if (wishes->ipv6 && target->device.mtu < IPV6_MTU_MIN)
        return fail_with(error, "IPv6 needs an MTU of %d; raise --mtu, or leave --enable-ipv6 out",
                         IPV6_MTU_MIN);
    if (!wishes->ipv6)
        subnets[FAMILY_IPV6] = (struct subnet){0};
    for (struct subnet *subnet = subnets; subnet < subnets + FAMILY_COUNT; subnet++) {
        if (wishes->no_loopback)
            subnet->loopback_alias = (struct sheaf_address){0};
        if (wishes->no_resolver)
            subnet->resolver = (struct sheaf_address){0};
    }
    return true;
}

enum reading slirp4netns_read(int count, char **words, struct drop_in *drop_in,
                              struct sheaf_error *error)
{
    struct wishes wishes = {0};
    drop_in->options.network = network_default();
    drop_in->target.device.mtu = LINK_MTU_DEFAULT;
    optind = 0;
    for (int flag; (flag = getopt_long(count, words, LETTERS, names, NULL)) != -1;) {
        if (flag == 'h' || flag == 'v') {
            fputs(flag == 'h' ? usage : "slirp4netns version 1.2.0+sheaf." SHEAF_VERSION "\n",
                  stdout);
            return READING_ANSWERED;
        }
        if (!take_flag(flag, words, drop_in, &wishes, error))
            return READING_WRONG;
    }
    return take_operands(count - optind, words + optind, &wishes, &drop_in->target, error) &&
                   grant(&wishes, drop_in, error)
               ? READING_COMPLETE
               : READING_WRONG;
}
