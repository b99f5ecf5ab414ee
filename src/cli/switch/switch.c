/* sheaf switch: its command line and its life. */
#include "cli/switch/switch.h"

#include <getopt.h>
#include <stdlib.h>

#include "api/switch.h"
#include "base/util.h"
#include "process/descriptors.h"
#include "switch/ports.h"
#include "switch/routes.h"

#define SWITCH_LINKS_MAX 256
#define SWITCH_MEMORY (1024 * MIB)
#define LETTERS ":h"

enum {
    OPTION_LINK = 256,
    OPTION_ROUTE,
    OPTION_TO,
    OPTION_ROUTES,
};

static const char usage[] =
    "Usage: sheaf switch --link SPEC...\n"
    "       sheaf switch --route [--to CIDR=GATEWAY]... [--routes FILE]... --link SPEC...\n"
    "Join links as a learning bridge, or route IPv4 and IPv6 between them, until a signal.\n"
    "Each frontend of a listening ring is a port. On a router they share that ring's addr=.\n"
    "\n"
    "      --link SPEC         a link to use; repeatable\n"
    "      --route             be a router; every link needs an addr=\n"
    "      --to CIDR=GATEWAY   add a route, such as 10.1.0.0/16=192.0.2.7 or default=fe80::1%tap0\n"
    "      --routes FILE       add a route for each line of FILE; # starts a comment\n"
    "  -h, --help              this text\n";

struct route_source {
    const char *text;
    bool is_file;
};

struct switch_options {
    bool help;
    bool routes;
    size_t link_count;
    const char *links[SWITCH_LINKS_MAX];
    size_t source_count;
    struct route_source sources[];
};

static bool take_option(int option, char **words, struct switch_options *options,
                        struct sheaf_error *error)
{
    switch (option) {
    case 'h':
        options->help = true;
        return true;
    case OPTION_ROUTE:
        options->routes = true;
        return true;
    case OPTION_TO:
    case OPTION_ROUTES:
        options->sources[options->source_count++] =
            (struct route_source){optarg, option == OPTION_ROUTES};
        return true;
    case OPTION_LINK:
        if (options->link_count == SWITCH_LINKS_MAX)
            return fail_with(error, "too many links; give at most %d", SWITCH_LINKS_MAX);
        options->links[options->link_count++] = optarg;
        return true;
    default:
        return arguments_refuse(option, LETTERS, words, error);
    }
}

static bool parse(int count, char **words, struct switch_options *options,
                  struct sheaf_error *error)
{
    static const struct option names[] = {
        {"link", required_argument, NULL, OPTION_LINK},
        {"route", no_argument, NULL, OPTION_ROUTE},
        {"to", required_argument, NULL, OPTION_TO},
        {"routes", required_argument, NULL, OPTION_ROUTES},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    optind = 0;
    for (int option = 0; (option = getopt_long(count, words, LETTERS, names, NULL)) != -1;) {
        if (!take_option(option, words, options, error))
            return false;
    }
    if (options->help)
        return true;
    if (optind < count)
        return fail_with(error, "'%.64s' belongs to no option; see 'sheaf switch --help'",
                         words[optind]);
    if (options->source_count > 0 && !options->routes)
        return fail_with(error, "a bridge has no routes; add --route to make it a router");
    return options->link_count > 0 ||
           fail_with(error, "no link given; add some, such as --link ring:/tmp/switch.sock,listen");
}

static enum status load_routes(struct switch_ports *ports, const struct switch_options *options)
{
    struct session *session = ports->session;
    struct route_loader loader = {.ports = ports};
    for (size_t i = 0; i < options->source_count; i++) {
        const struct route_source *source = &options->sources[i];
        const enum status status = source->is_file ? routes_add_file(&loader, source->text)
                                                   : routes_add_option(&loader, source->text);
        if (status != STATUS_DONE)
            return status;
    }
    if (stack_compile_routes(session->stack) < 0) {
        fail_with(&session->error, "no memory to compile %zu routes; give fewer", loader.count);
        return STATUS_FAILED;
    }
    log_message("routing: %zu %s, %zu added %s", options->link_count,
                options->link_count == 1 ? "link" : "links", loader.count,
                loader.count == 1 ? "route" : "routes");
    return STATUS_DONE;
}

static enum status run(struct switch_ports *ports, const struct switch_options *options)
{
    struct session *session = ports->session;
    enum status status = ports_open(ports, options->links, options->link_count);
    if (status == STATUS_DONE && options->routes)
        status = load_routes(ports, options);
    if (status != STATUS_DONE)
        return status;
    if (!options->routes)
        log_message("bridging: %zu %s", options->link_count,
                    options->link_count == 1 ? "link" : "links");
    do
        ports_tell_mtus(ports);
    while (session_wait(session, NEVER));
    if (session_interrupted())
        session->error = (struct sheaf_error){0};
    return STATUS_DONE;
}

static enum status start(const struct switch_options *options)
{
    struct session session;
    struct switch_ports ports;
    descriptors_raise_limit(); /* each frontend takes several */
    enum status status = session_begin(&session, SWITCH_MEMORY);
    ports_init(&ports, &session, options->routes);
    if (status == STATUS_DONE)
        status = run(&ports, options);
    ports_close(&ports);
    return session_close(&session, status);
}

enum status switch_command(int count, char **words)
{
    struct switch_options *options =
        calloc(1, sizeof *options + (size_t)count * sizeof options->sources[0]);
    struct sheaf_error error = {0};
    enum status status = STATUS_USAGE;
    if (options == NULL) {
        log_message("out of memory; check the limits in 'ulimit -a'");
        return STATUS_FAILED;
    }
    if (!parse(count, words, options, &error))
        log_message("%s", error.text);
    else
        status = options->help ? arguments_help(usage) : start(options);
    free(options);
    return status;
}
