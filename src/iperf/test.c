#include "iperf/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define PROGRESS_CHECK (250 * MILLISECOND)
#define EXPLANATION_WAIT (250 * MILLISECOND)

struct iperf_test *test_new(struct session *session, const struct perf_options *options)
{
    struct iperf_test *test = session_allocate(session, sizeof *test);
    if (test == NULL)
        return NULL;
    test->session = session;
    test->options = options;
    test->control.session = session;
    test->control.timeout = options->timeout;
    return test;
}

void test_end(struct iperf_test *test)
{
    if (test == NULL)
        return;
    if (test->started && test->own.count == 0)
        test_stop(test);
    struct control *control = &test->control;
    if (error_is_set(&test->session->error) && control->socket && !control->peer_left) {
        if (test->refusal != REFUSAL_NONE && test->options->server)
            control_send_refusal(control, test->refusal);
        else
            control_send_state(control, test->options->server ? STATE_SERVER_TERMINATE
                                                              : STATE_CLIENT_TERMINATE);
        if (test->session->down_since == NEVER)
            session_expect_link_down(test->session, true);
    }
    if (test->options->reporter)
        test->options->reporter->end(test);
    fflush(stdout);
    control_close(control);
    if (test->transfer != NULL)
        transfer_release(test->transfer);
    free(test);
}

/* ---- Measuring ---- */

static double seconds_of(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

/* Leaves the streams' counts 0. */
static void read_costs(const struct iperf_test *test, uint64_t now, struct reading *reading)
{
    struct rusage usage = {0};
    struct sheaf_stats stats = {.size = sizeof stats};
    if (test->options->reporter) {
        getrusage(RUSAGE_SELF, &usage);
        sheaf_stack_stats(test->session->stack, &stats);
    }
    *reading = (struct reading){now, seconds_of(usage.ru_utime), seconds_of(usage.ru_stime),
                                .copied = stats.bytes_copied};
}

/* Sets the costs of moving `bytes` between two readings, and returns the seconds that it took. */
static double costs_between(const struct reading *from, const struct reading *to, int64_t bytes,
                            struct cpu_share *cpu, double *copies_per_byte)
{
    const double seconds = (double)(to->time - from->time) / (double)SECOND;
    cpu->user = 100 * (to->user_seconds - from->user_seconds) / MAX(seconds, 1e-9);
    cpu->system = 100 * (to->system_seconds - from->system_seconds) / MAX(seconds, 1e-9);
    *copies_per_byte = bytes > 0 ? (double)(to->copied - from->copied) / (double)bytes : 0;
    return seconds;
}

/* Leaves all up to the last reading out of the results. */
static void restart_totals(struct iperf_test *test)
{
    test->first = test->last;
    memset(test->paths, 0, sizeof test->paths);
    for (size_t i = 0; i < COUNTERS_MAX; i++)
        sheaf_stack_counter(test->session->stack, i, &test->counters[i]);
}

static void add_path_sample(struct path_summary *path, const struct sheaf_tcp_info *info)
{
    path->max_congestion_window = MAX(path->max_congestion_window, info->congestion_window);
    path->max_send_window = MAX(path->max_send_window, info->send_window);
    path->max_rtt = MAX(path->max_rtt, info->rtt);
    path->min_rtt = path->samples == 0 ? info->rtt : MIN(path->min_rtt, info->rtt);
    path->rtt_sum += info->rtt;
    path->samples++;
}

/* Closes the interval that ends now, and reports it unless it is an empty last one. */
static void measure_interval(struct iperf_test *test, uint64_t now, bool is_last)
{
    const struct transfer *transfer = test->transfer;
    struct interval interval = {.omitted = test->omitting};
    struct reading reading;
    read_costs(test, now, &reading);
    for (size_t i = 0; i < transfer->count; i++) {
        reading.streams[i] = stream_counts(&transfer->streams[i]);
        interval.streams[i] = counts_subtract(&reading.streams[i], &test->last.streams[i]);
        interval.paths[i] = sockets_info(transfer->streams[i].socket);
        add_path_sample(&test->paths[i], &interval.paths[i]);
    }
    interval.start = (double)(test->last.time - test->first.time) / (double)SECOND;
    interval.end = (double)(now - test->first.time) / (double)SECOND;
    interval.sum = counts_sum(interval.streams, transfer->count);
    costs_between(&test->last, &reading, interval.sum.bytes, &interval.cpu,
                  &interval.copies_per_byte);
    test->last = reading;
    if (test->options->reporter && (!is_last || interval.sum.bytes > 0 || test->intervals == 0))
        test->options->reporter->interval(test, &interval);
    test->intervals++;
    fflush(stdout);
}

static void measure_results(struct iperf_test *test)
{
    const struct transfer *transfer = test->transfer;
    const bool udp = transfer->settings.udp;
    struct results *own = &test->own;
    own->count = transfer->count;
    own->has_retransmits = transfer->sender && !udp;
    own->verified_bytes = (int64_t)transfer->verified;
    for (size_t i = 0; i < transfer->count; i++) {
        const struct stream *stream = &transfer->streams[i];
        struct counts total = test->last.streams[i];
        /* What is in flight was sent, and reaches the receiver before the end of the test does. */
        const uint64_t sent = (uint64_t)total.bytes + sockets_info(stream->socket).bytes_in_flight;
        if (own->has_retransmits)
            total.bytes = (int64_t)MIN(sent, stream->offset);
        own->omitted[i] = test->first.streams[i];
        own->streams[i] = counts_subtract(&total, &own->omitted[i]);
    }
    own->seconds =
        costs_between(&test->first, &test->last, counts_sum(own->streams, own->count).bytes,
                      &own->cpu, &own->copies_per_byte);
    snprintf(own->congestion, sizeof own->congestion, "%s",
             udp ? "" : congestion_names[transfer->settings.congestion]);
    uint64_t value = 0;
    for (size_t i = 0; i < COUNTERS_MAX && sheaf_stack_counter(test->session->stack, i, &value);
         i++)
        test->counters[i] = value - test->counters[i];
}

/* ---- Running ---- */

static uint64_t omit_end(const struct iperf_test *test)
{
    return test->transfer->started + test->transfer->settings.omit;
}

/* Reports keep to a grid, which starts anew when the omitted time ends. */
static void schedule_report(struct iperf_test *test, uint64_t now)
{
    const uint64_t period = test->options->interval;
    const uint64_t origin = test->first.time;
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
    read_costs(test, now, &test->last);
    restart_totals(test);
    if (!transfer_start(test->transfer, now))
        return false;
    test->started = true;
    if (waits_for_idle_peer(test))
        test->control.timeout = NEVER;
    test->omitting = test->transfer->settings.omit != 0;
    test->last_progress = now;
    schedule_report(test, now);
    if (test->options->reporter)
        test->options->reporter->start(test);
    fflush(stdout);
    return true;
}

uint64_t test_end_time(const struct iperf_test *test)
{
    const struct settings *settings = &test->transfer->settings;
    if (settings->duration == 0 || test->omitting)
        return NEVER;
    return test->first.time + settings->duration;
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
        progress += stream_counts(&transfer->streams[i]).bytes;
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
    if (now >= test->next_report) {
        measure_interval(test, now, false);
        if (test->omitting && now >= omit_end(test)) {
            test->omitting = false;
            restart_totals(test);
        }
        schedule_report(test, now);
    }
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
    measure_interval(test, sheaf_now(), true);
    measure_results(test);
    return (!test->transfer->corrupt && !test->fail_at) || fail_for_stream(test);
}
