/* The command line of pasta, for a namespace that exists. */
#include <stddef.h>
#include <stdio.h>

#include "cli/compat/flags.h"
#include "cli/compat/pasta_flags.h"
#include "cli/compat/pasta_ports.h"
#include "cli/compat/readers.h"
#include "netns/host_mirror.h"
#include "wire/ip.h"
#include "wire/prefix.h"

#define NAMED_NAMESPACES "/run/netns/"
#define ROLE(name) offsetof(struct subnet, name)

struct pasta {
    struct drop_in *drop_in;
    struct sheaf_error *error;
    struct mirror mirror;
    unsigned device; /* of -i */
    bool no_discovery;
};

/* A step takes the flags that are its own, and passes on the rest. */
enum outcome {
    OUTCOME_WRONG,
    OUTCOME_TAKEN,
    OUTCOME_PASSED,
};

static enum outcome taken_if(bool is_right)
{
    return is_right ? OUTCOME_TAKEN : OUTCOME_WRONG;
}

static struct sheaf_address *role_in(struct pasta *pasta, enum family family, size_t role)
{
    return (struct sheaf_address *)((char *)&pasta->drop_in->options.network.subnets[family] +
                                    role);
}

/* The address says which family it is for. */
static bool take_role(struct pasta *pasta, const char *flag, size_t role)
{
    struct sheaf_address address;
    unsigned length = 0;
    if (!flags_address(flag, &address, role == ROLE(guest) ? &length : NULL, pasta->error))
        return false;
    const struct ip_address ip = address_to_ip(&address);
    if (ip_is_link_local(&ip) && role != ROLE(gateway))
        return fail_with(pasta->error, "%s cannot be link-local; give an address outside fe80::/10",
                         flag);
    *role_in(pasta, family_of(&address), role) = address;
    if (length)
        pasta->drop_in->options.network.subnets[family_of(&address)].prefix_length = length;
    return true;
}

static bool take_alias(struct pasta *pasta, const char *flag, size_t role)
{
    if (!flags_value_is("none"))
        return take_role(pasta, flag, role);
    for (enum family family = 0; family < FAMILY_COUNT; family++)
        *role_in(pasta, family, role) = (struct sheaf_address){0};
    pasta->mirror.keeps_gateway |= role == ROLE(loopback_alias);
    return true;
}

/* The prefix length that an IPv4 netmask stands for; 0 if it has holes. */
static unsigned mask_length(const struct sheaf_address *mask)
{
    const struct ip_address ip = address_to_ip(mask);
    const uint32_t hosts = ~ipv4_number(&ip);
    return hosts & (hosts + 1) ? 0 : (unsigned)__builtin_popcount(~hosts);
}

static bool take_netmask(struct subnet *subnet, struct sheaf_error *error)
{
    static const struct number_rule rule = {"--netmask", NUMBER_WHOLE, 1, 32,
                                            "1 to 32, or a mask like 255.255.255.0"};
    struct sheaf_address mask;
    uint64_t length = 0;
    if (sheaf_address_parse(text_word(optarg).text, &mask) == 0 && family_of(&mask) == FAMILY_IPV4)
        length = mask_length(&mask);
    if (!length && !number_read(optarg, &rule, &length, error))
        return false;
    subnet->prefix_length = (unsigned)length;
    return true;
}

static bool take_source(struct outbound_binding ways[FAMILY_COUNT], struct sheaf_error *error)
{
    struct sheaf_address address;
    if (!flags_address("--outbound", &address, NULL, error))
        return false;
    ways[family_of(&address)].source = address;
    return true;
}

static bool take_interface(struct outbound_binding *way, struct sheaf_error *error)
{
    snprintf(way->interface, sizeof way->interface, "%.*s", IF_NAMESIZE - 1,
             text_word(optarg).text);
    return flags_host_device(optarg, &way->device, error);
}

