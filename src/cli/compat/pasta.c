/* This file parses the command line of pasta, for a namespace that exists already. */
#include <stdio.h>

#include "base/util.h"
#include "cli/compat/drop_in_options.h"
#include "netns/host_mirror.h"
#include "wire/ip.h"
#include "wire/prefix.h"

#define NAMED_NAMESPACES "/run/netns/"

static const char usage[] =
    "Usage: pasta [OPTION]... PID\n"
    "       pasta [OPTION]... --netns PATH|NAME\n"
    "Give a network namespace a network, without root. This is Sheaf's drop-in\n"
    "replacement for pasta. It goes into the background once the network works, and\n"
    "exits when the process does or the path is deleted.\n";

/* The flags that take effect only when all are known. */
struct pasta {
    struct daemon_options *options;
    struct host_mirror mirror;
    unsigned interface; /* of -i */
    bool configures;
    bool no_ndp;
    bool no_netns_quit;
    bool foreground;
    bool has_none[2]; /* for -t and -u */
    bool has_ports[2];
};

static struct daemon_options *options_of(const struct given_option *given)
{
    const struct pasta *pasta = given->context;
    return pasta->options;
}

/* ---- Addresses ---- */

/* A row of these points to one of the addresses in the IPv4 subnet. This gives it in any family. */
static struct sheaf_address *address_of(const struct given_option *given, enum family family)
{
    return (struct sheaf_address *)((char *)given->option->into + family * sizeof(struct subnet));
}

static bool read_address(const struct given_option *given)
{
    const char letter = given->option->letter;
    struct sheaf_address address;
    unsigned length = 0;
    if (!drop_in_read_address(given, &address, letter == 'a' ? &length : NULL))
        return false;
    const struct ip_address ip = address_to_ip(&address);
    if (ip_is_link_local(&ip) && letter != 'g')
        return fail_with(given->error,
                         "--%s cannot be link-local; give an address outside fe80::/10",
                         given->option->name);
    *address_of(given, family_of(&address)) = address;
    if (length)
        options_of(given)->gateway.network.subnets[family_of(&address)].prefix_length = length;
    return true;
}

static bool read_address_or_none(const struct given_option *given)
{
    struct pasta *pasta = given->context;
    if (!drop_in_value_is(given, "none"))
        return read_address(given);
    *address_of(given, FAMILY_IPV4) = *address_of(given, FAMILY_IPV6) = (struct sheaf_address){0};
    pasta->mirror.keeps_gateway |= strcmp(given->option->name, "map-host-loopback") == 0;
    return true;
}

static bool read_netmask(const struct given_option *given)
{
    static const struct number_rule rule = {"--netmask", NUMBER_WHOLE, 1, 32,
                                            "1 to 32, or a mask like 255.255.255.0"};
    struct sheaf_address mask;
    uint64_t length = 0;
    if (sheaf_address_parse(text_word(given->value).text, &mask) == 0 &&
        family_of(&mask) == FAMILY_IPV4) {
        const struct ip_address ip = address_to_ip(&mask);
        const uint32_t hosts = ~ipv4_number(&ip);
        length = hosts & (hosts + 1) ? 0 : (unsigned)__builtin_popcount(~hosts); /* 0 for holes */
    }
    if (!length && !number_read(given->value, &rule, &length, given->error))
        return false;
    options_of(given)->gateway.network.subnets[FAMILY_IPV4].prefix_length = (unsigned)length;
    return true;
}

static bool read_interface(const struct given_option *given)
{
    return drop_in_find_interface(given->value, given->option->into, given->error);
}

static bool read_outbound(const struct given_option *given)
{
    struct sheaf_address address;
    if (!drop_in_read_address(given, &address, NULL))
        return false;
    options_of(given)->gateway.outbound[family_of(&address)].source = address;
    return true;
}

