#include "iperf/test.h"

#include <stdio.h>
#include <stdlib.h>

#include "session/sockets.h"

#define PROGRESS_CHECK (250 * MILLISECOND)
#define EXPLANATION_WAIT (250 * MILLISECOND)

struct iperf_test *test_new(struct session *session, const struct perf_options *options,
                            const struct reporter *reporter)
{
    struct iperf_test *test = calloc(1, sizeof *test);
    if (test == NULL) {
        fail_with(&session->error, "out of memory");
        return NULL;
    }
    test->session = session;
    test->options = options;
    test->reporter = reporter;
    test->control.session = session;
    test->control.timeout = options->timeout;
    return test;
}

static void tell_peer_of_failure(struct iperf_test *test)
{
    struct control *control = &test->control;
    if (control->socket == NULL || control->peer_left)
        return;
    if (!test->options->server)
        control_send_state(control, STATE_CLIENT_TERMINATE);
    else if (test->refusal != REFUSAL_NONE)
        control_send_refusal(control, test->refusal);
    else
        control_send_state(control, STATE_SERVER_TERMINATE);
    if (test->session->down_since == NEVER)
        session_expect_link_down(test->session, true);
}

void test_end(struct iperf_test *test)
{
    if (test == NULL)
        return;
    if (test->started && test->own.count == 0)
        test_stop(test);
    if (error_is_set(&test->session->error))
        tell_peer_of_failure(test);
    if (test->reporter)
        test->reporter->end(test);
    fflush(stdout);
    control_close(&test->control);
    if (test->transfer != NULL)
        transfer_release(test->transfer);
    free(test);
}

static uint64_t omit_end(const struct iperf_test *test)
{
    return test->transfer->started + test->transfer->settings.omit;
}

/* Reports keep to a grid, which starts anew when the omitted time ends. */
static void schedule_report(struct iperf_test *test, uint64_t now)
{
    const uint64_t period = test->options->interval;
    const uint64_t origin = test->meter.first.time;
    test->next_report = period == 0 ? NEVER : origin + ((now - origin) / period + 1) * period;
    if (test->omitting)
        test->next_report = MIN(test->next_report, omit_end(test));
}

/*
 * A program that is stopped behind its kernel shows only as silence or a closed window. The
 * control connection's keep-alives tell it from a host that is gone.
 */
static bool waits_for_idle_peer(const struct iperf_test *test)
{
    return !test->options->has_own_timeout && !test->transfer->settings.udp;
}

static bool has_unanswered_data(const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++) {
        const struct sheaf_tcp_info info = sockets_info(transfer->streams[i].socket);
        if (info.bytes_in_flight > 0 && info.send_window > 0)
            return true;
    }
    return false;
}

bool test_begin(struct iperf_test *test)
{
    const uint64_t now = sheaf_now();
    meter_start(&test->meter, test->transfer, now);
    if (!transfer_start(test->transfer, now))
        return false;
    test->started = true;
    if (waits_for_idle_peer(test))
        test->control.timeout = NEVER;
    test->omitting = test->transfer->settings.omit != 0;
    test->last_progress = now;
    schedule_report(test, now);
    if (test->reporter)
        test->reporter->start(test);
    fflush(stdout);
    return true;
}

static void report(struct iperf_test *test)
{
    test->interval.omitted = test->omitting;
    if (test->reporter)
        test->reporter->interval(test, &test->interval);
    test->intervals++;
    fflush(stdout);
}

static void close_interval(struct iperf_test *test, uint64_t now)
{
    meter_sample(&test->meter, now, &test->interval);
    report(test);
    if (test->omitting && now >= omit_end(test)) {
        test->omitting = false;
        meter_omit(&test->meter);
    }
    schedule_report(test, now);
}

uint64_t test_end_time(const struct iperf_test *test)
{
    const struct settings *settings = &test->transfer->settings;
    if (settings->duration == 0 || test->omitting)
        return NEVER;
    return test->meter.first.time + settings->duration;
}

uint64_t test_silence(const struct iperf_test *test)
{
    const struct settings *settings = &test->transfer->settings;
    const uint64_t pause = settings_time_for(settings, settings->block * MAX(settings->burst, 1));
    const uint64_t checked = test->next_progress_check - PROGRESS_CHECK;
    const uint64_t expected_pause_end = test->last_progress + pause;
    return test->next_progress_check != 0 && checked > expected_pause_end
               ? checked - expected_pause_end
               : 0;
}

static bool check_progress(struct iperf_test *test, uint64_t now)
{
    const struct transfer *transfer = test->transfer;
    int64_t progress = 0;
    for (size_t i = 0; i < transfer->count; i++)
        progress += transfer->transport->counts(&transfer->streams[i]).bytes;
    if (progress != test->progress)
        test->last_progress = now;
    const bool is_first = test->next_progress_check == 0;
    test->progress = progress;
    test->next_progress_check = now + PROGRESS_CHECK;
    if (is_first || test_silence(test) == 0 ||
        (waits_for_idle_peer(test) && !has_unanswered_data(transfer)))
        test->stall = timeout_start(test->session, test->control.socket, test->options->timeout);
    if (ferror(stdout))
        return fail_with(&test->session->error,
                         "cannot write to standard output; check the disk, or what reads it");
    return !timeout_has_passed(&test->stall) ||
           fail_with(&test->session->error,
                     "no data moved for %g s; check the link and the peer, or raise --rcv-timeout",
                     (double)test->options->timeout / (double)SECOND);
}

static bool fail_for_stream(struct iperf_test *test)
{
    if (test->transfer->corrupt)
        test->refusal = REFUSAL_CORRUPT;
    return fail_with(&test->session->error, "%s", test->transfer->fault.text);
}

bool test_step(struct iperf_test *test, uint64_t *deadline)
{
    struct transfer *transfer = test->transfer;
    const uint64_t now = sheaf_now();
    if (now >= *deadline)
        return true;
    if (error_is_set(&transfer->fault)) {
        /* A peer that gives up resets its streams, and its reason may be just behind. */
        if (test->fail_at == 0)
            test->fail_at = now + EXPLANATION_WAIT;
        transfer->running = false;
        *deadline = test->fail_at;
        return (!transfer->corrupt && now < test->fail_at) || fail_for_stream(test);
    }
    if (now >= test->next_report)
        close_interval(test, now);
    if (now >= test->next_progress_check && !check_progress(test, now))
        return false;
    const uint64_t next_send = transfer_send(transfer, now);
    const uint64_t next = MIN(next_send, MIN(test->next_report, test->next_progress_check));
    *deadline = next <= now ? 0 : MIN(*deadline, next);
    return true;
}

bool test_stop(struct iperf_test *test)
{
    test->transfer->running = false;
    meter_sample(&test->meter, sheaf_now(), &test->interval);
    if (test->interval.sum.bytes > 0 || test->intervals == 0)
        report(test);
    meter_finish(&test->meter, &test->own);
    if (!test->reporter) {
        test->own.cpu = (struct cpu_share){0};
        test->own.copies_per_byte = 0;
    }
    return (!test->transfer->corrupt && !test->fail_at) || fail_for_stream(test);
}

bool test_send_results(struct iperf_test *test)
{
    return control_send_json(&test->control, results_encode(&test->own, test->transfer->sender));
}

bool test_take_results(struct iperf_test *test, const json_t *json)
{
    if (results_decode(json, &test->own, &test->peer, &test->session->error))
        return true;
    test->peer = (struct results){0};
    return false;
}
