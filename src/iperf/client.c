/* The client's side of iperf3's protocol, and the client of --raw, which has no protocol. */
#include <errno.h>
#include <string.h>

#include "iperf/test.h"
#include "os/entropy.h"

#define UDP_CONNECT_RETRY SECOND
#define LAST_DATAGRAM_WAIT SECOND

/* ---- Waiting ---- */

static bool wait_until(struct iperf_test *test, uint64_t deadline)
{
    const uint64_t servers = test->local_server ? iperf_server_step(test->local_server) : NEVER;
    return session_wait_online(test->session, MIN(deadline, servers));
}

static bool step(struct iperf_test *test, uint64_t deadline)
{
    return control_is_quiet(&test->control) && test_step(test, &deadline) &&
           wait_until(test, deadline);
}

/* STATE_NONE stands for the server's results. */
static bool expect(struct iperf_test *test, enum state state)
{
    struct timeout timeout = control_start_timeout(&test->control);
    struct message message;
    uint64_t deadline;
    int result;
    while ((result = control_poll(&test->control, &message)) == 0 &&
           control_check_timeout(&test->control, &timeout, &deadline) && wait_until(test, deadline))
        continue;
    if (result <= 0)
        return false;
    /* iperf3 ignores parameters that it does not know, so silence about --verify means no. */
    if (state == STATE_WILL_VERIFY && message.state == STATE_CREATE_STREAMS)
        return fail_with(
            &test->session->error,
            "the server cannot verify data; run 'sheaf perf -s' there, or drop --verify");
    const bool is_well = message.state == state
                             ? !message.json || results_decode(message.json, &test->own,
                                                               &test->peer, &test->session->error)
                             : control_reject(&test->control, &message);
    json_decref(message.json);
    return is_well;
}

/* ---- iperf3's protocol ---- */

static bool connect_control(struct iperf_test *test)
{
    struct session *session = test->session;
    if (entropy_fill(test->cookie, COOKIE_SIZE) < 0)
        return fail_with(&session->error, "cannot get random bytes: %s", strerror(errno));
    protocol_make_cookie(test->cookie);
    struct sheaf_socket *socket = sockets_new(session, SHEAF_TCP);
    if (!sockets_connect(session, socket, test->options->endpoint, test->options->timeout))
        return false;
    control_open(&test->control, socket);
    return control_send_bytes(&test->control, test->cookie, COOKIE_SIZE);
}

static bool negotiate(struct iperf_test *test)
{
    struct control *control = &test->control;
    struct settings settings = test->options->settings;
    if (!expect(test, STATE_PARAM_EXCHANGE))
        return false;
    if (settings.block == 0) {
        const uint64_t segment = sockets_info(control->socket).segment_size;
        settings.block = MIN(MAX(segment, DATAGRAM_MIN), DATAGRAM_MAX);
    }
    test->transfer = transfer_new(test->session, &settings, !settings.reverse);
    return test->transfer != NULL && control_send_json(control, settings_encode(&settings)) &&
           (!settings.verify || expect(test, STATE_WILL_VERIFY)) &&
           expect(test, STATE_CREATE_STREAMS);
}

/* Any datagram counts as the reply: in a reverse test, data may come in place of a lost one. */
static int connect_udp(struct iperf_test *test, struct sheaf_socket *socket)
{
    struct timeout timeout = control_start_timeout(&test->control);
    for (uint64_t retry = 0;;) {
        char text[] = UDP_CONNECT_REQUEST;
        struct sheaf_datagram datagram = {.data = text, .length = UDP_CONNECT_SIZE};
        int result = sheaf_recv_datagrams(socket, &datagram, 1);
        if (result == -EAGAIN)
            result = sheaf_socket_error(socket);
        if (result != 0)
            return result;
        const uint64_t now = sheaf_now();
        if (timeout_has_passed(&timeout))
            return -ETIMEDOUT;
        if (now >= retry) {
            sheaf_send_datagrams(socket, &datagram, 1);
            retry = now + UDP_CONNECT_RETRY;
        }
        if (!wait_until(test, MIN(retry, timeout_next_check(&timeout))))
            return -ECANCELED;
    }
}