static enum outcome take_addressing(struct pasta *pasta, int flag)
{
    struct gateway_options *options = &pasta->drop_in->options;
    switch (flag) {
    case 'a':
        return taken_if(take_role(pasta, "--address", ROLE(guest)));
    case 'g':
        return taken_if(take_role(pasta, "--gateway", ROLE(gateway)));
    case PASTA_DNS_FORWARD:
        return taken_if(take_role(pasta, "--dns-forward", ROLE(resolver)));
    case PASTA_MAP_GUEST_ADDR:
        return taken_if(take_alias(pasta, "--map-guest-addr", ROLE(host_alias)));
    case PASTA_MAP_HOST_LOOPBACK:
        return taken_if(take_alias(pasta, "--map-host-loopback", ROLE(loopback_alias)));
    case 'n':
        return taken_if(take_netmask(&options->network.subnets[FAMILY_IPV4], pasta->error));
    case 'i':
        return taken_if(flags_host_device(optarg, &pasta->device, pasta->error));
    case 'o':
        return taken_if(take_source(options->outbound, pasta->error));
    case PASTA_OUTBOUND_IF4:
        return taken_if(take_interface(&options->outbound[FAMILY_IPV4], pasta->error));
    case PASTA_OUTBOUND_IF6:
        return taken_if(take_interface(&options->outbound[FAMILY_IPV6], pasta->error));
    case 'M':
        return taken_if(flags_mac("--mac-addr", &pasta->drop_in->gateway_mac, pasta->error));
    case 'T':
    case 'U':
        return flags_value_is("none") ? OUTCOME_TAKEN : OUTCOME_PASSED;
    default:
        return OUTCOME_PASSED;
    }
}

static enum outcome take_target(struct target *target, int flag, struct sheaf_error *error)
{
    switch (flag) {
    case PASTA_NETNS:
        return taken_if(flags_namespace_path(strchr(optarg, '/') ? "" : NAMED_NAMESPACES, optarg,
                                             target, error));
    case PASTA_USERNS:
        target->user_path = optarg;
        return OUTCOME_TAKEN;
    case PASTA_CONFIG_NET:
        target->setup = SETUP_ALL;
        return OUTCOME_TAKEN;
    case 'I':
        return taken_if(flags_device_name(optarg, target, error));
    case PASTA_NS_MAC_ADDR:
        return taken_if(flags_mac("--ns-mac-addr", &target->device.mac, error));
    case 'm':
        target->device.mtu = LINK_MTU_DEFAULT; /* 0 leaves the kernel's */
        return taken_if(flags_value_is("0") || flags_mtu(target, error));
    default:
        return OUTCOME_PASSED;
    }
}

static enum outcome take_plain(struct pasta *pasta, int flag)
{
    struct drop_in *drop_in = pasta->drop_in;
    if (flag == '4' || flag == '6')
        pasta->mirror.is_left_out[flag == '4' ? FAMILY_IPV6 : FAMILY_IPV4] = true;
    else if (flag == PASTA_NO_MAP_GW)
        pasta->mirror.keeps_gateway = true;
    else if (flag == PASTA_NO_NDP)
        pasta->no_discovery = true;
    else if (flag == PASTA_NO_DHCP)
        drop_in->options.network.lacks_dhcp = true;
    else if (flag == PASTA_NO_RA)
        drop_in->options.network.lacks_advertisements = true;
    else if (flag == PASTA_NETNS_ONLY)
        drop_in->target.joins_no_user = true;
    else if (flag == PASTA_NO_NETNS_QUIT)
        drop_in->ends_with_target = false;
    else if (flag == 'f')
        drop_in->detaches = false;
    else if (flag == 'P')
        drop_in->pid_file = optarg;
    else if (flag == 'l')
        drop_in->log_file = optarg;
    else if (flag == 'p')
        drop_in->options.pcap = optarg;
    else if (flag != 'q' && flag != 'e' && flag != PASTA_ALWAYS_SO && flag != 't' && flag != 'u')
        return OUTCOME_PASSED;
    return OUTCOME_TAKEN;
}

static bool take_flag(struct pasta *pasta, int flag, int index, char **words)
{
    enum outcome outcome = take_plain(pasta, flag);
    if (outcome == OUTCOME_PASSED)
        outcome = take_addressing(pasta, flag);
    if (outcome == OUTCOME_PASSED)
        outcome = take_target(&pasta->drop_in->target, flag, pasta->error);
    return outcome == OUTCOME_PASSED ? pasta_flags_refuse(flag, index, words, pasta->error)
                                     : outcome == OUTCOME_TAKEN;
}

