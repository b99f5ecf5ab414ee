/* One test, as far as client and server do the same. Failures are noted in the session. */
#ifndef IPERF_TEST_H
#define IPERF_TEST_H

#include "cli/perf/options.h"
#include "iperf/control.h"
#include "iperf/meter.h"

struct test {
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
    void (*start)(const struct test *test);
    void (*interval)(const struct test *test, const struct interval *interval);
    /* Called for every test, even one that failed before its start. */
    void (*end)(const struct test *test);
};

extern const struct reporter text_reporter;
extern const struct reporter json_reporter;

/* NULL on failure. */
struct test *test_new(struct session *session, const struct perf_options *options);

/* Ends the report, tells the peer of a failure, and frees the test. */
void test_end(struct test *test);

bool test_begin(struct test *test);

/* Sends, reports, and waits for the next event or for `deadline`. */
bool test_step(struct test *test, uint64_t deadline);

/* When a test with a duration is over; else NEVER. */
uint64_t test_end_time(const struct test *test);

/* For how long no data has moved, beyond the pauses that the test's rate explains. */
uint64_t test_silence(const struct test *test);

/* Stops sending and counting, and fills `own`. Fails if a wrong byte came at the last moment. */
bool test_stop(struct test *test);

bool test_send_results(struct test *test);
bool test_receive_results(struct test *test);

static inline const struct results *test_sender(const struct test *test)
{
    return test->transfer->sender ? &test->own : &test->peer;
}

static inline const struct results *test_receiver(const struct test *test)
{
    return test->transfer->sender ? &test->peer : &test->own;
}

#endif
