/* This file parses the command line of slirp4netns 1.2. */
#include <fcntl.h>

#include "base/util.h"
#include "cli/compat/drop_in_options.h"
#include "netlink/host_routes.h"
#include "wire/ethernet.h"
#include "wire/ip.h"
#include "wire/prefix.h"

#define CIDR_LENGTH_MAX 25 /* the guest is host 100 */

static const char usage[] =
    "Usage: slirp4netns [OPTION]... PID|PATH TAPNAME\n"
    "Give a network namespace a network, without root. This is Sheaf's drop-in\n"
    "replacement for slirp4netns.\n";

/* The flags that take effect only when all are known. */
struct slirp4netns {
    struct daemon_options *options;
    bool configures;
    bool has_ipv6;
    bool disables_loopback;
    bool disables_dns;
    bool is_path;
};

static bool read_descriptor(const struct given_option *given)
{
    const struct number_rule rule = {given->option->letter == 'e' ? "--exit-fd" : "--ready-fd",
                                     NUMBER_WHOLE, 0, INT_MAX, "a descriptor's number"};
    int *fd = given->option->into;
    uint64_t number;
    if (!number_read(given->value, &rule, &number, given->error))
        return false;
    *fd = (int)number;
    return fcntl(*fd, F_GETFD) == 0 ||
           fail_with(given->error, "%s names descriptor %d, which is not open; pass a pipe",
                     rule.name, *fd);
}

static bool read_cidr(const struct given_option *given)
{
    struct sheaf_address address;
    unsigned length;
    if (!drop_in_read_address(given, &address, &length))
        return false;
    if (family_of(&address) != FAMILY_IPV4 || !length || length > CIDR_LENGTH_MAX)
        return fail_with(given->error,
                         "--cidr cannot be '%.64s'; give an IPv4 network from /1 to /%d",
                         given->value, CIDR_LENGTH_MAX);
    const struct ip_address ip = address_to_ip(&address);
    const struct ip_address prefix = ip_prefix(&ip, IPV4_MAPPED_BITS + length);
    if (!ip_equal(&ip, &prefix))
        return fail_with(given->error,
                         "--cidr %.64s has host bits set; give a network like 10.0.2.0/24",
                         given->value);
    *(struct subnet *)given->option->into = subnet_at(&address, length);
    return true;
}

static bool read_outbound(const struct given_option *given)
{
    const enum family family = strchr(given->option->name, '6') ? FAMILY_IPV6 : FAMILY_IPV4;
    const struct word word = text_word(given->value);
    const unsigned device = if_nametoindex(word.text);
    struct outbound_binding *outbound = given->option->into;
    *outbound = (struct outbound_binding){0};
    unsigned length;
    struct mnl_socket *netlink = device ? netlink_open(NETLINK_ROUTE) : NULL;
    const bool is_found =
        device ? netlink && if_indextoname(device, outbound->interface) &&
                     host_find_address(netlink, device, family, &outbound->source, &length)
               : sheaf_address_parse(word.text, &outbound->source) == 0;
    netlink_close(netlink);
    return (is_found && family_of(&outbound->source) == family) ||
           fail_with(given->error,
                     "--%s cannot be '%.64s'; give an %s address, or an interface that has one",
                     given->option->name, given->value, family_name(family));
}

static bool read_netns_type(const struct given_option *given)
{
    struct slirp4netns *flags = given->context;
    flags->is_path = drop_in_value_is(given, "path");
    return flags->is_path || drop_in_value_is(given, "pid") ||
           fail_with(given->error, "--netns-type cannot be '%.64s'; give pid or path",
                     given->value);
}

static bool read_target_type(const struct given_option *given)
{
    return drop_in_value_is(given, "netns") ||
           fail_with(given->error, "Sheaf cannot honour --target-type=%.64s; it serves only netns",
                     given->value);
}

static bool read_operands(const struct command_line *line, const struct slirp4netns *flags,
                          struct sheaf_error *error)
{
    struct target *target = &flags->options->target;
    if (line->operand_count != 2)
        return fail_with(error, "%s; give a PID or PATH and a device's name, like 1234 tap0",
                         line->operand_count < 2 ? "an operand is missing"
                                                 : "there are too many operands");
    return (flags->is_path ? drop_in_set_path(target, "", line->operands[0], error)
                           : drop_in_set_pid(target, line->operands[0], error)) &&
           drop_in_set_device_name(target, line->operands[1], error);
}

