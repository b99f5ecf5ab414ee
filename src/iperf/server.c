/*
 * The server's side of iperf3's protocol serves one test at a time, and never waits.
 *
 * Control and data connections both start with a cookie, so each is pending until that has arrived.
 * One that stays silent delays no other.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/address_text.h"
#include "iperf/test.h"

/* Past this many, a new connection replaces the oldest. */
#define PENDING_MAX (2 * STREAMS_MAX)

/* What the server waits for. */
enum server_phase {
    AWAIT_PARAMETERS,
    AWAIT_STREAMS,
    AWAIT_TEST_END,
    AWAIT_LAST_BYTES,
    AWAIT_RESULTS,
    AWAIT_DONE,
    TEST_COMPLETE,
};

struct pending_connection {
    struct sheaf_socket *socket;
    size_t filled;
    char cookie[COOKIE_SIZE];
};

struct iperf_server {
    struct session *session;
    struct perf_options options;
    struct sheaf_socket *listener;
    struct pending_connection pending[PENDING_MAX]; /* oldest first */
    size_t pending_count;
    bool is_busy;            /* it refuses all connections but the streams of its test */
    struct iperf_test *test; /* NULL between tests */
    enum server_phase phase;
    struct timeout timeout; /* of the phase */
    size_t streams_seen;
    unsigned link_downs; /* the session's count when the test began */
    bool has_stopped;    /* it takes no more tests */
};

/* ---- Pending connections ---- */

static struct sheaf_socket *remove_pending(struct iperf_server *server, size_t index)
{
    struct pending_connection *connection = &server->pending[index];
    struct sheaf_socket *socket = connection->socket;
    memmove(connection, connection + 1, (--server->pending_count - index) * sizeof *connection);
    sheaf_socket_watch(socket, NULL, NULL);
    return socket;
}

/* Takes the oldest connection whose cookie is complete. NULL if there is none. */
static struct sheaf_socket *take_pending(struct iperf_server *server, char cookie[COOKIE_SIZE])
{
    for (size_t i = 0; i < server->pending_count; i++) {
        if (server->pending[i].filled == COOKIE_SIZE) {
            memcpy(cookie, server->pending[i].cookie, COOKIE_SIZE);
            return remove_pending(server, i);
        }
    }
    return NULL;
}

static void deny_other_clients(struct iperf_server *server)
{
    for (size_t i = server->pending_count; server->is_busy && i-- > 0;) {
        const struct pending_connection *connection = &server->pending[i];
        if (connection->filled == COOKIE_SIZE &&
            memcmp(connection->cookie, server->test->cookie, COOKIE_SIZE) != 0) {
            sheaf_send(connection->socket, &(uint8_t){STATE_ACCESS_DENIED}, 1);
            sheaf_close(remove_pending(server, i));
        }
    }
}

/* Streams that the test did not take must not pass for new clients. */
static void admit_other_clients(struct iperf_server *server)
{
    char cookie[COOKIE_SIZE];
    for (struct sheaf_socket *stream; server->is_busy && (stream = take_pending(server, cookie));)
        sheaf_abort(stream);
    server->is_busy = false;
}

static void on_pending(struct sheaf_socket *socket, unsigned events, void *context)
{
    struct iperf_server *server = context;
    size_t index = 0;
    while (server->pending[index].socket != socket)
        index++;
    struct pending_connection *connection = &server->pending[index];
    bool is_valid = (events & SHEAF_FAILED) == 0;
    while (is_valid && connection->filled < COOKIE_SIZE) {
        const ptrdiff_t got = sheaf_recv(socket, connection->cookie + connection->filled,
                                         COOKIE_SIZE - connection->filled);
        if (got == -EAGAIN)
            return;
        is_valid = got > 0;
        connection->filled += is_valid ? (size_t)got : 0;
    }
    if (is_valid && protocol_is_cookie(connection->cookie))
        deny_other_clients(server);
    else
        sheaf_abort(remove_pending(server, index));
}

static void on_listener(struct sheaf_socket *listening, unsigned events, void *context)
{
    (void)events;
    struct iperf_server *server = context;
    struct sheaf_socket *socket = NULL;
    while (sheaf_accept(listening, &socket) == 0) {
        if (server->pending_count == PENDING_MAX)
            sheaf_abort(remove_pending(server, 0));
        server->pending[server->pending_count++] = (struct pending_connection){.socket = socket};
        sheaf_socket_watch(socket, on_pending, server);
    }
}

/* ---- Messages from the client ---- */

