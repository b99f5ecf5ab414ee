/* The command line of sheaf perf. */
#include "cli/perf/options.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_PORT 5201
#define DEFAULT_UDP_RATE MIB
#define CLIENT_ONLY "tnlPRubCwNMO"

enum {
    OPTION_LINK = 256,
    OPTION_VERIFY,
    OPTION_TIMEOUT,
    OPTION_RAW,
    OPTION_END,
};

const char perf_usage[] =
    "Usage: sheaf perf -s [OPTION]... --link SPEC\n"
    "       sheaf perf -c HOST [OPTION]... --link SPEC\n"
    "Measure throughput. The other end is sheaf perf or iperf3. HOST is a numeric address.\n"
    "With -c 127.0.0.1 --link loop, this one process runs both ends.\n"
    "\n"
    "  -s, --server              wait for clients\n"
    "  -c, --client HOST         run a test\n"
    "  -p, --port PORT           the server's port (5201)\n"
    "  -i, --interval SECONDS    between reports (1); 0 for one at the end\n"
    "  -J, --json                report as iperf3 does in JSON, plus end.sheaf\n"
    "      --verify              write and check every byte; both ends must be Sheaf\n"
    "      --rcv-timeout MS      give up on a peer that is silent this long (15000)\n"
    "      --link SPEC           a link to use; repeatable\n"
    "  -h, --help                this text\n"
    "Server:\n"
    "  -1, --one-off             end after one test\n"
    "Client:\n"
    "  -t, --time SECONDS        how long to send (10); 0 for no end\n"
    "  -n, --bytes N[KMGT]       how much to send, in place of -t\n"
    "  -l, --length N[KM]        of each write (128K) or datagram (one segment)\n"
    "  -P, --parallel N          streams, up to 128\n"
    "  -R, --reverse             the server sends\n"
    "  -u, --udp                 datagrams in place of TCP\n"
    "  -b, --bitrate N[KMGT][/N] bits a second for each stream, and blocks in a burst;\n"
    "                            0 for no limit (TCP: 0, UDP: 1 Mbit/s)\n"
    "  -C, --congestion NAME     cubic or bbr\n"
    "  -w, --window N[KM]        fix TCP's buffers, which otherwise follow the path\n"
    "  -M, --set-mss N           TCP's largest segment\n"
    "  -N, --no-delay            turn Nagle's algorithm off\n"
    "  -O, --omit SECONDS        run this much longer, and leave the start out\n"
    "      --raw                 send to any TCP listener, without iperf3's protocol\n";

