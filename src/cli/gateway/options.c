/* The command line of `sheaf run` and `sheaf gateway`. */
#include "cli/gateway/options.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/spec.h"
#include "gateway/rules/rules.h"
#include "gateway/subnet_choice.h"

/* The plus keeps COMMAND's own options from being taken for ours. */
#define LETTERS "+:p:h"

_Static_assert(TAPS_MAX >= LINKS_MAX, "every link may be a TAP device");

enum {
    OPTION_LINK = 256,
    OPTION_GUEST_TO_GUEST,
    OPTION_MTU,
    OPTION_CIDR,
    OPTION_HOST_PORT,
    OPTION_ALLOW,
    OPTION_ALLOW_FILE,
    OPTION_LOG,
    OPTION_PCAP,
    OPTION_API_SOCKET,
};

static const char shared_help[] =
    "      --cidr CIDR          the guest's network: an IPv4 /8 to /29, or an IPv6 /64\n"
    "  -p, --publish [ADDR:]HOSTPORT:PORT[/udp]\n"
    "                           lead a port of the host, or a range, to the guest's;\n"
    "                           only on the loopback unless ADDR is given, like 0.0.0.0 or [::]\n"
    "      --host-port PORT[/udp]\n"
    "                           open that port of the host's loopback at the gateway's address\n"
    "      --allow NAME|CIDR[:PORTS]\n"
    "                           let the guest reach this, and nothing that no rule names\n"
    "      --allow-file FILE    the same, with one rule a line\n"
    "      --log FILE           append a line of JSON for each flow\n"
    "      --pcap FILE          record the guest's frames\n"
    "      --api-socket PATH    add, list and remove published ports through this socket\n"
    "  -h, --help               this text\n"
    "\n"
    "The guest is 10.0.2.100/24 and fd00::100/64; its gateway ends in 2, its resolver in 3.\n"
    "If the host uses one of these networks, another is chosen.\n"
    "--cidr, -p, --host-port, --allow and --allow-file are repeatable.\n";

/* The first two are only for `sheaf gateway`. */
static const struct option names[] = {
    {"link", required_argument, NULL, OPTION_LINK},
    {"guest-to-guest", no_argument, NULL, OPTION_GUEST_TO_GUEST},
    {"mtu", required_argument, NULL, OPTION_MTU},
    {"cidr", required_argument, NULL, OPTION_CIDR},
    {"publish", required_argument, NULL, 'p'},
    {"host-port", required_argument, NULL, OPTION_HOST_PORT},
    {"allow", required_argument, NULL, OPTION_ALLOW},
    {"allow-file", required_argument, NULL, OPTION_ALLOW_FILE},
    {"log", required_argument, NULL, OPTION_LOG},
    {"pcap", required_argument, NULL, OPTION_PCAP},
    {"api-socket", required_argument, NULL, OPTION_API_SOCKET},
    {"help", no_argument, NULL, 'h'},
    {0},
};

/* Options of the command's own report to a `struct sheaf_error`. */
static int verdict(bool is_right, const struct sheaf_error *error, struct sheaf_error *failure)
{
    return is_right ? 0 : error_set(failure, -EINVAL, "%s", error->text);
}

static int take_mtu(struct gateway_options *options, struct sheaf_error *failure)
{
    static const struct number_rule rule = {"--mtu", NUMBER_WHOLE, 1280, 65520, "1280 to 65520"};
    struct sheaf_error error = {0};
    uint64_t mtu = 0;
    const bool is_right = number_read(optarg, &rule, &mtu, &error);
    options->mtu = (uint32_t)mtu;
    return verdict(is_right, &error, failure);
}

static int take_link(struct gateway_options *options, struct sheaf_error *failure)
{
    struct sheaf_error error = {0};
    struct spec spec;
    int result = spec_parse(optarg, &spec, failure);
    if (!result)
        result = verdict(link_specs_add(&options->links, optarg, &error), &error, failure);
    if (result < 0)
        return result;
    options->guest_limit =
        spec.listen ? GUESTS_MAX : MAX(options->guest_limit, (unsigned)options->links.count);
    if (spec.kind == SPEC_TAP || spec.kind == SPEC_TUN)
        (void)snprintf(options->taps.names[options->taps.count++], IF_NAMESIZE, "%.*s",
                       IF_NAMESIZE - 1, spec.name);
    return 0;
}

static int take_file(struct gateway_options *options, const char *name, const char **path,
                     struct sheaf_error *error)
{
    if (*path || !optarg[0])
        return error_set(error, -EINVAL, "%s takes one path; give it once, and not empty", name);
    *path = options->files[options->file_count++] = optarg;
    return 0;
}

