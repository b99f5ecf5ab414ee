/*
 * Runs throughput tests with iperf3's protocol, as a client or a server.
 *
 * A test has one control connection (control.h, protocol.h), over which the client sends its
 * settings and both ends later exchange their results, and one or more data streams (transfer.h).
 * test.h is what both ends do while the data flows. The client is sequential code that waits. The
 * server is a state machine that never waits, so that a client can run one in its own thread.
 */
#ifndef IPERF_IPERF_H
#define IPERF_IPERF_H

#include "iperf/settings.h"
#include "session/sockets.h"

struct perf_options {
    struct link_specs links;
    struct sheaf_endpoint endpoint;  /* the server's */
    struct settings settings;        /* for UDP, a block of 0 follows the path */
    uint64_t interval;               /* 0 for one report at the end */
    uint64_t timeout;                /* how long the peer may be silent */
    const struct reporter *reporter; /* NULL to print nothing, and count no cost as our own */
    bool has_own_timeout;
    bool server;
    bool one_off;
    bool help;
};

struct iperf_test;
struct interval;

/* Prints tests to stdout as they go. */
struct reporter {
    void (*listening)(uint16_t port); /* may be NULL */
    void (*start)(const struct iperf_test *test);
    void (*interval)(const struct iperf_test *test, const struct interval *interval);
    /* Called for every test, even one that failed before its start. */
    void (*end)(const struct iperf_test *test);
};

/* Both leave a failure in the session. A client whose server is its own address runs that too. */
void iperf_run_client(struct session *session, const struct perf_options *options);
void iperf_run_server(struct session *session, const struct perf_options *options);

#endif
