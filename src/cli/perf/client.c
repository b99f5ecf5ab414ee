/* The client's side of iperf3's protocol. */
#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "cli/perf/perf.h"
#include "cli/perf/trial.h"
#include "cli/sockets.h"

#define HELLO_RETRY SECOND
#define LAST_DATAGRAM_WAIT SECOND

static bool connect_control(struct trial *trial)
{
    struct session *session = trial->session;
    const struct perf_options *options = trial->options;
    if (getrandom(trial->cookie, COOKIE_SIZE, 0) != COOKIE_SIZE)
        return fail_with(&session->error, "cannot get random bytes: %s", strerror(errno));
    protocol_make_cookie(trial->cookie);
    if (!session_await_link(session, NEVER))
        return false;
    struct sheaf_socket *socket = sockets_new(session, SHEAF_TCP);
    if (socket == NULL)
        return false;
    if (!sockets_connect(session, socket, options->endpoint, options->timeout)) {
        sheaf_abort(socket);
        return false;
    }
    control_open(&trial->control, session, socket, options->timeout);
    return control_send_bytes(&trial->control, trial->cookie, COOKIE_SIZE);
}

/* iperf3 ignores parameters that it does not know, so silence about --verify means no. */
static bool expect_verifier(struct trial *trial)
{
    struct message message;
    if (!control_next_message(&trial->control, &message))
        return false;
    if (message.state == STATE_CREATE_STREAMS)
        return fail_with(
            &trial->session->error,
            "the server cannot verify data; run 'sheaf perf -s' there, or drop --verify");
    return message.state == STATE_WILL_VERIFY || control_reject(&trial->control, &message);
}

static bool negotiate(struct trial *trial)
{
    struct control *control = &trial->control;
    struct settings settings = trial->options->settings;
    if (!control_expect(control, STATE_PARAM_EXCHANGE))
        return false;
    if (settings.block == 0) {
        const uint64_t segment = sockets_info(control->socket).segment_size;
        settings.block = MIN(MAX(segment, DATAGRAM_MIN), DATAGRAM_MAX);
    }
    trial->transfer = transfer_new(trial->session, &settings, !settings.reverse);
    return trial->transfer != NULL && control_send_json(control, settings_encode(&settings)) &&
           (!settings.verify || expect_verifier(trial)) &&
           control_expect(control, STATE_CREATE_STREAMS);
}

/* Any datagram is a welcome: in a reverse test, data may come in place of a lost one. */
static int greet(struct trial *trial, struct sheaf_socket *socket)
{
    struct timeout timeout = control_start_timeout(&trial->control);
    for (uint64_t retry = 0;;) {
        char text[] = DATAGRAM_HELLO;
        struct sheaf_datagram datagram = {.data = text, .length = GREETING_SIZE};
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
            retry = now + HELLO_RETRY;
        }
        if (!control_wait(&trial->control, MIN(retry, timeout_next_check(&timeout))))
            return -ECANCELED;
    }
}

/* One at a time, because both ends number the streams in the order of their arrival. */
static bool open_stream(struct trial *trial)
{
    struct session *session = trial->session;
    struct transfer *transfer = trial->transfer;
    const struct sheaf_endpoint *server = &trial->control.remote;
    const bool udp = transfer->settings.udp;
    struct sheaf_socket *socket = transfer_dial(transfer, *server, trial->options->timeout);
    if (socket == NULL)
        return false;
    const ptrdiff_t result =
        udp ? greet(trial, socket) : sheaf_send(socket, trial->cookie, COOKIE_SIZE);
    return result > 0 || sockets_fail(session, "open a stream to", server, (int)result);
}

static bool open_streams(struct trial *trial)
{
    while (trial->transfer->count < trial->transfer->settings.streams) {
        if (!open_stream(trial))
            return false;
    }
    return control_expect(&trial->control, STATE_TEST_START) &&
           control_expect(&trial->control, STATE_TEST_RUNNING);
}

static bool is_over(const struct trial *trial)
{
    const struct transfer *transfer = trial->transfer;
    /* Lost datagrams keep a receiver from ever reaching the byte limit. */
    const bool sender_fell_silent = transfer->settings.udp && transfer->settings.bytes != 0 &&
                                    !transfer->sender && transfer->delivered > 0 &&
                                    trial_silence(trial) >= LAST_DATAGRAM_WAIT;
    return transfer_is_complete(transfer) || sender_fell_silent ||
           sheaf_now() >= trial_end_time(trial);
}

static bool run(struct trial *trial)
{
    if (!trial_start(trial))
        return false;
    while (!is_over(trial)) {
        if (!control_is_quiet(&trial->control) || !trial_step(trial, trial_end_time(trial)))
            return false;
    }
    return trial_stop(trial) && control_send_state(&trial->control, STATE_TEST_END);
}

static bool conclude(struct trial *trial)
{
    struct control *control = &trial->control;
    if (!control_expect(control, STATE_EXCHANGE_RESULTS) || !trial_send_results(trial) ||
        !trial_receive_results(trial) || !control_expect(control, STATE_DISPLAY_RESULTS))
        return false;
    session_expect_parting(trial->session, true);
    if (trial->transfer->settings.verify && trial_receiver(trial)->verified_bytes == 0)
        return fail_with(&trial->session->error,
                         "no byte arrived to be verified; run a longer test");
    return control_send_state(control, STATE_DONE);
}

void perf_run_client(struct session *session, const struct perf_options *options)
{
    struct trial *trial = trial_new(session, options);
    if (trial == NULL)
        return;
    if (connect_control(trial) && negotiate(trial) && open_streams(trial) && run(trial))
        conclude(trial);
    trial_end(trial);
}