static int take_option(int option, char **words, struct gateway_options *options,
                       struct sheaf_error *failure)
{
    struct sheaf_error error = {0};
    switch (option) {
    case 'h':
        options->help = true;
        return 0;
    case OPTION_LINK:
        return take_link(options, failure);
    case OPTION_GUEST_TO_GUEST:
        options->guest_to_guest = true;
        return 0;
    case OPTION_MTU:
        return take_mtu(options, failure);
    case OPTION_CIDR:
        return cidr_parse(optarg, &options->network, failure);
    case OPTION_HOST_PORT:
        options->opens_host_port = true;
        return rules_open_host_port(options->rules, optarg, failure);
    case OPTION_LOG:
        return take_file(options, "--log", &options->log, failure);
    case OPTION_PCAP:
        return take_file(options, "--pcap", &options->pcap, failure);
    case OPTION_API_SOCKET:
        return take_file(options, "--api-socket", &options->api_socket, failure);
    case '?':
    case ':':
        return verdict(arguments_refuse(option, LETTERS, words, &error), &error, failure);
    default:
        return 0;
    }
}

/* Those that name addresses are read in a second pass, once the network is known. */
static int take_addressed_option(int option, struct gateway_options *options,
                                 struct sheaf_error *error)
{
    switch (option) {
    case 'p':
        return mapping_parse(optarg, &options->network,
                             &options->mappings[options->mapping_count++], error);
    case OPTION_ALLOW:
        return rules_allow(options->rules, optarg, error);
    case OPTION_ALLOW_FILE:
        options->files[options->file_count++] = optarg;
        return rules_allow_file(options->rules, optarg, error);
    default:
        return 0;
    }
}

static int settle_network(struct gateway_options *options, struct sheaf_error *error)
{
    bool overlapped[FAMILY_COUNT];
    char text[CIDR_TEXT_SIZE];
    cidr_choose(&options->network, overlapped);
    /* Where the host uses the same addresses, a rule may be meant for its neighbours. */
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        if (!overlapped[family])
            rules_exclude(options->rules, &options->network.subnets[family]);
    }
    const unsigned capacity = network_capacity(&options->network);
    options->guest_limit = MIN(options->guest_limit, capacity);
    if (options->links.count > capacity)
        return error_set(error, -EINVAL,
                         "%s has room for %u guests, and there are %zu links; give a wider --cidr",
                         cidr_format(&options->network.subnets[FAMILY_IPV4], text), capacity,
                         options->links.count);
    return 0;
}

static void tell_of_moves(const struct network *network)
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

static int check_operands(enum gateway_use use, const struct gateway_options *options,
                          struct sheaf_error *error)
{
    const char *first = options->command[0];
    if (use == GATEWAY_FOR_COMMAND && !first)
        return error_set(error, -EINVAL, "no command given; add one, such as -- make test");
    if (use == GATEWAY_FOR_LINKS && first)
        return error_set(error, -EINVAL,
                         "'%.64s' is no option; to start a command, use 'sheaf run'", first);
    if (use == GATEWAY_FOR_LINKS && !options->links.count)
        return error_set(error, -EINVAL, "no link given; add one, such as --link tap:tap0");
    return 0;
}

static int parse(int count, char **words, enum gateway_use use, struct gateway_options *options,
                 struct sheaf_error *error)
{
    const struct option *known = use == GATEWAY_FOR_LINKS ? names : names + 2;
    int result = 0;
    int option;
    for (optind = 0; !result && (option = getopt_long(count, words, LETTERS, known, NULL)) != -1;)
        result = take_option(option, words, options, error);
    if (result < 0 || options->help)
        return result;
    result = settle_network(options, error);
    for (optind = 0; !result && (option = getopt_long(count, words, LETTERS, known, NULL)) != -1;)
        result = take_addressed_option(option, options, error);
    if (result < 0)
        return result;
    options->command = words + optind;
    result = check_operands(use, options, error);
    /* A command finds its network ready, and needs no address of it but for --host-port. */
    if (!result && (use == GATEWAY_FOR_LINKS || options->opens_host_port))
        tell_of_moves(&options->network);
    return result;
}

enum status gateway_status_of(int result)
{
    if (result == -EINVAL)
        return STATUS_USAGE;
    return result < 0 ? STATUS_FAILED : STATUS_DONE;
}

enum status gateway_options_parse(int count, char **words, enum gateway_use use,
                                  struct gateway_options *options)
{
    struct sheaf_error error;
    *options = (struct gateway_options){
        .network.taps = &options->taps,
        .guest_limit = 1,
        .rules = rules_new(),
        .mappings = calloc((size_t)count, sizeof *options->mappings),
        .files = calloc((size_t)count, sizeof *options->files),
    };
    const int result = options->rules && options->mappings && options->files
                           ? parse(count, words, use, options, &error)
                           : error_set(&error, -ENOMEM, "out of memory; check 'ulimit -v'");
    if (result < 0)
        log_message("%s", error.text);
    return gateway_status_of(result);
}

void gateway_options_free(struct gateway_options *options)
{
    rules_free(options->rules);
    free(options->mappings);
    free(options->files);
}

void gateway_options_help(const char *usage)
{
    printf("%s%s", usage, shared_help);
}
