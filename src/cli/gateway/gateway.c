/* sheaf gateway: serves until a signal ends it. */
#include "cli/gateway/gateway.h"

#include <signal.h>

#include "cli/gateway/drain.h"
#include "drivers/xen/xen.h"

static const char usage[] =
    "Usage: sheaf gateway [OPTION]... --link SPEC...\n"
    "Be the way out for the guest on each link, and for each frontend of a listening ring.\n"
    "\n"
    "      --link SPEC          a link to serve, without addr= and gw=; repeatable.\n"
    "                           The guests are 10.0.2.100, .101 and so on, in this order;\n"
    "                           -p 8080:10.0.2.101:80 leads to the second\n"
    "      --guest-to-guest     let the guests reach each other\n"
    "      --mtu N              1280 to 65520, for links without mtu=\n";

static int serve(struct service *service, struct sheaf_error *error)
{
    const struct link_specs *links = &service->options->links;
    int result = 0;
    link_register_xen(service->loop, xen_link_open);
    for (size_t i = 0; i < links->count && !result; i++) {
        struct spec spec;
        result = spec_parse(links->items[i], &spec, error);
        if (!result)
            result = service_add_link(service, &spec, (unsigned)i, error);
    }
    if (!result)
        result = service_catch_signals(service, error);
    if (!result)
        result = service_confine(service, error);
    if (!result)
        result = service_run_until_over(service, error);
    return result < 0 ? result : drain_to_guests(service, true, error);
}

static enum status run(const struct gateway_options *options)
{
    struct service service;
    struct sheaf_error error;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int result = service_open(&service, options, &error);
    if (!result)
        result = serve(&service, &error);
    if (result < 0)
        log_message("%s", error.text);
    return service_close(&service) || result < 0 ? gateway_status_of(result) : STATUS_FAILED;
}

enum status gateway_command(int count, char **words)
{
    struct gateway_options options;
    enum status status = gateway_options_parse(count, words, GATEWAY_FOR_LINKS, &options);
    if (status == STATUS_DONE && options.help) {
        gateway_options_help(usage);
        arguments_help("");
    } else if (status == STATUS_DONE) {
        status = run(&options);
    }
    gateway_options_free(&options);
    return status;
}
