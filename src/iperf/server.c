#include "iperf/server.h"

#include <stdio.h>
#include <string.h>

#include "config/address_text.h"
#include "session/sockets.h"

static bool enter(struct iperf_server *server, enum server_phase phase)
{
    server->phase = phase;
    server->timeout = control_start_timeout(&server->test->control);
    return true;
}

/* ---- Messages from the client ---- */

static bool negotiate(struct iperf_test *test, const json_t *json)
{
    struct control *control = &test->control;
    struct sheaf_error *error = &test->session->error;
    struct settings settings;
    test->refusal = settings_decode(json, &settings, error);
    if (test->refusal != REFUSAL_NONE)
        return false;
    if (test->options->settings.verify && !settings.verify) {
        const char *version = json_string_value(json_object_get(json, "client_version"));
        test->refusal =
            version && strstr(version, "sheaf") ? REFUSAL_MUST_VERIFY : REFUSAL_UNSUPPORTED;
        return fail_with(error, "the client did not ask for --verify; give it to both ends");
    }
    test->transfer = transfer_new(test->session, &settings, settings.reverse);
    return test->transfer != NULL &&
           (!settings.udp ||
            transfer_accept_udp(test->transfer, &control->local, &control->remote)) &&
           (!settings.verify || control_send_state(control, STATE_WILL_VERIFY)) &&
           control_send_state(control, STATE_CREATE_STREAMS);
}

static bool exchange_results(struct iperf_server *server, const json_t *json)
{
    struct iperf_test *test = server->test;
    if (!test_take_results(test, json))
        return false;
    /* This client may be gone, and the next one here, before its last message arrives. */
    iperf_listener_reserve(&server->listener, NULL);
    session_expect_link_down(test->session, true);
    return test_send_results(test) && control_send_state(&test->control, STATE_DISPLAY_RESULTS);
}

static bool handle_message(struct iperf_server *server, const struct message *message)
{
    const enum server_phase phase = server->phase;
    if (phase == AWAIT_PARAMETERS && message->json)
        return negotiate(server->test, message->json) && enter(server, AWAIT_STREAMS);
    if (phase == AWAIT_TEST_END && message->state == STATE_TEST_END)
        return enter(server, AWAIT_LAST_BYTES);
    if (phase == AWAIT_RESULTS && message->json)
        return exchange_results(server, message->json) && enter(server, AWAIT_DONE);
    if (phase == AWAIT_DONE && message->state == STATE_DONE)
        return enter(server, TEST_COMPLETE);
    return control_reject(&server->test->control, message);
}

/* ---- The work of each phase. Each sets `deadline` to when it needs another step. ---- */

static bool accept_streams(struct iperf_server *server, uint64_t *deadline)
{
    struct iperf_test *test = server->test;
    struct transfer *transfer = test->transfer;
    struct pending_connection stream;
    while (!transfer->settings.udp && transfer->count < transfer->settings.streams &&
           iperf_listener_take(&server->listener, &stream)) {
        if (!transfer_tune(transfer, transfer_add(transfer, stream.socket)->socket))
            return false;
    }
    if (transfer->count == transfer->settings.streams)
        return control_send_state(&test->control, STATE_TEST_START) &&
               control_send_state(&test->control, STATE_TEST_RUNNING) && test_begin(test) &&
               enter(server, AWAIT_TEST_END);
    if (transfer->count != server->streams_seen)
        enter(server, AWAIT_STREAMS); /* each stream gets the full timeout */
    server->streams_seen = transfer->count;
    if (timeout_has_passed(&server->timeout))
        return fail_with(&test->session->error,
                         "the client opened only %zu of its streams; check it and the path",
                         transfer->count);
    *deadline = timeout_next_check(&server->timeout);
    return true;
}

/* The timeout runs only once the test's time is up. */
static bool run(struct iperf_server *server, uint64_t *deadline)
{
    *deadline = test_end_time(server->test);
    if (sheaf_now() < *deadline)
        server->timeout.checked_at = *deadline;
    else if (timeout_has_passed(&server->timeout))
        return fail_with(&server->session->error,
                         "the client did not end the test in time; check it and the path");
    else
        *deadline = timeout_next_check(&server->timeout);
    return test_step(server->test, deadline);
}

static bool drain(struct iperf_server *server, uint64_t *deadline)
{
    struct iperf_test *test = server->test;
    const struct transfer *transfer = test->transfer;
    const bool is_tcp = !transfer->settings.udp;
    /* iperf3 ends a test of so many bytes when it has written them, not when they have arrived. */
    if (is_tcp && !transfer->sender && transfer->settings.bytes && !transfer_is_complete(transfer))
        return test_step(test, deadline);
    if (!test_stop(test))
        return false;
    /* After its TEST_END, iperf3 may block in one more read, which only a FIN completes. */
    for (size_t i = 0; is_tcp && transfer->sender && i < transfer->count; i++)
        sheaf_shutdown(transfer->streams[i].socket);
    return control_send_state(&test->control, STATE_EXCHANGE_RESULTS) &&
           enter(server, AWAIT_RESULTS);
}

