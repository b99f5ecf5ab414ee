/* This file has the commands `sheaf run` and `sheaf gateway`, which share most of their options. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/commands.h"
#include "daemon/daemon.h"
#include "sandbox/file_helper.h"
#include "workers/workers.h"

#define GATEWAY_ONLY_ROWS 3

_Static_assert(TAPS_MAX >= LINKS_MAX, "every link may be a TAP device");
_Static_assert(FILE_HELPER_SOCKETS_MAX > LINKS_MAX, "every link and the API may have a socket");

static const char run_usage[] =
    "Usage: sheaf run [OPTION]... [--] COMMAND [ARGUMENT]...\n"
    "Run COMMAND in a network sandbox, without root. It gets a network namespace of\n"
    "its own, and its traffic leaves through the host's sockets. Sheaf exits with\n"
    "COMMAND's status.\n";

static const char gateway_usage[] =
    "Usage: sheaf gateway [OPTION]... --link SPEC...\n"
    "Give virtual machines and other guests a network, without root: NAT over the\n"
    "host's sockets, DHCP, DNS and port forwarding. Each link is one guest, and so is\n"
    "each frontend of a listening ring.\n";

static const char network_help[] =
    "\n"
    "The guest has the addresses 10.0.2.100/24 and fd00::100/64. The gateway's\n"
    "addresses end in 2, and the DNS server's in 3. If the host uses one of these\n"
    "networks, Sheaf chooses another. You can repeat --cidr, -p, --host-port, --allow\n"
    "and --allow-file.\n";

struct gateway_options {
    struct daemon_options daemon;
    bool has_failed; /* for a cause that is not wrong usage */

    /* What `daemon` points to. */
    struct rules *rules;
    struct tap_names taps;
    struct link_specs links;
};

static struct gateway_options *options_of(const struct given_option *given)
{
    return given->context;
}

/* Of the errors that `result` may be, only -EINVAL is wrong usage. */
static bool succeeds(const struct given_option *given, int result)
{
    options_of(given)->has_failed = result < 0 && result != -EINVAL;
    return result == 0;
}

/* ---- Single options ---- */

static bool read_link(const struct given_option *given)
{
    struct gateway_options *options = options_of(given);
    unsigned *limit = &options->daemon.gateway.guest_limit;
    struct spec spec;
    if (!succeeds(given, spec_parse(given->value, &spec, given->error)))
        return false;
    *limit = spec.listen ? GUESTS_MAX : MAX(*limit, (unsigned)options->links.count);
    if (spec.kind == SPEC_TAP || spec.kind == SPEC_TUN)
        (void)snprintf(options->taps.names[options->taps.count++], IF_NAMESIZE, "%.*s",
                       IF_NAMESIZE - 1, spec.name);
    return true;
}

static bool read_cidr(const struct given_option *given)
{
    struct network *network = &options_of(given)->daemon.gateway.network;
    return succeeds(given, cidr_parse(given->value, network, given->error));
}

static bool read_publish(const struct given_option *given)
{
    struct daemon_options *daemon = &options_of(given)->daemon;
    return succeeds(given, mapping_parse(given->value, &daemon->gateway.network,
                                         &daemon->mappings[daemon->mapping_count++], given->error));
}

static bool read_host_port(const struct given_option *given)
{
    return succeeds(given,
                    rules_open_host_port(options_of(given)->rules, given->value, given->error));
}

static bool read_allow(const struct given_option *given)
{
    return succeeds(given, rules_allow(options_of(given)->rules, given->value, given->error));
}

static bool read_allow_file(const struct given_option *given)
{
    struct gateway_options *options = options_of(given);
    options->daemon.files[options->daemon.file_count++] = given->value;
    return succeeds(given, rules_allow_file(options->rules, given->value, given->error));
}

static bool read_path(const struct given_option *given)
{
    const char **path = given->option->into;
    struct daemon_options *daemon = &options_of(given)->daemon;
    if (*path || !given->value[0])
        return fail_with(given->error,
                         "--%s takes one path; give the option once, with a path that is not empty",
                         given->option->name);
    *path = daemon->files[daemon->file_count++] = given->value;
    return true;
}

/* ---- The whole command line ---- */

static bool choose_network(struct gateway_options *options, struct sheaf_error *error)
{
    struct gateway_settings *settings = &options->daemon.gateway;
    bool overlapped[FAMILY_COUNT];
    char text[CIDR_TEXT_SIZE];
    cidr_choose(&settings->network, overlapped);
    /* Where the host uses the same addresses, a rule may be meant for its neighbours. */
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        if (!overlapped[family])
            rules_exclude(options->rules, &settings->network.subnets[family]);
    }
    const unsigned capacity = network_capacity(&settings->network);
    settings->guest_limit = MIN(settings->guest_limit, capacity);
    return options->links.count <= capacity ||
           fail_with(error,
                     "%s has room for %u guests, and there are %zu links; give a wider --cidr",
                     cidr_format(&settings->network.subnets[FAMILY_IPV4], text), capacity,
                     options->links.count);
}

static void report_moved_subnets(const struct network *network)
{
    const struct network usual = network_default();
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        const struct subnet *subnet = &network->subnets[family];
        char texts[2][CIDR_TEXT_SIZE];
        char gateway[SHEAF_ADDRESS_TEXT_SIZE];
        if (subnet->has_moved)
            log_message("the host uses %s, so the guest's network is %s, with the gateway at %s; "
                        "--cidr chooses another",
                        cidr_format(&usual.subnets[family], texts[0]),
                        cidr_format(subnet, texts[1]),
                        sheaf_address_format(&subnet->gateway, gateway));
    }
}

