/* The client's side of iperf3's protocol. */
#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "cli/perf/perf.h"
#include "iperf/test.h"
#include "session/sockets.h"

#define HELLO_RETRY SECOND
#define LAST_DATAGRAM_WAIT SECOND

static bool connect_control(struct test *test)
{
    struct session *session = test->session;
    const struct perf_options *options = test->options;
    if (getrandom(test->cookie, COOKIE_SIZE, 0) != COOKIE_SIZE)
        return fail_with(&session->error, "cannot get random bytes: %s", strerror(errno));
    protocol_make_cookie(test->cookie);
    if (!session_await_link(session, NEVER))
        return false;
    struct sheaf_socket *socket = sockets_new(session, SHEAF_TCP);
    if (socket == NULL)
        return false;
    if (!sockets_connect(session, socket, options->endpoint, options->timeout)) {
        sheaf_abort(socket);
        return false;
    }
    control_open(&test->control, session, socket, options->timeout);
    return control_send_bytes(&test->control, test->cookie, COOKIE_SIZE);
}

/* iperf3 ignores parameters that it does not know, so silence about --verify means no. */
static bool expect_verifier(struct test *test)
{
    struct message message;
    if (!control_next_message(&test->control, &message))
        return false;
    if (message.state == STATE_CREATE_STREAMS)
        return fail_with(
            &test->session->error,
            "the server cannot verify data; run 'sheaf perf -s' there, or drop --verify");
    return message.state == STATE_WILL_VERIFY || control_reject(&test->control, &message);
}

static bool negotiate(struct test *test)
{
    struct control *control = &test->control;
    struct settings settings = test->options->settings;
    if (!control_expect(control, STATE_PARAM_EXCHANGE))
        return false;
    if (settings.block == 0) {
        const uint64_t segment = sockets_info(control->socket).segment_size;
        settings.block = MIN(MAX(segment, DATAGRAM_MIN), DATAGRAM_MAX);
    }
    test->transfer = transfer_new(test->session, &settings, !settings.reverse);
    return test->transfer != NULL && control_send_json(control, settings_encode(&settings)) &&
           (!settings.verify || expect_verifier(test)) &&
           control_expect(control, STATE_CREATE_STREAMS);
}

/* Any datagram is a welcome: in a reverse test, data may come in place of a lost one. */
static int greet(struct test *test, struct sheaf_socket *socket)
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
            retry = now + HELLO_RETRY;
        }
        if (!control_wait(&test->control, MIN(retry, timeout_next_check(&timeout))))
            return -ECANCELED;
    }
}

/* One at a time, because both ends number the streams in the order of their arrival. */
static bool open_stream(struct test *test)
{
    struct session *session = test->session;
    struct transfer *transfer = test->transfer;
    const struct sheaf_endpoint *server = &test->control.remote;
    const bool udp = transfer->settings.udp;
    struct sheaf_socket *socket = transfer_connect(transfer, *server, test->options->timeout);
    if (socket == NULL)
        return false;
    const ptrdiff_t result =
        udp ? greet(test, socket) : sheaf_send(socket, test->cookie, COOKIE_SIZE);
    return result > 0 || sockets_fail(session, "open a stream to", server, (int)result);
}

static bool open_streams(struct test *test)
{
    while (test->transfer->count < test->transfer->settings.streams) {
        if (!open_stream(test))
            return false;
    }
    return control_expect(&test->control, STATE_TEST_START) &&
           control_expect(&test->control, STATE_TEST_RUNNING);
}

static bool is_over(const struct test *test)
{
    const struct transfer *transfer = test->transfer;
    /* Lost datagrams keep a receiver from ever reaching the byte limit. */
    const bool sender_fell_silent = transfer->settings.udp && transfer->settings.bytes != 0 &&
                                    !transfer->sender && transfer->delivered > 0 &&
                                    test_silence(test) >= LAST_DATAGRAM_WAIT;
    return transfer_is_complete(transfer) || sender_fell_silent ||
           sheaf_now() >= test_end_time(test);
}

static bool run(struct test *test)
{
    if (!test_begin(test))
        return false;
    while (!is_over(test)) {
        if (!control_is_quiet(&test->control) || !test_step(test, test_end_time(test)))
            return false;
    }
    return test_stop(test) && control_send_state(&test->control, STATE_TEST_END);
}

static bool conclude(struct test *test)
{
    struct control *control = &test->control;
    if (!control_expect(control, STATE_EXCHANGE_RESULTS) || !test_send_results(test) ||
        !test_receive_results(test) || !control_expect(control, STATE_DISPLAY_RESULTS))
        return false;
    session_expect_link_down(test->session, true);
    if (test->transfer->settings.verify && test_receiver(test)->verified_bytes == 0)
        return fail_with(&test->session->error,
                         "no byte arrived to be verified; run a longer test");
    return control_send_state(control, STATE_DONE);
}

void perf_run_client(struct session *session, const struct perf_options *options)
{
    struct test *test = test_new(session, options);
    if (test == NULL)
        return;
    if (connect_control(test) && negotiate(test) && open_streams(test) && run(test))
        conclude(test);
    test_end(test);
}
