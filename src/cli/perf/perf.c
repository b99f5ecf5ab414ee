/* sheaf perf: picks the role. */
#include "cli/perf/perf.h"

#include "session/sockets.h"

static void run(struct session *session, const struct perf_options *options)
{
    if (!options->server && !options->settings.raw &&
        sockets_loop_back(session, &options->endpoint.address))
        perf_run_both_ends(session, options);
    else if (!sockets_reach_others(session))
        return;
    else if (options->server)
        perf_run_server(session, options);
    else if (options->settings.raw)
        perf_run_raw_client(session, options);
    else
        perf_run_client(session, options);
}

enum status perf_command(int count, char **words)
{
    struct perf_options options;
    struct sheaf_error error = {0};
    if (!perf_parse(count, words, &options, &error)) {
        log_message("%s", error.text);
        return STATUS_USAGE;
    }
    if (options.help)
        return STATUS_DONE;
    struct session session;
    const enum status status = session_open(&session, &options.links);
    session.has_own_timeout = options.has_own_timeout;
    if (status == STATUS_DONE)
        run(&session, &options);
    return session_close(&session, status);
}
