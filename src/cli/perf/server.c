/* The server's side of iperf3's protocol: one test at a time. */
#include <stdio.h>
#include <string.h>

#include "cli/endpoint.h"
#include "cli/perf/door.h"
#include "cli/perf/perf.h"
#include "cli/perf/trial.h"

static bool negotiate(struct trial *trial)
{
    struct control *control = &trial->control;
    struct sheaf_error *error = &trial->session->error;
    if (!control_send_state(control, STATE_PARAM_EXCHANGE))
        return false;
    json_t *json = control_expect_json(control);
    if (json == NULL)
        return false;
    struct settings settings;
    trial->refusal = settings_decode(json, &settings, error);
    const char *version = json_string_value(json_object_get(json, "client_version"));
    const bool from_sheaf = version != NULL && strstr(version, "sheaf") != NULL;
    json_decref(json);
    if (trial->refusal != REFUSAL_NONE)
        return false;
    if (trial->options->settings.verify && !settings.verify) {
        trial->refusal = from_sheaf ? REFUSAL_MUST_VERIFY : REFUSAL_UNSUPPORTED;
        return fail_with(error, "the client did not ask for --verify; give it to both ends");
    }
    trial->transfer = transfer_new(trial->session, &settings, settings.reverse);
    return trial->transfer != NULL &&
           (!settings.udp ||
            transfer_await_hellos(trial->transfer, &control->local, &control->remote)) &&
           (!settings.verify || control_send_state(control, STATE_WILL_VERIFY)) &&
           control_send_state(control, STATE_CREATE_STREAMS);
}

static bool accept_stream(struct trial *trial, struct door *door)
{
    struct transfer *transfer = trial->transfer;
    const size_t before = transfer->count;
    struct timeout timeout = control_start_timeout(&trial->control);
    while (transfer->count == before) {
        struct caller caller;
        if (!transfer->settings.udp && door_take(door, &caller))
            return transfer_tune(transfer, transfer_add(transfer, caller.socket)->socket);
        if (timeout_has_passed(&timeout))
            return fail_with(&trial->session->error,
                             "the client opened only %zu of its streams; check it and the path",
                             before);
        if (!control_is_quiet(&trial->control) ||
            !control_wait(&trial->control, timeout_next_check(&timeout)))
            return false;
    }
    return true;
}

static bool accept_streams(struct trial *trial, struct door *door)
{
    while (trial->transfer->count < trial->transfer->settings.streams) {
        if (!accept_stream(trial, door))
            return false;
    }
    return control_send_state(&trial->control, STATE_TEST_START) &&
           control_send_state(&trial->control, STATE_TEST_RUNNING);
}

static bool await_end(struct trial *trial)
{
    struct timeout overtime = control_start_timeout(&trial->control);
    for (;;) {
        struct message message;
        const int result = control_poll(&trial->control, &message);
        if (result != 0)
            return result > 0 &&
                   (message.state == STATE_TEST_END || control_reject(&trial->control, &message));
        const uint64_t end = trial_end_time(trial);
        const bool is_over = sheaf_now() >= end;
        if (!is_over)
            overtime.checked_at = end;
        else if (timeout_has_passed(&overtime))
            return fail_with(&trial->session->error,
                             "the client did not end the test in time; check it and the path");
        if (!trial_step(trial, is_over ? timeout_next_check(&overtime) : end))
            return false;
    }
}

static bool run(struct trial *trial)
{
    const struct transfer *transfer = trial->transfer;
    if (!trial_start(trial) || !await_end(trial))
        return false;
    /* iperf3 ends a test of so many bytes when it has written them, not when they have arrived. */
    const bool drains = transfer->settings.bytes != 0 && !transfer->settings.udp;
    while (drains && !transfer->sender && !transfer_is_complete(transfer)) {
        if (!control_is_quiet(&trial->control) || !trial_step(trial, NEVER))
            return false;
    }
    return trial_stop(trial);
}

/* After its TEST_END, iperf3 may block in one more read, which only the stream's end completes. */
static void end_streams(const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++)
        sheaf_shutdown(transfer->streams[i].socket);
}

static bool conclude(struct trial *trial, struct door *door)
{
    struct control *control = &trial->control;
    if (trial->transfer->sender && !trial->transfer->settings.udp)
        end_streams(trial->transfer);
    if (!control_send_state(control, STATE_EXCHANGE_RESULTS) || !trial_receive_results(trial))
        return false;
    /* This client may be gone and the next one here before we hear the last of it. */
    door_reserve(door, NULL);
    session_expect_parting(trial->session, true);
    return trial_send_results(trial) && control_send_state(control, STATE_DISPLAY_RESULTS) &&
           control_expect(control, STATE_DONE);
}

static void serve(struct session *session, const struct perf_options *options, struct door *door,
                  const struct caller *client)
{
    struct trial *trial = trial_new(session, options);
    if (trial == NULL) {
        sheaf_abort(client->socket);
        return;
    }
    memcpy(trial->cookie, client->cookie, COOKIE_SIZE);
    door_reserve(door, trial->cookie);
    session_expect_parting(session, false);
    control_open(&trial->control, session, client->socket, options->timeout);
    /* The peer on a ring that comes back is a new client, which must not find us busy. */
    control_forbid_outage(&trial->control);
    if (negotiate(trial) && accept_streams(trial, door) && run(trial))
        conclude(trial, door);
    door_reserve(door, NULL);
    trial_end(trial);
}

static bool await_client(struct session *session, const struct perf_options *options,
                         struct door *door, struct caller *client)
{
    if (!options->json && !options->unseen) {
        printf("Server listening on %u\n", options->endpoint.port);
        fflush(stdout);
    }
    while (!door_take(door, client)) {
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
    struct door door;
    if (!door_open(&door, session, options->endpoint.port))
        return;
    struct caller client;
    while (await_client(session, options, &door, &client)) {
        struct sheaf_endpoint remote;
        sheaf_socket_endpoints(client.socket, NULL, &remote);
        serve(session, options, &door, &client);
        if (options->one_off || session_interrupted() || ferror(stdout))
            break;
        if (error_is_set(&session->error)) {
            session_tell_outages(session);
            const struct endpoint_text text = endpoint_text(&remote);
            log_rate_limited("test from %s failed: %s", text.both, session->error.text);
            session->error = (struct sheaf_error){0};
        }
    }
    door_close(&door);
}
