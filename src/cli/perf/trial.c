/* One test, as far as client and server do the same. */
#include "cli/perf/trial.h"

#include "cli/sockets.h"
#include <stdio.h>
#include <stdlib.h>

#define PROGRESS_CHECK (250 * MILLISECOND)
#define EXPLANATION_WAIT (250 * MILLISECOND)

static void ignore_trial(const struct trial *trial)
{
    (void)trial;
}

static void ignore_interval(const struct trial *trial, const struct interval *interval)
{
    (void)trial;
    (void)interval;
}

static const struct reporter no_reporter = {ignore_trial, ignore_interval, ignore_trial};

struct trial *trial_new(struct session *session, const struct perf_options *options)
{
    struct trial *trial = calloc(1, sizeof *trial);
    if (trial == NULL) {
        fail_with(&session->error, "out of memory");
        return NULL;
    }
    trial->session = session;
    trial->options = options;
    trial->reporter = options->json ? &json_reporter : &text_reporter;
    if (options->unseen)
        trial->reporter = &no_reporter;
    return trial;
}

static void say_farewell(struct trial *trial)
{
    struct control *control = &trial->control;
    if (control->socket == NULL || control->peer_left)
        return;
    if (!trial->options->server)
        control_send_state(control, STATE_CLIENT_TERMINATE);
    else if (trial->refusal != REFUSAL_NONE)
        control_send_refusal(control, trial->refusal);
    else
        control_send_state(control, STATE_SERVER_TERMINATE);
    if (trial->session->down_since == NEVER)
        session_expect_parting(trial->session, true);
}

void trial_end(struct trial *trial)
{
    if (trial->started && trial->own.count == 0)
        trial_stop(trial);
    if (error_is_set(&trial->session->error))
        say_farewell(trial);
    trial->reporter->end(trial);
    fflush(stdout);
    control_close(&trial->control);
    if (trial->transfer != NULL)
        transfer_release(trial->transfer);
    free(trial);
}

static uint64_t omit_end(const struct trial *trial)
{
    return trial->transfer->started + trial->transfer->settings.omit;
}

/* Reports keep to a grid, which starts anew when the omitted time ends. */
static void schedule_report(struct trial *trial, uint64_t now)
{
    const uint64_t period = trial->options->interval;
    const uint64_t origin = trial->meter.first.time;
    trial->next_report = period == 0 ? NEVER : origin + ((now - origin) / period + 1) * period;
    if (trial->omitting)
        trial->next_report = MIN(trial->next_report, omit_end(trial));
}

/*
 * A program that is stopped behind its kernel shows only as silence or a closed window. The
 * control connection's keep-alives tell it from a host that is gone.
 */
