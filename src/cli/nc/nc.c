/* sheaf nc: its command line, and making its one connection. */
#include "cli/nc/nc.h"

#include <getopt.h>

#include "base/util.h"
#include "cli/endpoint.h"
#include "cli/sockets.h"

#define CONNECT_TIMEOUT (60 * SECOND)
#define OPTION_LINK 256
#define LETTERS ":luw:vh"

static const char usage[] =
    "Usage: sheaf nc [-u] [-v] [-w SECONDS] HOST PORT --link SPEC\n"
    "       sheaf nc -l [-u] [-v] [-w SECONDS] [HOST] PORT --link SPEC\n"
    "Carry stdin and stdout over one connection. HOST is a numeric address.\n"
    "The end of stdin half-closes; the command ends when both sides have.\n"
    "\n"
    "  -l, --listen         wait for one peer\n"
    "  -u, --udp            send each read of stdin as a datagram; -w or a signal ends it\n"
    "  -w, --wait SECONDS   end after this long without data; for TCP that is a failure\n"
    "  -v, --verbose        say on stderr when listening and when connected\n"
    "      --link SPEC      a link to use; repeatable\n"
    "  -h, --help           this text\n";

static bool take_option(int option, char **words, struct nc_options *options,
                        struct sheaf_error *error)
{
    static const struct number_rule wait = {"-w", NUMBER_SECONDS, MILLISECOND, 86400 * SECOND,
                                            "0.001 to 86400 seconds"};
    switch (option) {
    case 'l':
        options->listen = true;
        return true;
    case 'u':
        options->udp = true;
        return true;
    case 'v':
        options->verbose = true;
        return true;
    case 'h':
        options->help = true;
        return true;
    case 'w':
        return number_read(optarg, &wait, &options->idle_limit, error);
    case OPTION_LINK:
        return link_specs_add(&options->links, optarg, error);
    default:
        return arguments_refuse(option, LETTERS, words, error);
    }
}

bool nc_parse(int count, char **words, struct nc_options *options, struct sheaf_error *error)
{
    static const struct option names[] = {
        {"listen", no_argument, NULL, 'l'},
        {"udp", no_argument, NULL, 'u'},
        {"wait", required_argument, NULL, 'w'},
        {"verbose", no_argument, NULL, 'v'},
        {"link", required_argument, NULL, OPTION_LINK},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    *options = (struct nc_options){0};
    optind = 0;
    for (int option = 0; (option = getopt_long(count, words, LETTERS, names, NULL)) != -1;) {
        if (!take_option(option, words, options, error))
            return false;
    }
    if (options->help)
        return true;
    const int left = count - optind;
    if (left != 2 && (left != 1 || !options->listen))
        return fail_with(error, "give HOST PORT, or -l [HOST] PORT; see 'sheaf nc --help'");
    if (left == 2 &&
        !options_read_host(words[optind], &options->links, &options->endpoint.address, error))
        return false;
    return port_read(words[count - 1], &options->endpoint.port, error) &&
           link_specs_require(&options->links, error);
}

static struct sheaf_socket *call(struct session *session, const struct nc_options *options)
{
    const uint64_t timeout = options->idle_limit != 0 ? options->idle_limit : CONNECT_TIMEOUT;
    if (!session_await_link(session, timeout))
        return NULL;
    struct sheaf_socket *socket = sockets_new(session, options->udp ? SHEAF_UDP : SHEAF_TCP);
    if (socket == NULL || sockets_connect(session, socket, options->endpoint, timeout))
        return socket;
    sheaf_abort(socket);
    return NULL;
}

static struct sheaf_socket *answer(struct session *session, const struct nc_options *options)
{
    struct sheaf_socket *listener =
        sockets_serve(session, options->udp ? SHEAF_UDP : SHEAF_TCP, options->endpoint);
    if (listener != NULL && options->verbose)
        log_message("listening on port %u", options->endpoint.port);
    if (listener == NULL || options->udp)
        return listener;
    struct sheaf_socket *socket = NULL;
    while (sheaf_accept(listener, &socket) < 0 && session_wait(session, NEVER))
        continue;
    sheaf_close(listener);
    return socket;
}

static void run(struct session *session, const struct nc_options *options)
{
    struct sheaf_socket *socket =
        options->listen ? answer(session, options) : call(session, options);
    if (socket == NULL)
        return;
    struct sheaf_endpoint remote;
    sheaf_socket_endpoints(socket, NULL, &remote);
    if (options->verbose && remote.port != 0) {
        const struct endpoint_text text = endpoint_text(&remote);
        log_message("connected to %s", text.both);
    }
    if (options->udp)
        nc_relay_datagrams(session, socket, options->idle_limit);
    else
        nc_relay_stream(session, socket, options->idle_limit);
}

enum status nc_command(int count, char **words)
{
    struct nc_options options;
    struct sheaf_error error = {0};
    if (!nc_parse(count, words, &options, &error)) {
        log_message("%s", error.text);
        return STATUS_USAGE;
    }
    if (options.help)
        return arguments_help(usage);
    struct session session;
    const enum status status = session_open(&session, &options.links);
    session.has_own_timeout = options.idle_limit != 0;
    if (status == STATUS_DONE && sockets_reach_others(&session))
        run(&session, &options);
    return session_close(&session, status);
}
