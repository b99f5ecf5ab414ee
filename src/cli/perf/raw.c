/* A client that sends to a plain TCP listener, with no control connection. */
#include <limits.h>

#include "cli/perf/perf.h"
#include "cli/perf/trial.h"
#include "cli/sockets.h"

/* A peer that answers would otherwise fill our window, and might then stop reading. */
static void discard_input(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    (void)context;
    struct sheaf_span span;
    while (sheaf_peek(socket, &span, 1) > 0)
        sheaf_consume(socket, span.length);
}

static bool open_streams(struct trial *trial)
{
    const struct perf_options *options = trial->options;
    while (trial->transfer->count < options->settings.streams) {
        struct sheaf_socket *socket =
            transfer_dial(trial->transfer, options->endpoint, options->timeout);
        if (socket == NULL)
            return false;
        sheaf_socket_watch(socket, discard_input, NULL);
    }
    return true;
}

static bool run(struct trial *trial)
{
    struct transfer *transfer = trial->transfer;
    if (!trial_start(trial))
        return false;
    while (transfer->unsent > 0 && sheaf_now() < trial_end_time(trial)) {
        if (!trial_step(trial, trial_end_time(trial)))
            return false;
    }
    /* The listener is to get just what the report says. A step reports a stream that broke. */
    transfer->unsent = 0;
    while (transfer->requests > 0 || error_is_set(&transfer->fault)) {
        if (!trial_step(trial, NEVER))
            return false;
    }
    return trial_stop(trial);
}

void perf_run_raw_client(struct session *session, const struct perf_options *options)
{
    struct trial *trial = trial_new(session, options);
    if (trial == NULL)
        return;
    trial->control.session = session;
    trial->control.remote = options->endpoint;
    trial->control.outages_allowed = UINT_MAX;
    trial->transfer = transfer_new(session, &options->settings, true);
    if (trial->transfer != NULL && session_await_link(session, NEVER) && open_streams(trial) &&
        run(trial))
        session_expect_parting(session, true);
    trial_end(trial);
}
