/*
 * Runs the part of a test that client and server share: sending, measuring and reporting. Failures
 * are left in the session.
 */
#ifndef IPERF_TEST_H
#define IPERF_TEST_H

#include "iperf/control.h"
#include "iperf/iperf.h"
#include "iperf/meter.h"

struct iperf_test {
    struct session *session;
    const struct perf_options *options;
    const struct reporter *reporter;
    char cookie[COOKIE_SIZE];
    struct control control;
    struct transfer *transfer;
    struct iperf_server *local_server; /* of a client that runs both ends */
    enum refusal refusal;              /* what a server that fails tells its client */

    struct meter meter;
    struct interval interval;
    size_t intervals; /* reported so far */
    bool started;
    bool omitting;
    uint64_t next_report;
    uint64_t next_progress_check;
    uint64_t last_progress;
    uint64_t fail_at; /* 0 until a stream breaks */
    struct timeout stall;
    int64_t progress;

    struct results own;  /* valid once `count` is not 0 */
    struct results peer; /* likewise */
};

/* NULL on failure. Without a `reporter` it prints nothing, and counts no cost as its own. */
struct iperf_test *test_new(struct session *session, const struct perf_options *options,
                            const struct reporter *reporter);

/* Ends the report, tells the peer of a failure, and frees the test. Accepts NULL. */
void test_end(struct iperf_test *test);

bool test_begin(struct iperf_test *test);

/* Sends and reports what is due before `deadline`, and lowers that to when more will be. */
bool test_step(struct iperf_test *test, uint64_t *deadline);

/* When a test with a duration is over; else NEVER. */
uint64_t test_end_time(const struct iperf_test *test);

/* For how long no data has moved, beyond the pauses that the test's rate explains. */
uint64_t test_silence(const struct iperf_test *test);

/* Stops sending and counting, and fills `own`. Fails if a wrong byte came at the last moment. */
bool test_stop(struct iperf_test *test);

bool test_send_results(struct iperf_test *test);
bool test_take_results(struct iperf_test *test, const json_t *json);

static inline const struct results *test_sender(const struct iperf_test *test)
{
    return test->transfer->sender ? &test->own : &test->peer;
}

static inline const struct results *test_receiver(const struct iperf_test *test)
{
    return test->transfer->sender ? &test->peer : &test->own;
}

#endif