static bool enter(struct iperf_server *server, enum server_phase phase)
{
    server->phase = phase;
    server->timeout = control_start_timeout(&server->test->control);
    return true;
}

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
    if (!results_decode(json, &test->own, &test->peer, &test->session->error))
        return false;
    /* This client may be gone, and the next one here, before its last message arrives. */
    admit_other_clients(server);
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
    char cookie[COOKIE_SIZE];
    struct sheaf_socket *stream;
    while (!transfer->settings.udp && transfer->count < transfer->settings.streams &&
           (stream = take_pending(server, cookie))) {
        if (!transfer_tune(transfer, transfer_add(transfer, stream)->socket))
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

/* Goes through as many phases as it can. False once the test is over, for whatever reason. */
static bool advance(struct iperf_server *server, uint64_t *deadline)
{
    for (;;) {
        const enum server_phase phase = server->phase;
        struct message message = {0};
        const int polled = control_poll(&server->test->control, &message);
        *deadline = NEVER;
        bool is_well;
        if (polled)
            is_well = polled > 0 && handle_message(server, &message);
        else if (phase == AWAIT_STREAMS)
            is_well = accept_streams(server, deadline);
        else if (phase == AWAIT_TEST_END)
            is_well = run(server, deadline);
        else if (phase == AWAIT_LAST_BYTES)
            is_well = drain(server, deadline);
        else
            is_well = control_check_timeout(&server->test->control, &server->timeout, deadline);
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

static void announce(const struct perf_options *options)
{
    if (options->reporter && options->reporter->listening)
        options->reporter->listening(options->endpoint.port);
    fflush(stdout);
}

static bool begin_test(struct iperf_server *server, struct sheaf_socket *client, const char *cookie)
{
    struct iperf_test *test = server->test = test_new(server->session, &server->options);
    if (test == NULL) {
        sheaf_abort(client);
        return false;
    }
    memcpy(test->cookie, cookie, COOKIE_SIZE);
    server->is_busy = true;
    deny_other_clients(server);
    session_expect_link_down(server->session, false);
    control_open(&test->control, client);
    server->link_downs = server->session->link_downs;
    server->streams_seen = 0;
    return control_send_state(&test->control, STATE_PARAM_EXCHANGE) &&
           enter(server, AWAIT_PARAMETERS);
}

static void end_test(struct iperf_server *server)
{
    struct session *session = server->session;
    const struct sheaf_endpoint client =
        server->test ? server->test->control.remote : (struct sheaf_endpoint){0};
    admit_other_clients(server);
    test_end(server->test);
    server->test = NULL;
    server->has_stopped = server->options.one_off || session_interrupted() || ferror(stdout);
    if (server->has_stopped)
        return;
    if (error_is_set(&session->error)) {
        session_report_link_downs(session);
        log_rate_limited("test from %s failed: %s", endpoint_text(&client).both,
                         session->error.text);
        session->error = (struct sheaf_error){0};
    }
    announce(&server->options);
}

uint64_t iperf_server_step(struct iperf_server *server)
{
    uint64_t deadline = NEVER;
    char cookie[COOKIE_SIZE];
    struct sheaf_socket *client = NULL;
    while (!server->has_stopped && (server->test || (client = take_pending(server, cookie)))) {
        if ((server->test || begin_test(server, client, cookie)) && advance(server, &deadline))
            return deadline;
        end_test(server);
    }
    return NEVER;
}

struct iperf_server *iperf_server_new(struct session *session, const struct perf_options *options)
{
    struct iperf_server *server = session_allocate(session, sizeof *server);
    const struct sheaf_endpoint any = {.port = options->endpoint.port};
    if (!server || !(server->listener = sockets_serve(session, SHEAF_TCP, any))) {
        free(server);
        return NULL;
    }
    server->session = session;
    server->options = *options;
    sheaf_socket_watch(server->listener, on_listener, server);
    announce(options);
    return server;
}

void iperf_server_free(struct iperf_server *server)
{
    if (!server)
        return;
    while (server->pending_count > 0)
        sheaf_abort(remove_pending(server, 0));
    sheaf_close(server->listener);
    test_end(server->test);
    free(server);
}

void iperf_run_server(struct session *session, const struct perf_options *options)
{
    struct iperf_server *server =
        sockets_reach_others(session) ? iperf_server_new(session, options) : NULL;
    if (!server)
        return;
    for (;;) {
        const uint64_t deadline = iperf_server_step(server);
        if (server->has_stopped || (!server->test && !session_wait(session, NEVER)))
            break;
        if (server->test && !session_wait_online(session, deadline))
            end_test(server);
    }
    if (!server->has_stopped && session_interrupted()) /* the usual way to stop an idle server */
        session->error = (struct sheaf_error){0};
    iperf_server_free(server);
}
