/* All of pasta's flags, so that one which Sheaf cannot honour is not taken for a typing error. */
#include "cli/compat/pasta_flags.h"

#include <stddef.h>

#include "cli/options.h"

const char pasta_usage[] =
    "Usage: pasta [OPTION]... PID\n"
    "       pasta [OPTION]... --netns PATH|NAME\n"
    "Sheaf's gateway for a network namespace, with the flags of pasta. It detaches once it\n"
    "serves, and ends with the process or when the path is deleted.\n"
    "\n"
    "      --config-net         bring the device up, with its addresses and routes\n"
    "  -t, --tcp-ports SPEC, -u, --udp-ports SPEC\n"
    "                           publish [ADDR[%INTERFACE]/]PORTS[:PORTS][,...][,~PORTS], or none\n"
    "  -T none, -U none         lead no port of the namespace's loopback to the host\n"
    "  -a, --address ADDR, -n, --netmask MASK, -g, --gateway ADDR\n"
    "                           in place of the host's own; once for each family\n"
    "  -i, --interface NAME     copy them from this interface\n"
    "  -4, --ipv4-only, -6, --ipv6-only\n"
    "  -I, --ns-ifname NAME     the device's name; the default is that interface's\n"
    "  -m, --mtu N              576 to 65521; the default is 65520\n"
    "  -M, --mac-addr MAC, --ns-mac-addr MAC\n"
    "                           the gateway's, and the device's\n"
    "      --dns-forward ADDR   answer DNS here, by asking the host's resolvers\n"
    "      --map-guest-addr ADDR\n"
    "                           lead this to whoever has the guest's address outside\n"
    "      --map-host-loopback ADDR\n"
    "                           lead this to the host's loopback, in place of the gateway\n"
    "      --no-map-gw          do not lead the gateway's address there\n"
    "  -o, --outbound ADDR, --outbound-if4 NAME, --outbound-if6 NAME\n"
    "                           send from this address or interface of the host's\n"
    "      --no-dhcp, --no-ra   serve no DHCP; send no router advertisements\n"
    "      --userns PATH        enter the namespace from this user namespace\n"
    "      --netns-only         enter no user namespace\n"
    "      --no-netns-quit      outlast the process or the path\n"
    "  -f, --foreground         do not detach\n"
    "  -P, --pid FILE           write the gateway's pid there\n"
    "  -l, --log-file FILE      append its messages there\n"
    "  -p, --pcap FILE          record the guest's frames\n"
    "  -h, --help               this text\n"
    "      --version            the version\n";

/* clang-format off */
#define BARE(name, flag) {name, no_argument, NULL, flag}
#define VALUED(name, flag) {name, required_argument, NULL, flag}

const struct option pasta_flags[] = {
    BARE("config-net", PASTA_CONFIG_NET),
    VALUED("tcp-ports", 't'), VALUED("udp-ports", 'u'), VALUED("tcp-ns", 'T'), VALUED("udp-ns", 'U'),
    VALUED("address", 'a'), VALUED("netmask", 'n'), VALUED("gateway", 'g'), VALUED("interface", 'i'),
    BARE("ipv4-only", '4'), BARE("ipv6-only", '6'),
    VALUED("ns-ifname", 'I'), VALUED("mtu", 'm'),
    VALUED("mac-addr", 'M'), VALUED("ns-mac-addr", PASTA_NS_MAC_ADDR),
    VALUED("dns-forward", PASTA_DNS_FORWARD), VALUED("map-guest-addr", PASTA_MAP_GUEST_ADDR),
    VALUED("map-host-loopback", PASTA_MAP_HOST_LOOPBACK), BARE("no-map-gw", PASTA_NO_MAP_GW),
    VALUED("outbound", 'o'),
    VALUED("outbound-if4", PASTA_OUTBOUND_IF4), VALUED("outbound-if6", PASTA_OUTBOUND_IF6),
    BARE("no-dhcp", PASTA_NO_DHCP), BARE("no-ra", PASTA_NO_RA), BARE("no-ndp", PASTA_NO_NDP),
    VALUED("netns", PASTA_NETNS), VALUED("userns", PASTA_USERNS),
    BARE("netns-only", PASTA_NETNS_ONLY), BARE("no-netns-quit", PASTA_NO_NETNS_QUIT),
    BARE("foreground", 'f'), VALUED("pid", 'P'), VALUED("log-file", 'l'), VALUED("pcap", 'p'),
    BARE("help", 'h'), BARE("version", PASTA_VERSION),

    /* What these ask for is all that Sheaf does. */
    BARE("quiet", 'q'), BARE("stderr", 'e'),
    BARE("no-dhcpv6", PASTA_ALWAYS_SO), BARE("no-dhcp-search", PASTA_ALWAYS_SO),
    BARE("no-copy-routes", PASTA_ALWAYS_SO), BARE("no-copy-addrs", PASTA_ALWAYS_SO),
    BARE("no-splice", PASTA_ALWAYS_SO),

    BARE("debug", 'd'), BARE("trace", 'd'), VALUED("dns", 'D'), VALUED("search", 'S'),
    VALUED("dns-host", PASTA_REFUSED), BARE("dhcp-dns", PASTA_REFUSED),
    BARE("no-dhcp-dns", PASTA_REFUSED), BARE("dhcp-search", PASTA_REFUSED),
    VALUED("hostname", PASTA_REFUSED), VALUED("fqdn", PASTA_REFUSED),
    BARE("no-tcp", PASTA_REFUSED), BARE("no-udp", PASTA_REFUSED), BARE("no-icmp", PASTA_REFUSED),
    BARE("host-lo-to-ns-lo", PASTA_REFUSED), BARE("freebind", PASTA_REFUSED),
    VALUED("runas", PASTA_REFUSED), VALUED("log-size", PASTA_REFUSED),
    {0},
};
/* clang-format on */

bool pasta_flags_refuse(int flag, int index, char *const *words, struct sheaf_error *error)
{
    switch (flag) {
    case 'd':
        return fail_with(error, "Sheaf cannot honour --debug or --trace; use --pcap FILE, or "
                                "'sheaf stat PID'");
    case 'D':
    case 'S':
        return fail_with(error, "Sheaf cannot honour --dns or --search; put them into the "
                                "guest's resolv.conf, or use --dns-forward");
    case 'T':
    case 'U':
        return fail_with(error,
                         "Sheaf cannot honour -%c %.64s; give none, and reach the host's loopback "
                         "with --map-host-loopback ADDR",
                         flag, optarg);
    case PASTA_REFUSED:
        return fail_with(error, "Sheaf cannot honour --%s; leave it out", pasta_flags[index].name);
    default:
        return arguments_refuse(flag, PASTA_LETTERS, words, error);
    }
}