static const struct option names[] = {
    {"server", no_argument, NULL, 's'},
    {"client", required_argument, NULL, 'c'},
    {"port", required_argument, NULL, 'p'},
    {"interval", required_argument, NULL, 'i'},
    {"json", no_argument, NULL, 'J'},
    {"verify", no_argument, NULL, OPTION_VERIFY},
    {"rcv-timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"link", required_argument, NULL, OPTION_LINK},
    {"help", no_argument, NULL, 'h'},
    {"one-off", no_argument, NULL, '1'},
    {"time", required_argument, NULL, 't'},
    {"bytes", required_argument, NULL, 'n'},
    {"length", required_argument, NULL, 'l'},
    {"parallel", required_argument, NULL, 'P'},
    {"reverse", no_argument, NULL, 'R'},
    {"udp", no_argument, NULL, 'u'},
    {"bitrate", required_argument, NULL, 'b'},
    {"bandwidth", required_argument, NULL, 'b'},
    {"congestion", required_argument, NULL, 'C'},
    {"window", required_argument, NULL, 'w'},
    {"set-mss", required_argument, NULL, 'M'},
    {"no-delay", no_argument, NULL, 'N'},
    {"omit", required_argument, NULL, 'O'},
    {"raw", no_argument, NULL, OPTION_RAW},
    {0},
};

/* The last value of each option: NULL if it is absent, and empty for a flag. */
struct given {
    const char *values[OPTION_END];
};

static bool gather(int count, char **words, struct given *given, struct link_specs *links,
                   struct sheaf_error *error)
{
    static const char letters[] = ":sc:p:i:Jh1t:n:l:P:Rub:C:w:M:NO:";
    optind = 0;
    for (int option = 0; (option = getopt_long(count, words, letters, names, NULL)) != -1;) {
        if (option == '?' || option == ':')
            return arguments_refuse(option, letters, words, error);
        if (option == OPTION_LINK && !link_specs_add(links, optarg, error))
            return false;
        given->values[option] = optarg != NULL ? optarg : "";
    }
    return optind == count ||
           fail_with(error, "unexpected argument '%.64s'; see 'sheaf perf --help'", words[optind]);
}

static bool check_combination(const struct given *given, struct sheaf_error *error)
{
    const char *const *has = given->values;
    if ((has['s'] == NULL) == (has['c'] == NULL))
        return fail_with(error, "give either -s or -c HOST; see 'sheaf perf --help'");
    for (const char *letter = CLIENT_ONLY; has['s'] && *letter != '\0'; letter++) {
        if (has[(uint8_t)*letter])
            return fail_with(error, "-%c is the client's to choose; give it to the end with -c",
                             *letter);
    }
    if (has['c'] && has['1'])
        return fail_with(error, "-1 is for a server; leave it out");
    if (has[OPTION_RAW] && (has['s'] || has['R'] || has['u'] || has[OPTION_VERIFY]))
        return fail_with(error, "--raw only sends TCP to a listener; give it with -c, and "
                                "without -R, -u and --verify");
    if (has['n'] && (has['t'] || has['O']))
        return fail_with(error, "-n does not go with -%c; leave one out", has['t'] ? 't' : 'O');
    return true;
}

static bool read_numbers(const struct given *given, struct perf_options *options,
                         struct sheaf_error *error)
{
    struct settings *settings = &options->settings;
    const struct number_rule datagram = {"-l", NUMBER_BYTES, DATAGRAM_MIN, DATAGRAM_MAX,
                                         "16 to 65507 bytes for UDP"};
    const struct number_rule block = {"-l", NUMBER_BYTES, 1, BLOCK_MAX, "1 to 1M bytes"};
    const struct {
        int option;
        uint64_t *value;
        struct number_rule rule;
    } numbers[] = {
        {'i',
         &options->interval,
         {"-i", NUMBER_SECONDS, 0, 60 * SECOND, "0.1 to 60 seconds, or 0"}},
        {OPTION_TIMEOUT,
         &options->timeout,
         {"--rcv-timeout", NUMBER_WHOLE, 100, 86400000, "100 to 86400000 milliseconds"}},
        {'t', &settings->duration, {"-t", NUMBER_SECONDS, 0, DURATION_MAX, "0 to 86400 seconds"}},
        {'O',
         &settings->omit,
         {"-O", NUMBER_WHOLE, 0, OMIT_MAX / SECOND, "0 to 600 whole seconds"}},
        {'n', &settings->bytes, {"-n", NUMBER_BYTES, 1, COUNT_MAX, "1 to 8192T bytes, as in 10G"}},
        {'l', &settings->block, settings->udp ? datagram : block},
        {'P', &settings->streams, {"-P", NUMBER_WHOLE, 1, STREAMS_MAX, "1 to 128 streams"}},
        {'w', &settings->window, {"-w", NUMBER_BYTES, 0, WINDOW_MAX, "up to 512M bytes"}},
        {'M', &settings->segment, {"-M", NUMBER_WHOLE, 88, SEGMENT_MAX, "88 to 9216 bytes"}},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        const char *text = given->values[numbers[i].option];
        if (text != NULL && !number_read(text, &numbers[i].rule, numbers[i].value, error))
            return false;
    }
    options->timeout *= MILLISECOND;
    settings->omit *= SECOND;
    return options->interval == 0 || options->interval >= SECOND / 10 ||
           fail_with(error, "-i is too short; give 0.1 to 60 seconds, or 0");
}

static bool read_rate(const char *text, struct settings *settings, struct sheaf_error *error)
{
    static const struct number_rule rate = {"-b", NUMBER_RATE, 0, COUNT_MAX,
                                            "bits a second, as in 100M, or 0 for no limit"};
    static const struct number_rule burst = {"the burst of -b", NUMBER_WHOLE, 1, BURST_MAX,
                                             "1 to 1000 blocks"};
    char head[64];
    const size_t length = strcspn(text, "/");
    if (text[length] == '\0' || length >= sizeof head)
        return number_read(text, &rate, &settings->rate, error);
    snprintf(head, sizeof head, "%.*s", (int)length, text);
    return number_read(head, &rate, &settings->rate, error) &&
           number_read(text + length + 1, &burst, &settings->burst, error);
}

static void set_defaults(const struct given *given, struct perf_options *options)
{
    const char *const *has = given->values;
    options->endpoint.port = DEFAULT_PORT;
    options->interval = SECOND;
    options->timeout = 15000;
    options->has_own_timeout = has[OPTION_TIMEOUT] != NULL;
    options->server = has['s'] != NULL;
    options->one_off = has['1'] != NULL;
    options->json = has['J'] != NULL;
    options->help = has['h'] != NULL;
    options->settings = (struct settings){
        .duration = has['n'] ? 0 : 10 * SECOND,
        .block = has['u'] ? 0 : BLOCK_DEFAULT,
        .streams = 1,
        .rate = has['u'] ? DEFAULT_UDP_RATE : 0,
        .congestion_chosen = has['C'] != NULL,
        .udp = has['u'] != NULL,
        .reverse = has['R'] != NULL,
        .no_delay = has['N'] != NULL,
        .verify = has[OPTION_VERIFY] != NULL,
        .raw = has[OPTION_RAW] != NULL,
    };
}

bool perf_parse(int count, char **words, struct perf_options *options, struct sheaf_error *error)
{
    *options = (struct perf_options){0};
    struct given given = {0};
    const char *const *value = given.values;
    if (!gather(count, words, &given, &options->links, error))
        return false;
    set_defaults(&given, options);
    if (options->help)
        return true;
    const struct word congestion = text_word(value['C'] ? value['C'] : "");
    if (value['C'] && !settings_find_congestion(congestion.text, &options->settings.congestion))
        return fail_with(error, "-C cannot be '%.64s'; give cubic or bbr", value['C']);
    struct sheaf_endpoint *server = &options->endpoint;
    return check_combination(&given, error) && read_numbers(&given, options, error) &&
           (!value['b'] || read_rate(value['b'], &options->settings, error)) &&
           (!value['p'] || port_read(value['p'], &server->port, error)) &&
           (!value['c'] ||
            options_read_host(value['c'], &options->links, &server->address, error)) &&
           link_specs_require(&options->links, error);
}
