/* The server's side of iperf3's protocol: one test at a time. */
#include <stdio.h>
#include <string.h>

#include "cli/perf/perf.h"
#include "config/endpoint_text.h"
#include "iperf/listener.h"
#include "iperf/test.h"

static bool negotiate(struct test *test)
{
    struct control *control = &test->control;
    struct sheaf_error *error = &test->session->error;
    if (!control_send_state(control, STATE_PARAM_EXCHANGE))
        return false;
    json_t *json = control_expect_json(control);
    if (json == NULL)
        return false;
    struct settings settings;
    test->refusal = settings_decode(json, &settings, error);
    const char *version = json_string_value(json_object_get(json, "client_version"));
    const bool from_sheaf = version != NULL && strstr(version, "sheaf") != NULL;
    json_decref(json);
    if (test->refusal != REFUSAL_NONE)
        return false;
    if (test->options->settings.verify && !settings.verify) {
        test->refusal = from_sheaf ? REFUSAL_MUST_VERIFY : REFUSAL_UNSUPPORTED;
        return fail_with(error, "the client did not ask for --verify; give it to both ends");
    }
    test->transfer = transfer_new(test->session, &settings, settings.reverse);
    return test->transfer != NULL &&
           (!settings.udp ||
            transfer_accept_udp(test->transfer, &control->local, &control->remote)) &&
           (!settings.verify || control_send_state(control, STATE_WILL_VERIFY)) &&
           control_send_state(control, STATE_CREATE_STREAMS);
}

static bool accept_stream(struct test *test, struct iperf_listener *iperf_listener)
{
    struct transfer *transfer = test->transfer;
    const size_t before = transfer->count;
    struct timeout timeout = control_start_timeout(&test->control);
    while (transfer->count == before) {
        struct caller caller;
        if (!transfer->settings.udp && iperf_listener_take(iperf_listener, &caller))
            return transfer_tune(transfer, transfer_add(transfer, caller.socket)->socket);
        if (timeout_has_passed(&timeout))
            return fail_with(&test->session->error,
                             "the client opened only %zu of its streams; check it and the path",
                             before);
        if (!control_is_quiet(&test->control) ||
            !control_wait(&test->control, timeout_next_check(&timeout)))
            return false;
    }
    return true;
}

static bool accept_streams(struct test *test, struct iperf_listener *iperf_listener)
{
    while (test->transfer->count < test->transfer->settings.streams) {
        if (!accept_stream(test, iperf_listener))
            return false;
    }
    return control_send_state(&test->control, STATE_TEST_START) &&
           control_send_state(&test->control, STATE_TEST_RUNNING);
}

static bool await_end(struct test *test)
{
    struct timeout overtime = control_start_timeout(&test->control);
    for (;;) {
        struct message message;
        const int result = control_poll(&test->control, &message);
        if (result != 0)
            return result > 0 &&
                   (message.state == STATE_TEST_END || control_reject(&test->control, &message));
        const uint64_t end = test_end_time(test);
        const bool is_over = sheaf_now() >= end;
        if (!is_over)
            overtime.checked_at = end;
        else if (timeout_has_passed(&overtime))
            return fail_with(&test->session->error,
                             "the client did not end the test in time; check it and the path");
        if (!test_step(test, is_over ? timeout_next_check(&overtime) : end))
            return false;
    }
}

static bool run(struct test *test)
{
    const struct transfer *transfer = test->transfer;
    if (!test_begin(test) || !await_end(test))
        return false;
    /* iperf3 ends a test of so many bytes when it has written them, not when they have arrived. */
    const bool drains = transfer->settings.bytes != 0 && !transfer->settings.udp;
    while (drains && !transfer->sender && !transfer_is_complete(transfer)) {
        if (!control_is_quiet(&test->control) || !test_step(test, NEVER))
            return false;
    }
    return test_stop(test);
}

/* After its TEST_END, iperf3 may block in one more read, which only the stream's end completes. */
static void end_streams(const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++)
        sheaf_shutdown(transfer->streams[i].socket);
}

static bool conclude(struct test *test, struct iperf_listener *iperf_listener)
{
    struct control *control = &test->control;
    if (test->transfer->sender && !test->transfer->settings.udp)
        end_streams(test->transfer);
    if (!control_send_state(control, STATE_EXCHANGE_RESULTS) || !test_receive_results(test))
        return false;
    /* This client may be gone and the next one here before we hear the last of it. */
    iperf_listener_reserve(iperf_listener, NULL);
    session_expect_link_down(test->session, true);
    return test_send_results(test) && control_send_state(control, STATE_DISPLAY_RESULTS) &&
           control_expect(control, STATE_DONE);
}

static void serve(struct session *session, const struct perf_options *options,
                  struct iperf_listener *iperf_listener, const struct caller *client)
{
    struct test *test = test_new(session, options);
    if (test == NULL) {
        sheaf_abort(client->socket);
        return;
    }
    memcpy(test->cookie, client->cookie, COOKIE_SIZE);
    iperf_listener_reserve(iperf_listener, test->cookie);
    session_expect_link_down(session, false);
    control_open(&test->control, session, client->socket, options->timeout);
    /* The peer on a ring that comes back is a new client, which must not find us busy. */
    control_forbid_outage(&test->control);
    if (negotiate(test) && accept_streams(test, iperf_listener) && run(test))
        conclude(test, iperf_listener);
    iperf_listener_reserve(iperf_listener, NULL);
    test_end(test);
}

static bool await_client(struct session *session, const struct perf_options *options,
                         struct iperf_listener *iperf_listener, struct caller *client)
{
    if (!options->json && !options->unseen) {
        printf("Server listening on %u\n", options->endpoint.port);
        fflush(stdout);
    }
    while (!iperf_listener_take(iperf_listener, client)) {
        if (!session_wait(session, NEVER)) {
            if (session_interrupted()) /* the usual way to stop an idle server */
                session->error = (struct sheaf_error){0};
            return false;
        }
    }
    return true;
}

void perf_run_server(struct session *session, const struct perf_options *options)
{
    struct iperf_listener iperf_listener;
    if (!iperf_listener_open(&iperf_listener, session, options->endpoint.port))
        return;
    struct caller client;
    while (await_client(session, options, &iperf_listener, &client)) {
        struct sheaf_endpoint remote;
        sheaf_socket_endpoints(client.socket, NULL, &remote);
        serve(session, options, &iperf_listener, &client);
        if (options->one_off || session_interrupted() || ferror(stdout))
            break;
        if (error_is_set(&session->error)) {
            session_report_link_downs(session);
            const struct endpoint_text text = endpoint_text(&remote);
            log_rate_limited("test from %s failed: %s", text.both, session->error.text);
            session->error = (struct sheaf_error){0};
        }
    }
    iperf_listener_close(&iperf_listener);
}
