/* sheaf nc: its command line, and making its one connection. */
#include "cli/nc/nc.h"

#include "base/util.h"
#include "config/endpoint_text.h"
#include "session/sockets.h"

#define CONNECT_TIMEOUT (60 * SECOND)

static const char usage[] =
    "Usage: sheaf nc [-u] [-v] [-w SECONDS] HOST PORT --link SPEC\n"
    "       sheaf nc -l [-u] [-v] [-w SECONDS] [HOST] PORT --link SPEC\n"
    "Copy stdin to one connection, and the connection to stdout, as netcat does.\n"
    "HOST is a numeric address. At the end of stdin the connection is half-closed,\n"
    "and the command exits when both sides have closed.\n";

bool nc_parse(int count, char **words, struct nc_options *options, struct sheaf_error *error)
{
    *options = (struct nc_options){0};
    const struct command_option table[] = {
        LINK_OPTION(&options->links),
        {'l', "listen", NULL, "Wait for one peer to connect.", .given = &options->listen},
        {'u', "udp", NULL,
         "Use UDP, and send each read of stdin as one datagram. Only -w or a signal ends the "
         "command.",
         .given = &options->udp},
        {'w', "wait", "SECONDS", "Exit after this long without data. For TCP, that is a failure.",
         .number = &options->idle_limit,
         .rule = {NULL, NUMBER_SECONDS, MILLISECOND, 86400 * SECOND, "0.001 to 86400 seconds"}},
        {'v', "verbose", NULL, "Report listening and connecting on stderr.",
         .given = &options->verbose},
    };
    struct command_line line = {usage, link_help, table, .option_count = ARRAY_LENGTH(table)};
    if (!options_parse(&line, count, words, error))
        return false;
    options->help = line.help;
    if (line.help)
        return true;
    const bool has_host = line.operand_count == 2;
    if (!has_host && (line.operand_count != 1 || !options->listen))
        return fail_with(error, "give HOST PORT, or -l [HOST] PORT; see 'sheaf nc --help'");
    if (has_host &&
        !options_read_host(line.operands[0], &options->links, &options->endpoint.address, error))
        return false;
    return port_read(line.operands[has_host], &options->endpoint.port, error) &&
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
        return STATUS_DONE;
    struct session session;
    const enum status status = session_open(&session, &options.links);
    session.has_own_timeout = options.idle_limit != 0;
    if (status == STATUS_DONE && sockets_reach_others(&session))
        run(&session, &options);
    return session_close(&session, status);
}