static bool read_outbound_if(const struct given_option *given)
{
    const enum family family = strchr(given->option->name, '6') ? FAMILY_IPV6 : FAMILY_IPV4;
    struct outbound_binding *outbound = &options_of(given)->gateway.outbound[family];
    snprintf(outbound->interface, sizeof outbound->interface, "%.*s", IF_NAMESIZE - 1,
             text_word(given->value).text);
    return drop_in_find_interface(given->value, &outbound->device, given->error);
}

/* ---- The namespace, its device and its ports ---- */

static bool read_netns(const struct given_option *given)
{
    return drop_in_set_path(&options_of(given)->target,
                            strchr(given->value, '/') ? "" : NAMED_NAMESPACES, given->value,
                            given->error);
}

static bool read_ifname(const struct given_option *given)
{
    return drop_in_set_device_name(&options_of(given)->target, given->value, given->error);
}

static bool read_mtu(const struct given_option *given)
{
    *(uint32_t *)given->option->into = LINK_MTU_DEFAULT; /* 0 leaves the kernel's */
    return drop_in_value_is(given, "0") || drop_in_read_mtu(given);
}

/* It is read late, since a spec without an address is for the families that the guest has. */
static bool read_ports(const struct given_option *given)
{
    struct pasta *pasta = given->context;
    const bool udp = given->option->letter == 'u';
    const bool is_none = drop_in_value_is(given, "none");
    pasta->has_none[udp] |= is_none;
    pasta->has_ports[udp] |= !is_none;
    if (pasta->has_none[udp] && pasta->has_ports[udp])
        return fail_with(given->error, "-%c none cannot go with other ports; leave one out",
                         given->option->letter);
    return is_none || pasta_ports_add(given->value, udp, pasta->options, given->error);
}

/* ---- Flags that Sheaf knows and cannot honour ---- */

static bool refuse_unless_none(const struct given_option *given)
{
    return drop_in_value_is(given, "none") ||
           fail_with(given->error,
                     "Sheaf cannot honour -%c %.64s; give none, and reach the host's loopback with "
                     "--map-host-loopback ADDR",
                     given->option->letter, given->value);
}

static bool refuse(const struct given_option *given)
{
    const char letter = given->option->letter;
    if (letter == 'd')
        return fail_with(
            given->error,
            "Sheaf cannot honour --debug or --trace; use --pcap FILE, or 'sheaf stat PID'");
    if (letter)
        return fail_with(given->error, "Sheaf cannot honour --dns or --search; put them into the "
                                       "guest's resolv.conf, or use --dns-forward");
    return fail_with(given->error, "Sheaf cannot honour --%s; leave it out", given->option->name);
}

/* clang-format off */
static const struct command_option unlisted[] = {
    /* Sheaf always does what these ask for. */
    {'q', .name = "quiet"}, {'e', .name = "stderr"}, {.name = "no-splice"},
    {.name = "no-dhcpv6"}, {.name = "no-dhcp-search"},
    {.name = "no-copy-routes"}, {.name = "no-copy-addrs"},

    /* These are here so that they are not taken for typing errors. */
    {'d', "debug", .read = refuse}, {'d', "trace", .read = refuse},
    {'D', "dns", "ADDR", .read = refuse}, {'S', "search", "LIST", .read = refuse},
    {0, "dns-host", "ADDR", .read = refuse}, {0, "dhcp-dns", .read = refuse},
    {0, "no-dhcp-dns", .read = refuse}, {0, "dhcp-search", .read = refuse},
    {0, "hostname", "NAME", .read = refuse}, {0, "fqdn", "NAME", .read = refuse},
    {0, "no-tcp", .read = refuse}, {0, "no-udp", .read = refuse}, {0, "no-icmp", .read = refuse},
    {0, "host-lo-to-ns-lo", .read = refuse}, {0, "freebind", .read = refuse},
    {0, "runas", "USER", .read = refuse}, {0, "log-size", "BYTES", .read = refuse},
};
/* clang-format on */

/* ---- The whole command line ---- */