static bool work(struct iperf_server *server, uint64_t *deadline)
{
    switch (server->phase) {
    case AWAIT_STREAMS:
        return accept_streams(server, deadline);
    case AWAIT_TEST_END:
        return run(server, deadline);
    case AWAIT_LAST_BYTES:
        return drain(server, deadline);
    default:
        return control_check_timeout(&server->test->control, &server->timeout, deadline);
    }
}

/* Goes through as many phases as it can. False once the test is over, for whatever reason. */
static bool advance(struct iperf_server *server, uint64_t *deadline)
{
    for (;;) {
        const enum server_phase phase = server->phase;
        struct message message = {0};
        const int polled = control_poll(&server->test->control, &message);
        *deadline = NEVER;
        const bool is_well =
            polled ? polled > 0 && handle_message(server, &message) : work(server, deadline);
        json_decref(message.json);
        if (!is_well || server->phase == TEST_COMPLETE)
            return false;
        if (server->phase == phase)
            break;
    }
    /* The peer on a ring that comes back is a new client, which must not find us busy. */
    return server->session->link_downs == server->link_downs ||
           fail_with(&server->session->error,
                     "the link went down during the test; run the client again");
}

/* ---- One test after another ---- */

static void announce(const struct iperf_server *server)
{
    if (server->reporter && server->reporter->listening)
        server->reporter->listening(server->options.endpoint.port);
    fflush(stdout);
}

static bool begin_test(struct iperf_server *server, const struct pending_connection *client)
{
    struct session *session = server->session;
    sheaf_socket_endpoints(client->socket, NULL, &server->client);
    struct iperf_test *test = server->test = test_new(session, &server->options, server->reporter);
    if (test == NULL) {
        sheaf_abort(client->socket);
        return false;
    }
    memcpy(test->cookie, client->cookie, COOKIE_SIZE);
    iperf_listener_reserve(&server->listener, test->cookie);
    session_expect_link_down(session, false);
    control_open(&test->control, client->socket);
    server->link_downs = session->link_downs;
    server->streams_seen = 0;
    return control_send_state(&test->control, STATE_PARAM_EXCHANGE) &&
           enter(server, AWAIT_PARAMETERS);
}

static void end_test(struct iperf_server *server)
{
    struct session *session = server->session;
    iperf_listener_reserve(&server->listener, NULL);
    test_end(server->test);
    server->test = NULL;
    server->has_stopped = server->options.one_off || session_interrupted() || ferror(stdout);
    if (server->has_stopped)
        return;
    if (error_is_set(&session->error)) {
        session_report_link_downs(session);
        log_rate_limited("test from %s failed: %s", endpoint_text(&server->client).both,
                         session->error.text);
        session->error = (struct sheaf_error){0};
    }
    announce(server);
}

uint64_t iperf_server_step(struct iperf_server *server)
{
    uint64_t deadline = NEVER;
    struct pending_connection client;
    while (!server->has_stopped &&
           (server->test || iperf_listener_take(&server->listener, &client))) {
        if ((server->test || begin_test(server, &client)) && advance(server, &deadline))
            return deadline;
        end_test(server);
    }
    return NEVER;
}

bool iperf_server_open(struct iperf_server *server, struct session *session,
                       const struct perf_options *options, const struct reporter *reporter)
{
    *server = (struct iperf_server){.session = session, .options = *options, .reporter = reporter};
    server->options.server = true;
    server->options.one_off |= !reporter;
    if (!iperf_listener_open(&server->listener, session, options->endpoint.port))
        return false;
    announce(server);
    return true;
}

void iperf_server_close(struct iperf_server *server)
{
    iperf_listener_close(&server->listener);
    test_end(server->test);
}

void iperf_run_server(struct session *session, const struct perf_options *options,
                      const struct reporter *reporter)
{
    struct iperf_server server;
    if (!sockets_reach_others(session) || !iperf_server_open(&server, session, options, reporter))
        return;
    for (;;) {
        const uint64_t deadline = iperf_server_step(&server);
        if (server.has_stopped || (!server.test && !session_wait(session, NEVER)))
            break;
        if (server.test && !session_wait_online(session, deadline))
            end_test(&server);
    }
    if (!server.has_stopped && session_interrupted()) /* the usual way to stop an idle server */
        session->error = (struct sheaf_error){0};
    iperf_server_close(&server);
}
