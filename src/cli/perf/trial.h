/* One test, as far as client and server do the same. Failures are noted in the session. */
#ifndef CLI_PERF_TRIAL_H
#define CLI_PERF_TRIAL_H

#include "cli/perf/control.h"
#include "cli/perf/meter.h"
#include "cli/perf/options.h"

struct trial {
    struct session *session;
    const struct perf_options *options;
    const struct reporter *reporter;
    char cookie[COOKIE_SIZE];
    struct control control;
    struct transfer *transfer;
    enum refusal refusal; /* what a server that fails tells its client */

    struct meter meter;
    struct interval interval;
    size_t intervals; /* reported so far */
    bool started;
    bool omitting;
    uint64_t next_report;
    uint64_t next_progress_check;
    uint64_t last_progress;
    struct timeout stall;
    int64_t progress;

    struct results own;  /* valid once `count` is not 0 */
    struct results peer; /* likewise */
};

/* Prints a test to stdout as it goes. */
struct reporter {
    void (*start)(const struct trial *trial);
    void (*interval)(const struct trial *trial, const struct interval *interval);
    /* Called for every test, even one that failed before its start. */
    void (*end)(const struct trial *trial);
};

extern const struct reporter text_reporter;
extern const struct reporter json_reporter;

/* NULL on failure. */
struct trial *trial_new(struct session *session, const struct perf_options *options);

/* Ends the report, tells the peer of a failure, and frees the test. */
void trial_end(struct trial *trial);

bool trial_start(struct trial *trial);

/* Sends, reports, and waits for the next event or for `deadline`. */
bool trial_step(struct trial *trial, uint64_t deadline);

/* When a test with a duration is over; else NEVER. */
uint64_t trial_end_time(const struct trial *trial);

/* For how long no data has moved, beyond the pauses that the test's rate explains. */
uint64_t trial_silence(const struct trial *trial);

/* Stops sending and counting, and fills `own`. Fails if a wrong byte came at the last moment. */
bool trial_stop(struct trial *trial);

bool trial_send_results(struct trial *trial);
bool trial_receive_results(struct trial *trial);

static inline const struct results *trial_sender(const struct trial *trial)
{
    return trial->transfer->sender ? &trial->own : &trial->peer;
}

static inline const struct results *trial_receiver(const struct trial *trial)
{
    return trial->transfer->sender ? &trial->peer : &trial->own;
}

#endif