static bool take_operands(int count, char **words, struct target *target, struct sheaf_error *error)
{
    if (target->user_path && target->joins_no_user)
        return fail_with(error, "--userns and --netns-only contradict each other; leave one out");
    if (target->path[0])
        return count == 0 ||
               fail_with(error, "'%.64s' cannot go with --netns; name one namespace", words[0]);
    if (count != 1 || words[0][strspn(words[0], "0123456789 ")])
        return fail_with(error, "Sheaf's pasta starts no command; give a PID or --netns PATH, or "
                                "use 'sheaf run -- COMMAND'");
    return flags_pid(words[0], target, error);
}

static bool make_network(struct pasta *pasta)
{
    struct gateway_options *options = &pasta->drop_in->options;
    struct target *target = &pasta->drop_in->target;
    struct mirror *mirror = &pasta->mirror;
    char name[IF_NAMESIZE];
    mirror->is_left_out[FAMILY_IPV6] |= target->device.mtu < IPV6_MTU_MIN;
    if (mirror->is_left_out[FAMILY_IPV4] && mirror->is_left_out[FAMILY_IPV6])
        return fail_with(pasta->error, "-6 cannot go with -4 or an MTU below 1280; leave one out");
    for (enum family family = 0; family < FAMILY_COUNT; family++)
        mirror->devices[family] = pasta->device ? pasta->device : options->outbound[family].device;
    if (!mirror_complete(mirror, &options->network, name, pasta->error))
        return false;
    options->network.awaits_ipv6 &= !pasta->no_discovery;
    if (!target->device.name[0])
        memcpy(target->device.name, name, sizeof name);
    return !pasta->no_discovery || !network_serves(&options->network, FAMILY_IPV6) ||
           fail_with(pasta->error,
                     "Sheaf cannot honour --no-ndp with IPv6; add -4, or leave it out");
}

/* In a second pass, since a spec without an address is for the families that the guest has. */
static bool take_ports(int count, char **words, struct pasta *pasta)
{
    struct {
        bool has_none;
        bool has_ports;
    } protocols[2] = {0};
    optind = 0;
    for (int flag; (flag = getopt_long(count, words, PASTA_LETTERS, pasta_flags, NULL)) != -1;) {
        if (flag != 't' && flag != 'u')
            continue;
        const bool udp = flag == 'u';
        const bool is_none = flags_value_is("none");
        protocols[udp].has_none |= is_none;
        protocols[udp].has_ports |= !is_none;
        if (protocols[udp].has_none && protocols[udp].has_ports)
            return fail_with(pasta->error, "-%c none cannot go with other ports; leave one out",
                             flag);
        if (!is_none && !pasta_ports_add(optarg, udp, &pasta->drop_in->options, pasta->error))
            return false;
    }
    return true;
}

enum reading pasta_read(int count, char **words, struct drop_in *drop_in, struct sheaf_error *error)
{
    struct pasta pasta = {.drop_in = drop_in, .error = error};
    drop_in->detaches = drop_in->ends_with_target = true;
    drop_in->target.setup = SETUP_DEVICE;
    drop_in->target.device.mtu = INTERFACE_DEFAULT_MTU;
    optind = 0;
    for (int flag, index = 0;
         (flag = getopt_long(count, words, PASTA_LETTERS, pasta_flags, &index)) != -1;) {
        if (flag == 'h' || flag == PASTA_VERSION) {
            fputs(flag == 'h' ? pasta_usage : "pasta sheaf-" SHEAF_VERSION "\n", stdout);
            return READING_ANSWERED;
        }
        if (!take_flag(&pasta, flag, index, words))
            return READING_WRONG;
    }
    return take_operands(count - optind, words + optind, &drop_in->target, error) &&
                   make_network(&pasta) && take_ports(count, words, &pasta)
               ? READING_COMPLETE
               : READING_WRONG;
}