static bool read_operands(const struct command_line *line, struct target *target,
                          struct sheaf_error *error)
{
    const char *first = line->operands[0];
    if (target->userns_path && target->joins_no_userns)
        return fail_with(error, "--userns and --netns-only contradict each other; leave one out");
    if (target->path[0])
        return !first ||
               fail_with(error, "'%.64s' cannot go with --netns; name one namespace", first);
    if (line->operand_count != 1 || first[strspn(first, "0123456789 ")])
        return fail_with(error, "Sheaf's pasta starts no command; give a PID or --netns PATH, or "
                                "use 'sheaf run -- COMMAND'");
    return drop_in_set_pid(target, first, error);
}

static bool make_network(struct pasta *pasta, struct sheaf_error *error)
{
    struct gateway_settings *gateway = &pasta->options->gateway;
    struct interface_config *device = &pasta->options->target.device;
    struct host_mirror *mirror = &pasta->mirror;
    char name[IF_NAMESIZE];
    mirror->is_left_out[FAMILY_IPV6] |= device->mtu < IPV6_MTU_MIN;
    if (mirror->is_left_out[FAMILY_IPV4] && mirror->is_left_out[FAMILY_IPV6])
        return fail_with(error, "-6 cannot go with -4 or an MTU below 1280; leave one out");
    for (enum family family = 0; family < FAMILY_COUNT; family++)
        mirror->devices[family] =
            pasta->interface ? pasta->interface : gateway->outbound[family].device;
    if (!host_mirror_complete(mirror, &gateway->network, name, error))
        return false;
    gateway->network.awaits_ipv6 &= !pasta->no_ndp;
    if (!device->name[0])
        memcpy(device->name, name, sizeof name);
    return !pasta->no_ndp || !network_serves(&gateway->network, FAMILY_IPV6) ||
           fail_with(error, "Sheaf cannot honour --no-ndp with IPv6; add -4, or leave it out");
}

static bool parse(struct pasta *pasta, const struct command_option *rows, size_t row_count,
                  int count, char **words, struct sheaf_error *error)
{
    struct daemon_options *options = pasta->options;
    struct command_option all[OPTIONS_MAX];
    memcpy(mempcpy(all, rows, row_count * sizeof *rows), unlisted, sizeof unlisted);
    struct command_line line = {.usage = usage,
                                .options = all,
                                .option_count = row_count + ARRAY_LENGTH(unlisted),
                                .context = pasta};
    options->target.device.mtu = INTERFACE_DEFAULT_MTU;
    if (!options_parse(&line, count, words, error))
        return false;
    options->detaches = !pasta->foreground;
    options->exits_with_target = !pasta->no_netns_quit;
    options->target.device.setup = pasta->configures ? SETUP_ALL : SETUP_LINK;
    return !line.help && read_operands(&line, &options->target, error) &&
           make_network(pasta, error) && options_parse_late(&line, count, words, error);
}