static bool check_operands(const struct command_line *line, const struct link_specs *links,
                           struct sheaf_error *error)
{
    const char *first = line->operands[0];
    if (line->runs_command)
        return first || fail_with(error, "no command given; add one, such as -- make test");
    if (first)
        return fail_with(error, "'%.64s' is no option; to start a command, use 'sheaf run'", first);
    return links->count || fail_with(error, "no link given; add one, such as --link tap:tap0");
}

/* Returns false after an error, or after it has shown the help. */
static bool parse(struct command_line line, int count, char **words, struct sheaf_error *error)
{
    struct gateway_options *options = line.context;
    struct gateway_settings *settings = &options->daemon.gateway;
    bool opens_host_port = false;
    uint64_t mtu = 0;
    uint64_t threads = 0;
    /* Options that name addresses are late, since they need the guests' network. */
    const struct command_option rows[] = {
        {0, "link", "SPEC",
         "Serve a guest on this link, given without addr= and gw=. Repeat the option for more. The "
         "guests are 10.0.2.100, .101 and so on, in this order, so -p 8080:10.0.2.101:80 forwards "
         "to the second.",
         .links = &options->links, .read = read_link},
        {0, "guest-to-guest", NULL, "Let the guests reach each other.",
         .given = &settings->guest_to_guest},
        {0, "threads", "N",
         "Always serve the guests on N threads. By default there is one, and busy guests get more "
         "while CPUs are idle.",
         .number = &threads, .rule = {NULL, NUMBER_WHOLE, 1, WORKERS_MAX, "1 to 64"}},
        {'p', "publish", "[ADDR:]HOSTPORT:PORT[/udp]",
         "Forward a host port, or a range, to the guest (port forwarding). It listens only on "
         "localhost unless you give ADDR, such as 0.0.0.0 or [::].",
         .read = read_publish, .is_late = true},
        {0, "host-port", "PORT[/udp]",
         "Let the guest reach this port of the host's localhost, at the gateway's address.",
         .given = &opens_host_port, .read = read_host_port},
        {0, "allow", "NAME|CIDR[:PORTS]",
         "Add this to the allowlist. With an allowlist, the guest can reach nothing else.",
         .read = read_allow, .is_late = true},
        {0, "allow-file", "FILE", "Add the rules in FILE, one a line, to the allowlist.",
         .read = read_allow_file, .is_late = true},
        {0, "log", "FILE", "Append a line of JSON to FILE for each flow.", .read = read_path,
         .into = &options->daemon.flow_log},
        {0, "pcap", "FILE", "Capture the guest's packets in FILE.", .read = read_path,
         .into = &options->daemon.pcap},
        {0, "api-socket", "PATH", "Add, list and remove forwarded ports through this Unix socket.",
         .read = read_path, .into = &options->daemon.api_socket},
        {0, "cidr", "CIDR", "Set the guest's network: an IPv4 /8 to /29, or an IPv6 /64.",
         .read = read_cidr},
        {0, "mtu", "N",
         line.runs_command ? "Set the MTU, from 1280 to the default of 65520."
                           : "Set the MTU of links without mtu=, from 1280 to 65520.",
         .number = &mtu, .rule = {NULL, NUMBER_WHOLE, 1280, 65520, "1280 to 65520"}},
    };
    const size_t skipped = line.runs_command ? GATEWAY_ONLY_ROWS : 0;
    line.options = rows + skipped;
    line.option_count = ARRAY_LENGTH(rows) - skipped;
    if (!options_parse(&line, count, words, error))
        return false;
    if (line.help) {
        fputs(line.runs_command ? "" : link_help, stdout);
        return false;
    }
    if (!choose_network(options, error) || !options_parse_late(&line, count, words, error) ||
        !check_operands(&line, &options->links, error))
        return false;
    settings->mtu = (uint32_t)mtu;
    options->daemon.threads = (unsigned)threads;
    options->daemon.link_count = options->links.count;
    options->daemon.command = line.operands;
    /* A command finds its network ready, and needs to know no address of it but for --host-port. */
    if (!line.runs_command || opens_host_port)
        report_moved_subnets(&settings->network);
    return true;
}

static int parse_and_serve(int count, char **words, bool runs_command)
{
    struct sheaf_error error = {0};
    struct gateway_options options = {.daemon = DAEMON_OPTIONS_INIT, .rules = rules_new()};
    struct daemon_options *daemon = &options.daemon;
    daemon->gateway.rules = options.rules;
    daemon->gateway.network.taps = &options.taps;
    daemon->links = options.links.items;
    daemon->mappings = calloc((size_t)count, sizeof *daemon->mappings);
    daemon->files = calloc((size_t)count, sizeof *daemon->files);
    const struct command_line line = {.usage = runs_command ? run_usage : gateway_usage,
                                      .footer = network_help,
                                      .runs_command = runs_command,
                                      .context = &options};
    int status = STATUS_FAILED;
    if (!options.rules || !daemon->mappings || !daemon->files)
        log_message("out of memory; check 'ulimit -v'");
    else if (parse(line, count, words, &error))
        status = runs_command ? daemon_run_command(daemon) : (int)daemon_main(daemon);
    else
        status = (int)options_exit_status(&error);
    rules_free(options.rules);
    free(daemon->mappings);
    free(daemon->files);
    return options.has_failed ? STATUS_FAILED : status;
}

int run_command(int count, char **words)
{
    return parse_and_serve(count, words, true);
}

enum status gateway_command(int count, char **words)
{
    return (enum status)parse_and_serve(count, words, false);
}
