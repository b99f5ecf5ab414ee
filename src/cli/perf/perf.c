/* sheaf perf parses its options, which are iperf3's, and runs a client or a server. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/perf/report.h"

#define DEFAULT_PORT 5201
#define DEFAULT_UDP_RATE MIB
#define DEFAULT_TIMEOUT_MS 15000

static const char usage[] =
    "Usage: sheaf perf -s [OPTION]... --link SPEC\n"
    "       sheaf perf -c HOST [OPTION]... --link SPEC\n"
    "Measure throughput. The other end is sheaf perf or iperf3, and HOST is a numeric\n"
    "address. With -c 127.0.0.1 --link loop, this one process runs both ends.\n";

/* What cannot be judged until all options are known. */
struct given {
    const char *host;
    const char *port;
    const char *length;
    const char *rate;
    const char *congestion;
    bool json;
    bool time;
    bool omit;
    char client_option; /* one that a server does not take */
};

static bool client_only(const struct given_option *use)
{
    ((struct given *)use->context)->client_option = use->option->letter;
    return true;
}

static bool read_table(int count, char **words, struct perf_options *options, struct given *given,
                       struct sheaf_error *error)
{
    struct settings *settings = &options->settings;
    /* clang-format off */
    const struct command_option table[] = {
        LINK_OPTION(&options->links),
        {'s', "server", NULL, "Wait for clients.", .given = &options->server},
        {'c', "client", "HOST", "Run a test against this server.", .text = &given->host},
        {'p', "port", "PORT", "The server's port. The default is 5201.", .text = &given->port},
        {'i', "interval", "SECONDS", "Report this often (default 1), or with 0 only at the end.",
         .number = &options->interval,
         .rule = {NULL, NUMBER_SECONDS, 0, 60 * SECOND, "0.1 to 60 seconds, or 0"}},
        {'J', "json", NULL, "Report in iperf3's JSON format, plus end.sheaf.", .given = &given->json},
        {0, "verify", NULL, "Check every byte. Both ends must be Sheaf.", .given = &settings->verify},
        {0, "rcv-timeout", "MS", "Give up on a peer that is silent this long. The default is 15000.",
         .given = &options->has_own_timeout, .number = &options->timeout,
         .rule = {NULL, NUMBER_WHOLE, 100, 86400000, "100 to 86400000 milliseconds"}},
        {.help = "Server options:"},
        {'1', "one-off", NULL, "Exit after one test.", .given = &options->one_off},
        {.help = "Client options:"},
        {'t', "time", "SECONDS", "Send for this long (default 10), or with 0 until a signal.",
         .given = &given->time, .number = &settings->duration, .read = client_only,
         .rule = {NULL, NUMBER_SECONDS, 0, DURATION_MAX, "0 to 86400 seconds"}},
        {'n', "bytes", "N[KMGT]", "Send this much, instead of for a time.",
         .number = &settings->bytes, .read = client_only,
         .rule = {NULL, NUMBER_BYTES, 1, COUNT_MAX, "1 to 8192T bytes, as in 10G"}},
        {'l', "length", "N[KM]", "The size of each write (default 128K) or datagram (default one "
         "TCP segment).", .text = &given->length, .read = client_only},
        {'P', "parallel", "N", "Use this many streams, up to 128.",
         .number = &settings->streams, .read = client_only,
         .rule = {NULL, NUMBER_WHOLE, 1, STREAMS_MAX, "1 to 128 streams"}},
        {'R', "reverse", NULL, "Have the server send.", .given = &settings->reverse, .read = client_only},
        {'u', "udp", NULL, "Use UDP instead of TCP.", .given = &settings->udp, .read = client_only},
        {'b', "bitrate", "N[KMGT][/N]", "Limit each stream to this many bits a second, in bursts "
         "of /N blocks. 0 is no limit, and the default for TCP. UDP's is 1 Mbit/s.",
         .text = &given->rate, .read = client_only},
        {'b', "bandwidth", "N", .help = NULL},
        {'C', "congestion", "NAME", "Use this congestion control: cubic or bbr.",
         .given = &settings->congestion_chosen, .text = &given->congestion, .read = client_only},
        {'w', "window", "N[KM]", "Set the size of TCP's buffers, and turn their autotuning off.",
         .number = &settings->window, .read = client_only,
         .rule = {NULL, NUMBER_BYTES, 0, WINDOW_MAX, "up to 512M bytes"}},
        {'M', "set-mss", "N", "Set TCP's maximum segment size.",
         .number = &settings->segment, .read = client_only,
         .rule = {NULL, NUMBER_WHOLE, 88, SEGMENT_MAX, "88 to 9216 bytes"}},
        {'N', "no-delay", NULL, "Turn Nagle's algorithm off.",
         .given = &settings->no_delay, .read = client_only},
        {'O', "omit", "SECONDS", "Run this much longer, and leave the start out of the results.",
         .given = &given->omit, .number = &settings->omit, .read = client_only,
         .rule = {NULL, NUMBER_WHOLE, 0, OMIT_MAX / SECOND, "0 to 600 whole seconds"}},
        {0, "raw", NULL, "Send to any TCP listener, without iperf3's protocol.", .given = &settings->raw},
    };
    /* clang-format on */
    struct command_line line = {usage, link_help, table, ARRAY_LENGTH(table), .context = given};
    if (!options_parse(&line, count, words, error))
        return false;
    options->help = line.help;
    return line.help || !line.operand_count ||
           fail_with(error, "unexpected argument '%.64s'; see 'sheaf perf --help'",
                     line.operands[0]);
}

