/* The server's side of iperf3's protocol serves one test at a time, and never waits. */
#ifndef IPERF_SERVER_H
#define IPERF_SERVER_H

#include "iperf/listener.h"
#include "iperf/test.h"

/* What the server waits for. */
enum server_phase {
    AWAIT_PARAMETERS,
    AWAIT_STREAMS,
    AWAIT_TEST_END,
    AWAIT_LAST_BYTES,
    AWAIT_RESULTS,
    AWAIT_DONE,
    TEST_COMPLETE,
};

struct iperf_server {
    struct session *session;
    struct perf_options options;
    const struct reporter *reporter;
    struct iperf_listener listener;
    struct iperf_test *test; /* NULL between tests */
    struct sheaf_endpoint client;
    enum server_phase phase;
    struct timeout timeout; /* of the phase */
    size_t streams_seen;
    unsigned link_downs; /* the session's count when the test began */
    bool has_stopped;    /* it takes no more tests */
};

/* Without a `reporter` it is the server inside a client's process, and serves one test. */
bool iperf_server_open(struct iperf_server *server, struct session *session,
                       const struct perf_options *options, const struct reporter *reporter);
void iperf_server_close(struct iperf_server *server);

/* Call it before each wait of the loop. Returns when to call it at the latest. */
uint64_t iperf_server_step(struct iperf_server *server);

#endif