bool pasta_parse(int count, char **words, struct daemon_options *options, struct sheaf_error *error)
{
    struct pasta pasta = {.options = options};
    struct network *network = &options->gateway.network;
    struct subnet *ipv4 = &network->subnets[FAMILY_IPV4];
    struct interface_config *device = &options->target.device;
    const struct command_option rows[] = {
        {0, "version", NULL, "Show the version.", .read = drop_in_show_version,
         .into = "pasta sheaf-" SHEAF_VERSION},
        {'f', "foreground", NULL, "Stay in the foreground.", .given = &pasta.foreground},
        {'P', "pid", "FILE", "Write the gateway's pid to FILE.", .text = &options->pid_file},
        {'l', "log-file", "FILE", "Append messages to FILE.", .text = &options->stderr_file},
        {'p', "pcap", "FILE", "Capture the guest's packets in FILE.", .text = &options->pcap},

        {.help = "The namespace and its device:"},
        {0, "netns", "PATH|NAME", "Serve this network namespace.", .read = read_netns},
        {0, "userns", "PATH", "Enter it from this user namespace.",
         .text = &options->target.userns_path},
        {0, "netns-only", NULL, "Enter no user namespace.",
         .given = &options->target.joins_no_userns},
        {0, "no-netns-quit", NULL, "Keep running when the process or the path has gone.",
         .given = &pasta.no_netns_quit},
        {0, "config-net", NULL, "Bring the device up, with its addresses and routes.",
         .given = &pasta.configures},
        {'I', "ns-ifname", "NAME", "Name the device. The default is the host interface's name.",
         .read = read_ifname},
        {'m', "mtu", "N", "Set the MTU, from 576 to 65521. The default is 65520.", .read = read_mtu,
         .into = &device->mtu},
        {'M', "mac-addr", "MAC", "Set the gateway's MAC address.", .read = drop_in_read_mac,
         .into = &device->gateway_mac},
        {0, "ns-mac-addr", "MAC", "Set the device's MAC address.", .read = drop_in_read_mac,
         .into = &device->mac},

        {.help = "Addresses, which are copied from the host unless you give them:"},
        {'a', "address", "ADDR", "Set the guest's address, once for each family.",
         .read = read_address, .into = &ipv4->guest},
        {'n', "netmask", "MASK", "Set the IPv4 netmask.", .read = read_netmask},
        {'g', "gateway", "ADDR", "Set the default gateway, once for each family.",
         .read = read_address, .into = &ipv4->gateway},
        {'i', "interface", "NAME", "Copy from this host interface.", .read = read_interface,
         .into = &pasta.interface},
        {'4', "ipv4-only", NULL, "Serve only IPv4.",
         .given = &pasta.mirror.is_left_out[FAMILY_IPV6]},
        {'6', "ipv6-only", NULL, "Serve only IPv6.",
         .given = &pasta.mirror.is_left_out[FAMILY_IPV4]},
        {0, "dns-forward", "ADDR", "Forward DNS queries for ADDR to the host's name servers.",
         .read = read_address, .into = &ipv4->resolver},
        {0, "map-guest-addr", "ADDR",
         "Map ADDR to the machine that has the guest's address outside.",
         .read = read_address_or_none, .into = &ipv4->host_alias},
        {0, "map-host-loopback", "ADDR",
         "Map ADDR, instead of the gateway's address, to the host's localhost.",
         .read = read_address_or_none, .into = &ipv4->loopback_alias},
        {0, "no-map-gw", NULL, "Do not map the gateway's address to the host's localhost.",
         .given = &pasta.mirror.keeps_gateway},
        {'o', "outbound", "ADDR", "Send from this address of the host.", .read = read_outbound},
        {0, "outbound-if4", "NAME", "Send IPv4 through this interface.", .read = read_outbound_if},
        {0, "outbound-if6", "NAME", "Send IPv6 through this interface.", .read = read_outbound_if},
        {0, "no-dhcp", NULL, "Serve no DHCP.", .given = &network->lacks_dhcp},
        {0, "no-ra", NULL, "Send no router advertisements.",
         .given = &network->lacks_advertisements},

        {.help = "Port forwarding:"},
        {'t', "tcp-ports", "SPEC",
         "Forward these TCP ports of the host to the guest. SPEC is "
         "[ADDR[%INTERFACE]/]PORTS[:PORTS][,...][,~PORTS] or none.",
         .read = read_ports, .is_late = true},
        {'u', "udp-ports", "SPEC", "Forward these UDP ports of the host to the guest.",
         .read = read_ports, .is_late = true},
        {'T', "tcp-ns", "none", "Forward no TCP port of the guest to the host.",
         .read = refuse_unless_none},
        {'U', "udp-ns", "none", "Forward no UDP port of the guest to the host.",
         .read = refuse_unless_none},
        {0, "no-ndp", .given = &pasta.no_ndp},
    };
    return parse(&pasta, rows, ARRAY_LENGTH(rows), count, words, error);
}