static bool check_combination(const struct perf_options *options, const struct given *given,
                              struct sheaf_error *error)
{
    const struct settings *settings = &options->settings;
    if (options->server == (given->host != NULL))
        return fail_with(error, "give either -s or -c HOST; see 'sheaf perf --help'");
    if (options->server && given->client_option)
        return fail_with(error, "-%c is the client's option; give it to the end that has -c",
                         given->client_option);
    if (!options->server && options->one_off)
        return fail_with(error, "-1 is for a server; leave it out");
    if (settings->raw &&
        (options->server || settings->reverse || settings->udp || settings->verify))
        return fail_with(error, "--raw only sends TCP to a listener; give it with -c, and "
                                "without -R, -u and --verify");
    if (settings->bytes && (given->time || given->omit))
        return fail_with(error, "-n does not go with -%c; leave one out", given->time ? 't' : 'O');
    return options->interval == 0 || options->interval >= SECOND / 10 ||
           fail_with(error, "-i is too short; give 0.1 to 60 seconds, or 0");
}

static bool read_length(const char *text, struct settings *settings, struct sheaf_error *error)
{
    static const struct number_rule datagram = {"-l", NUMBER_BYTES, DATAGRAM_MIN, DATAGRAM_MAX,
                                                "16 to 65507 bytes for UDP"};
    static const struct number_rule block = {"-l", NUMBER_BYTES, 1, BLOCK_MAX, "1 to 1M bytes"};
    settings->block = settings->udp ? 0 : BLOCK_DEFAULT;
    return !text || number_read(text, settings->udp ? &datagram : &block, &settings->block, error);
}

static bool read_rate(const char *text, struct settings *settings, struct sheaf_error *error)
{
    static const struct number_rule rate = {"-b", NUMBER_RATE, 0, COUNT_MAX,
                                            "bits a second, as in 100M, or 0 for no limit"};
    static const struct number_rule burst = {"the burst of -b", NUMBER_WHOLE, 1, BURST_MAX,
                                             "1 to 1000 blocks"};
    settings->rate = settings->udp ? DEFAULT_UDP_RATE : 0;
    if (!text)
        return true;
    char head[TEXT_LINE_MAX];
    const size_t length = strcspn(text, "/");
    snprintf(head, sizeof head, "%.*s", (int)length, text);
    return number_read(head, &rate, &settings->rate, error) &&
           (!text[length] || number_read(text + length + 1, &burst, &settings->burst, error));
}

bool perf_parse(int count, char **words, struct perf_options *options, struct sheaf_error *error)
{
    *options = (struct perf_options){
        .endpoint.port = DEFAULT_PORT,
        .settings = {.duration = 10 * SECOND, .streams = 1},
        .interval = SECOND,
        .timeout = DEFAULT_TIMEOUT_MS,
    };
    struct settings *settings = &options->settings;
    struct sheaf_endpoint *server = &options->endpoint;
    struct given given = {0};
    if (!read_table(count, words, options, &given, error))
        return false;
    if (options->help)
        return true;
    options->reporter = given.json ? &json_reporter : &text_reporter;
    options->timeout *= MILLISECOND;
    settings->omit *= SECOND;
    if (settings->bytes)
        settings->duration = 0;
    if (given.congestion &&
        !settings_find_congestion(text_word(given.congestion).text, &settings->congestion))
        return fail_with(error, "-C cannot be '%.64s'; give cubic or bbr", given.congestion);
    return check_combination(options, &given, error) &&
           read_length(given.length, settings, error) && read_rate(given.rate, settings, error) &&
           (!given.port || port_read(given.port, &server->port, error)) &&
           (!given.host ||
            options_read_host(given.host, &options->links, &server->address, error)) &&
           link_specs_require(&options->links, error);
}

enum status perf_command(int count, char **words)
{
    struct perf_options options;
    struct sheaf_error error = {0};
    if (!perf_parse(count, words, &options, &error) || options.help)
        return options_exit_status(&error);
    struct session session;
    const enum status status = session_open(&session, &options.links);
    session.has_own_timeout = options.has_own_timeout;
    if (status == STATUS_DONE)
        (options.server ? iperf_run_server : iperf_run_client)(&session, &options);
    return session_close(&session, status);
}
