/* A client that sends to a plain TCP listener, with no control connection. */
#include <limits.h>

#include "cli/perf/perf.h"
#include "iperf/test.h"
#include "session/sockets.h"

/* A peer that answers would otherwise fill our window, and might then stop reading. */
static void discard_input(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    (void)context;
    struct sheaf_span span;
    while (sheaf_peek(socket, &span, 1) > 0)
        sheaf_consume(socket, span.length);
}

static bool open_streams(struct test *test)
{
    const struct perf_options *options = test->options;
    while (test->transfer->count < options->settings.streams) {
        struct sheaf_socket *socket =
            transfer_connect(test->transfer, options->endpoint, options->timeout);
        if (socket == NULL)
            return false;
        sheaf_socket_watch(socket, discard_input, NULL);
    }
    return true;
}

static bool run(struct test *test)
{
    struct transfer *transfer = test->transfer;
    if (!test_begin(test))
        return false;
    while (transfer->unsent > 0 && sheaf_now() < test_end_time(test)) {
        if (!test_step(test, test_end_time(test)))
            return false;
    }
    /* The listener is to get just what the report says. A step reports a stream that broke. */
    transfer->unsent = 0;
    while (transfer->requests > 0 || error_is_set(&transfer->fault)) {
        if (!test_step(test, NEVER))
            return false;
    }
    return test_stop(test);
}

void perf_run_raw_client(struct session *session, const struct perf_options *options)
{
    struct test *test = test_new(session, options);
    if (test == NULL)
        return;
    test->control.session = session;
    test->control.remote = options->endpoint;
    test->control.outages_allowed = UINT_MAX;
    test->transfer = transfer_new(session, &options->settings, true);
    if (test->transfer != NULL && session_await_link(session, NEVER) && open_streams(test) &&
        run(test))
        session_expect_link_down(session, true);
    test_end(test);
}