static bool outwaits_idle_peer(const struct trial *trial)
{
    return !trial->options->has_own_timeout && !trial->transfer->settings.udp;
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

bool trial_start(struct trial *trial)
{
    const uint64_t now = sheaf_now();
    meter_start(&trial->meter, trial->transfer, now);
    if (!transfer_start(trial->transfer, now))
        return false;
    trial->started = true;
    if (outwaits_idle_peer(trial))
        trial->control.timeout = NEVER;
    trial->omitting = trial->transfer->settings.omit != 0;
    trial->last_progress = now;
    schedule_report(trial, now);
    trial->reporter->start(trial);
    fflush(stdout);
    return true;
}

static void report(struct trial *trial)
{
    trial->interval.omitted = trial->omitting;
    trial->reporter->interval(trial, &trial->interval);
    trial->intervals++;
    fflush(stdout);
}

static void close_interval(struct trial *trial, uint64_t now)
{
    meter_sample(&trial->meter, now, &trial->interval);
    report(trial);
    if (trial->omitting && now >= omit_end(trial)) {
        trial->omitting = false;
        meter_omit(&trial->meter);
    }
    schedule_report(trial, now);
}

uint64_t trial_end_time(const struct trial *trial)
{
    const struct settings *settings = &trial->transfer->settings;
    if (settings->duration == 0 || trial->omitting)
        return NEVER;
    return trial->meter.first.time + settings->duration;
}

uint64_t trial_silence(const struct trial *trial)
{
    const struct settings *settings = &trial->transfer->settings;
    const uint64_t pause = settings_time_for(settings, settings->block * MAX(settings->burst, 1));
    const uint64_t checked = trial->next_progress_check - PROGRESS_CHECK;
    const uint64_t excused = trial->last_progress + pause;
    return trial->next_progress_check != 0 && checked > excused ? checked - excused : 0;
}

static bool check_progress(struct trial *trial, uint64_t now)
{
    const struct transfer *transfer = trial->transfer;
    int64_t progress = 0;
    for (size_t i = 0; i < transfer->count; i++)
        progress += transfer->transport->tally(&transfer->streams[i]).bytes;
    if (progress != trial->progress)
        trial->last_progress = now;
    const bool is_first = trial->next_progress_check == 0;
    trial->progress = progress;
    trial->next_progress_check = now + PROGRESS_CHECK;
    if (is_first || trial_silence(trial) == 0 ||
        (outwaits_idle_peer(trial) && !has_unanswered_data(transfer)))
        trial->stall =
            timeout_start(trial->session, trial->control.socket, trial->options->timeout);
    if (ferror(stdout))
        return fail_with(&trial->session->error,
                         "cannot write to standard output; check the disk, or what reads it");
    return !timeout_has_passed(&trial->stall) ||
           fail_with(&trial->session->error,
                     "no data moved for %g s; check the link and the peer, or raise --rcv-timeout",
                     (double)trial->options->timeout / (double)SECOND);
}

static bool fail_for_stream(struct trial *trial)
{
    if (trial->transfer->corrupt) {
        trial->refusal = REFUSAL_CORRUPT;
    } else {
        /* A peer that gives up resets its streams, and its reason may be just behind. */
        const uint64_t deadline = sheaf_now() + EXPLANATION_WAIT;
        trial->transfer->running = false;
        while (control_is_quiet(&trial->control) && sheaf_now() < deadline &&
               control_wait(&trial->control, deadline))
            continue;
    }
    return fail_with(&trial->session->error, "%s", trial->transfer->fault.text);
}

bool trial_step(struct trial *trial, uint64_t deadline)
{
    const uint64_t now = sheaf_now();
    if (now >= deadline)
        return true;
    if (error_is_set(&trial->transfer->fault))
        return fail_for_stream(trial);
    if (now >= trial->next_report)
        close_interval(trial, now);
    if (now >= trial->next_progress_check && !check_progress(trial, now))
        return false;
    const uint64_t next_send = transfer_send(trial->transfer, now);
    const uint64_t next_duty = MIN(trial->next_report, trial->next_progress_check);
    deadline = MIN(deadline, MIN(next_send, next_duty));
    return control_wait(&trial->control, deadline <= now ? 0 : deadline);
}

bool trial_stop(struct trial *trial)
{
    trial->transfer->running = false;
    meter_sample(&trial->meter, sheaf_now(), &trial->interval);
    if (trial->interval.sum.bytes > 0 || trial->intervals == 0)
        report(trial);
    meter_finish(&trial->meter, &trial->own);
    if (trial->options->unseen) {
        trial->own.cpu = (struct cpu_share){0};
        trial->own.copies_per_byte = 0;
    }
    return !trial->transfer->corrupt || fail_for_stream(trial);
}

bool trial_send_results(struct trial *trial)
{
    return control_send_json(&trial->control, results_encode(&trial->own, trial->transfer->sender));
}

bool trial_receive_results(struct trial *trial)
{
    json_t *json = control_expect_json(&trial->control);
    const bool sound =
        json != NULL && results_decode(json, &trial->own, &trial->peer, &trial->session->error);
    json_decref(json);
    if (!sound)
        trial->peer = (struct results){0};
    return sound;
}
