/* sheaf nc parses its options and runs the relay of src/netcat. */
#include "base/util.h"
#include "cli/commands.h"
#include "netcat/netcat.h"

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

enum status nc_command(int count, char **words)
{
    struct nc_options options;
    struct sheaf_error error = {0};
    if (!nc_parse(count, words, &options, &error) || options.help)
        return options_exit_status(&error);
    struct session session;
    const enum status status = session_open(&session, &options.links);
    session.has_own_timeout = options.idle_limit != 0;
    if (status == STATUS_DONE)
        nc_run(&session, &options);
    return session_close(&session, status);
}