static bool apply(const struct slirp4netns *flags, struct sheaf_error *error)
{
    struct interface_config *device = &flags->options->target.device;
    struct subnet *subnets = flags->options->gateway.network.subnets;
    if (!flags->configures && !mac_is_zero(&device->mac))
        return fail_with(error, "--macaddress configures the device; add -c, or leave it out");
    if (flags->has_ipv6 && device->mtu < IPV6_MTU_MIN)
        return fail_with(error, "IPv6 needs an MTU of %d; raise --mtu, or leave --enable-ipv6 out",
                         IPV6_MTU_MIN);
    device->setup = flags->configures ? SETUP_ALL : SETUP_NONE;
    if (!flags->has_ipv6)
        subnets[FAMILY_IPV6] = (struct subnet){0};
    for (struct subnet *subnet = subnets; subnet < subnets + FAMILY_COUNT; subnet++) {
        if (flags->disables_loopback)
            subnet->loopback_alias = (struct sheaf_address){0};
        if (flags->disables_dns)
            subnet->resolver = (struct sheaf_address){0};
    }
    return true;
}

bool slirp4netns_parse(int count, char **words, struct daemon_options *options,
                       struct sheaf_error *error)
{
    struct slirp4netns flags = {.options = options};
    struct gateway_settings *gateway = &options->gateway;
    /* Podman and RootlessKit pass only the flags that they find in --help. */
    const struct command_option rows[] = {
        {'v', "version", NULL, "Show the version.", .read = drop_in_show_version,
         .into = "slirp4netns version 1.2.0+sheaf." SHEAF_VERSION},
        {'c', "configure", NULL, "Bring the device up, with its addresses and routes.",
         .given = &flags.configures},
        {'r', "ready-fd", "FD", "Write 1 to this descriptor once the network works.",
         .read = read_descriptor, .into = &options->ready_fd},
        {'e', "exit-fd", "FD", "Exit when this descriptor hangs up.", .read = read_descriptor,
         .into = &options->exit_fd},
        {'m', "mtu", "N", "Set the MTU, from 576 to 65521. The default is 1500.",
         .read = drop_in_read_mtu, .into = &options->target.device.mtu},
        {'6', "enable-ipv6", NULL, "Also serve IPv6, in fd00::/64.", .given = &flags.has_ipv6},
        {'a', "api-socket", "PATH",
         "Add, list and remove forwarded ports through this Unix socket.",
         .text = &options->api_socket},
        {0, "cidr", "CIDR",
         "Use this network in place of 10.0.2.0/24. The gateway is its host 2, the DNS server 3 "
         "and the guest 100.",
         .read = read_cidr, .into = &gateway->network.subnets[FAMILY_IPV4]},
        {0, "disable-host-loopback", NULL,
         "Do not let the guest reach the host's localhost at the gateway's address.",
         .given = &flags.disables_loopback},
        {0, "disable-dns", NULL, "Serve no DNS.", .given = &flags.disables_dns},
        {0, "outbound-addr", "IPV4|INTERFACE", "Send IPv4 from this address of the host.",
         .read = read_outbound, .into = &gateway->outbound[FAMILY_IPV4]},
        {0, "outbound-addr6", "IPV6|INTERFACE", "Send IPv6 from this address of the host.",
         .read = read_outbound, .into = &gateway->outbound[FAMILY_IPV6]},
        {0, "macaddress", "MAC", "Set the device's MAC address. It needs -c.",
         .read = drop_in_read_mac, .into = &options->target.device.mac},
        {0, "netns-type", "pid|path", "Say what the first operand is. The default is pid.",
         .read = read_netns_type},
        {0, "userns-path", "PATH", "Enter the network namespace from this user namespace.",
         .text = &options->target.userns_path},
        {0, "enable-sandbox", .help = "Open no file and keep no capability. This is always on."},
        {0, "enable-seccomp", .help = "Allow only the system calls needed. This is always on."},
        {0, "target-type", "netns", "Serve a network namespace, which is the only type here.",
         .read = read_target_type},
    };
    struct command_line line = {
        .usage = usage, .options = rows, .option_count = ARRAY_LENGTH(rows), .context = &flags};
    gateway->network = network_default();
    options->target.device.mtu = LINK_MTU_DEFAULT;
    return options_parse(&line, count, words, error) && !line.help &&
           read_operands(&line, &flags, error) && apply(&flags, error);
}
