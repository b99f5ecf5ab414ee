#include <stdlib.h>
#include <string.h>

#include "api/switch.h"
#include "base/util.h"
#include "cli/commands.h"
#include "process/process.h"
#include "switch/switch.h"

#define SWITCH_MEMORY (1024 * MIB)

static const char usage[] =
    "Usage: sheaf switch --link SPEC...\n"
    "       sheaf switch --route [--to CIDR=GATEWAY]... [--routes FILE]... --link SPEC...\n"
    "Join links as a learning bridge, or route IPv4 and IPv6 between them. It runs until it\n"
    "gets a signal. Each frontend of a listening ring becomes a port. On a router, those\n"
    "frontends share the network of that ring's addr=.\n";

static bool read_link(const struct given_option *given)
{
    struct switch_settings *settings = given->context;
    if (settings->link_count == SWITCH_LINKS_MAX)
        return fail_with(given->error, "there are too many links; give at most %d",
                         SWITCH_LINKS_MAX);
    settings->links[settings->link_count++] = given->value;
    return true;
}

static bool read_route_source(const struct given_option *given)
{
    struct switch_settings *settings = given->context;
    settings->route_sources[settings->route_source_count++] =
        (struct route_source){given->value, strcmp(given->option->name, "routes") == 0};
    return true;
}

static bool check(const struct command_line *line, const struct switch_settings *settings,
                  struct sheaf_error *error)
{
    if (line->operand_count > 0)
        return fail_with(error, "'%.64s' belongs to no option; see 'sheaf switch --help'",
                         line->operands[0]);
    if (settings->route_source_count > 0 && !settings->is_router)
        return fail_with(error, "a bridge has no routes; add --route to make it a router");
    return settings->link_count > 0 ||
           fail_with(error, "no link given; add some, such as --link ring:/tmp/switch.sock,listen");
}

static enum status run(struct switch_settings *settings, unsigned threads)
{
    struct session session;
    settings->threads = threads;
    descriptors_raise_limit(); /* each frontend takes several */
    const enum status status = session_begin(&session, SWITCH_MEMORY);
    return session_close(&session, status == STATUS_DONE ? switch_run(&session, settings) : status);
}

enum status switch_command(int count, char **words)
{
    struct switch_settings settings = {.route_sources =
                                           calloc((size_t)count, sizeof(struct route_source))};
    uint64_t threads = 0;
    const struct command_option table[] = {
        {0, "link", "SPEC", "Use this link as a port. Repeat the option for more.",
         .read = read_link},
        {0, "route", NULL, "Be an IP router instead of a bridge. Every link needs an addr=.",
         .given = &settings.is_router},
        {0, "to", "CIDR=GATEWAY",
         "Add a static route, such as 10.1.0.0/16=192.0.2.7 or default=fe80::1%tap0.",
         .read = read_route_source},
        {0, "routes", "FILE", "Add a route for each line of FILE. A # starts a comment.",
         .read = read_route_source},
        {0, "threads", "N",
         "Share the busy ports among up to N threads, whatever the load. By default there is one, "
         "and more while it is saturated and CPUs are idle.",
         .number = &threads, .rule = {NULL, NUMBER_WHOLE, 1, SWITCH_THREADS_MAX, "1 to 64"}},
    };
    struct command_line line = {usage, link_help, table, ARRAY_LENGTH(table), .context = &settings};
    struct sheaf_error error = {0};
    enum status status = STATUS_USAGE;
    if (settings.route_sources == NULL) {
        log_message("there is not enough memory; check the limits in 'ulimit -a'");
        return STATUS_FAILED;
    }
    if (options_parse(&line, count, words, &error) &&
        (line.help || check(&line, &settings, &error)))
        status = line.help ? STATUS_DONE : run(&settings, (unsigned)threads);
    else
        log_message("%s", error.text);
    free(settings.route_sources);
    return status;
}
