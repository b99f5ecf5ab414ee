#include "switch/switch.h"

#include <errno.h>
#include <stdio.h>

#include "api/switch.h"
#include "base/util.h"
#include "capture/capture.h"
#include "config/route.h"
#include "config/text.h"
#include "switch/scheduler.h"

struct route_loader {
    struct session *session;
    const struct switch_ports *ports;
    size_t added;
};

static bool explain(int result, const struct route_spec *route, struct sheaf_error *error)
{
    switch (result) {
    case -ENETUNREACH:
        return fail_with(error,
                         "the gateway %s is in no network of %s; add an addr= that covers it",
                         route->gateway_text, route->link != NULL ? route->link : "any link");
    case -EINVAL:
        return fail_with(error, "the gateway %s is not another host; give a neighbour's address",
                         route->gateway_text);
    case -EADDRINUSE:
        return fail_with(error, "this prefix already has another route, or is the network of a "
                                "link; keep only one");
    case -ENOSPC:
        return fail_with(error, "there are too many routes; give at most %zu", ROUTES_MAX);
    default:
        return fail_with(error, "there is not enough memory; give fewer routes");
    }
}

/* The same route twice is no error. */
static bool add_route(struct route_loader *loader, char *text, struct sheaf_error *error)
{
    struct route_spec route;
    if (!route_parse(text, &route, error))
        return false;
    struct sheaf_link *link =
        route.link != NULL ? switch_ports_find(loader->ports, route.link) : NULL;
    if (route.link != NULL && link == NULL)
        return fail_with(error, "no link is called '%.48s'; give the NAME of a --link", route.link);
    if (link == NULL && ip_is_link_local(&route.gateway))
        return fail_with(error, "the link-local gateway %s needs its link; write %s%%NAME",
                         route.gateway_text, route.gateway_text);
    const int result = stack_add_route(loader->session->stack, link, &route.prefix,
                                       route.prefix_length, &route.gateway);
    loader->added += result == 0;
    return result == 0 || result == -EEXIST || explain(result, &route, error);
}

static enum status load_option(struct route_loader *loader, const char *text)
{
    char copy[TEXT_LINE_MAX + 1];
    struct sheaf_error cause = {0};
    if (snprintf(copy, sizeof copy, "%s", text) > TEXT_LINE_MAX)
        fail_with(&cause, "the route is too long; " ROUTE_SYNTAX);
    else if (add_route(loader, text_clean(copy), &cause))
        return STATUS_DONE;
    fail_with(&loader->session->error, "--to %.64s: %s", text, cause.text);
    return STATUS_USAGE;
}

static int load_line(char *line, void *loader, struct sheaf_error *cause)
{
    cause->text[0] = '\0';
    return route_is_blank(line) || add_route(loader, line, cause) ? 0 : -EINVAL;
}

static enum status load_file(struct route_loader *loader, const char *path)
{
    struct sheaf_error *error = &loader->session->error;
    struct sheaf_error cause;
    size_t number = 0;
    FILE *file = fopen(path, "re");
    const int result =
        file != NULL ? text_read_file(file, load_line, loader, &number, &cause) : -errno;
    if (file != NULL)
        fclose(file);
    if (result == 0)
        return STATUS_DONE;
    if (number == 0) {
        fail_with(error, "cannot read the routes in %.128s: %s", path, strerror(-result));
        return STATUS_FAILED;
    }
    fail_with(error, "%.80s, line %zu: %s", path, number, cause.text);
    return STATUS_USAGE;
}

static enum status load_routes(struct route_loader *loader, const struct switch_settings *settings)
{
    for (size_t i = 0; i < settings->route_source_count; i++) {
        const struct route_source *source = &settings->route_sources[i];
        const enum status status =
            (source->is_file ? load_file : load_option)(loader, source->text);
        if (status != STATUS_DONE)
            return status;
    }
    if (stack_compile_routes(loader->session->stack) == 0)
        return STATUS_DONE;
    fail_with(&loader->session->error, "there is not enough memory for %zu routes; give fewer",
              loader->added);
    return STATUS_FAILED;
}

static void forward_until_signal(struct session *session, struct switch_ports *ports,
                                 unsigned threads)
{
    struct scheduler scheduler;
    captures_use_batches(session->captures);
    scheduler_init(&scheduler, session, threads);
    do
        switch_ports_report_mtus(ports);
    while (scheduler_run(&scheduler));
    scheduler_destroy(&scheduler);
    if (session_interrupted())
        session->error = (struct sheaf_error){0};
}

enum status switch_run(struct session *session, const struct switch_settings *settings)
{
    struct switch_ports *ports = NULL;
    const int result = switch_ports_open(session, settings, &ports);
    enum status status = result == 0         ? STATUS_DONE
                         : result == -EINVAL ? STATUS_USAGE
                                             : STATUS_FAILED;
    struct route_loader loader = {session, ports, 0};
    if (status == STATUS_DONE && settings->is_router)
        status = load_routes(&loader, settings);
    if (status == STATUS_DONE) {
        const char *links = settings->link_count == 1 ? "link" : "links";
        if (settings->is_router)
            log_message("routing: %zu %s, %zu added %s", settings->link_count, links, loader.added,
                        loader.added == 1 ? "route" : "routes");
        else
            log_message("bridging: %zu %s", settings->link_count, links);
        forward_until_signal(session, ports, settings->threads);
    }
    switch_ports_close(ports);
    return status;
}
