/*
 * Runs the part of a test that client and server share: sending, measuring and reporting. Failures
 * are left in the session.
 */
#ifndef IPERF_TEST_H
#define IPERF_TEST_H

#include "iperf/control.h"
#include "iperf/iperf.h"
#include "iperf/transfer.h"

#define COUNTERS_MAX 256

struct reading {
    uint64_t time;
    double user_seconds;
    double system_seconds;
    uint64_t copied;
    struct counts streams[STREAMS_MAX];
};

/* The extremes of a TCP sender's samples. */
struct path_summary {
    uint64_t max_congestion_window;
    uint64_t max_send_window;
    uint64_t max_rtt;
    uint64_t min_rtt;
    uint64_t rtt_sum;
    uint64_t samples;
};

struct interval {
    double start;
    double end;
    bool omitted;
    struct counts streams[STREAMS_MAX];
    struct sheaf_tcp_info paths[STREAMS_MAX];
    struct counts sum;
    struct cpu_share cpu;
    double copies_per_byte;
};

struct iperf_test {
    struct session *session;
    const struct perf_options *options;
    char cookie[COOKIE_SIZE];
    struct control control;
    struct transfer *transfer;
    struct iperf_server *local_server; /* of a client that runs both ends */
    enum refusal refusal;              /* what a server that fails tells its client */

    struct reading first; /* at the start, or the end of the omitted time */
    struct reading last;  /* at the end of the latest interval */
    struct path_summary paths[STREAMS_MAX];
    uint64_t counters[COUNTERS_MAX]; /* the stack's: at `first`; once finished, since then */
    size_t intervals;                /* reported so far */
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

/* NULL on failure. */
struct iperf_test *test_new(struct session *session, const struct perf_options *options);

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

static inline bool test_send_results(struct iperf_test *test)
{
    return control_send_json(&test->control, results_encode(&test->own, test->transfer->sender));
}

static inline const struct results *test_sender(const struct iperf_test *test)
{
    return test->transfer->sender ? &test->own : &test->peer;
}

static inline const struct results *test_receiver(const struct iperf_test *test)
{
    return test->transfer->sender ? &test->peer : &test->own;
}

/* ---- The server, in server.c ---- */

/* NULL on failure, which iperf_server_free() accepts. */
struct iperf_server *iperf_server_new(struct session *session, const struct perf_options *options);
void iperf_server_free(struct iperf_server *server);

/* Call it before each wait of the loop. Returns when to call it at the latest. */
uint64_t iperf_server_step(struct iperf_server *server);

#endif