/* One at a time, because both ends number the streams in the order of their arrival. */
static bool open_streams(struct iperf_test *test)
{
    struct transfer *transfer = test->transfer;
    const struct sheaf_endpoint *server = &test->control.remote;
    while (transfer->count < transfer->settings.streams) {
        struct sheaf_socket *socket = transfer_connect(transfer, *server, test->options->timeout);
        if (socket == NULL)
            return false;
        const ptrdiff_t result = transfer->settings.udp
                                     ? connect_udp(test, socket)
                                     : sheaf_send(socket, test->cookie, COOKIE_SIZE);
        if (result <= 0)
            return sockets_fail(test->session, "open a stream to", server, (int)result);
    }
    return expect(test, STATE_TEST_START) && expect(test, STATE_TEST_RUNNING);
}

static bool is_over(const struct iperf_test *test)
{
    const struct transfer *transfer = test->transfer;
    /* Lost datagrams keep a receiver from ever reaching the byte limit. */
    const bool sender_fell_silent = transfer->settings.udp && transfer->settings.bytes != 0 &&
                                    !transfer->sender && transfer->delivered > 0 &&
                                    test_silence(test) >= LAST_DATAGRAM_WAIT;
    return transfer_is_complete(transfer) || sender_fell_silent ||
           sheaf_now() >= test_end_time(test);
}

static bool run(struct iperf_test *test)
{
    if (!test_begin(test))
        return false;
    while (!is_over(test)) {
        if (!step(test, test_end_time(test)))
            return false;
    }
    return test_stop(test) && control_send_state(&test->control, STATE_TEST_END);
}

static bool conclude(struct iperf_test *test)
{
    if (!expect(test, STATE_EXCHANGE_RESULTS) || !test_send_results(test) ||
        !expect(test, STATE_NONE) || !expect(test, STATE_DISPLAY_RESULTS))
        return false;
    session_expect_link_down(test->session, true);
    if (test->transfer->settings.verify && test_receiver(test)->verified_bytes == 0)
        return fail_with(&test->session->error,
                         "no byte arrived to be verified; run a longer test");
    return control_send_state(&test->control, STATE_DONE);
}

/* ---- A plain TCP listener in place of a server ---- */

/* A peer that answers would otherwise fill our window, and might then stop reading. */
static void discard_input(struct sheaf_socket *socket, unsigned events, void *context)
{
    (void)events;
    (void)context;
    struct sheaf_span span;
    while (sheaf_peek(socket, &span, 1) > 0)
        sheaf_consume(socket, span.length);
}

static bool run_raw(struct iperf_test *test)
{
    const struct perf_options *options = test->options;
    struct transfer *transfer = test->transfer =
        transfer_new(test->session, &options->settings, true);
    test->control.remote = options->endpoint;
    if (transfer == NULL)
        return false;
    while (transfer->count < options->settings.streams) {
        struct sheaf_socket *socket =
            transfer_connect(transfer, options->endpoint, options->timeout);
        if (socket == NULL)
            return false;
        sheaf_socket_watch(socket, discard_input, NULL);
    }
    bool is_well = test_begin(test);
    while (is_well && transfer->unsent > 0 && sheaf_now() < test_end_time(test))
        is_well = step(test, test_end_time(test));
    /* The listener is to get just what the report says. A step reports a stream that broke. */
    transfer->unsent = 0;
    while (is_well && (transfer->requests > 0 || error_is_set(&transfer->fault)))
        is_well = step(test, NEVER);
    return is_well && test_stop(test);
}

void iperf_run_client(struct session *session, const struct perf_options *options)
{
    struct perf_options serving = *options;
    serving.server = serving.one_off = true;
    serving.reporter = NULL;
    const bool is_raw = options->settings.raw;
    const bool is_local = !is_raw && sockets_loop_back(session, &options->endpoint.address);
    struct iperf_server *server = is_local ? iperf_server_new(session, &serving) : NULL;
    if (is_local ? !server : !sockets_reach_others(session))
        return;
    struct iperf_test *test = test_new(session, options);
    if (test && session_await_link(session, NEVER)) {
        test->local_server = server;
        if (is_raw ? run_raw(test)
                   : connect_control(test) && negotiate(test) && open_streams(test) && run(test) &&
                         conclude(test))
            session_expect_link_down(session, true);
    }
    test_end(test);
    iperf_server_free(server);
}
