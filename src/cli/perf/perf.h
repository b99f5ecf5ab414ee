/* sheaf perf: throughput tests with iperf3's protocol. */
#ifndef CLI_PERF_PERF_H
#define CLI_PERF_PERF_H

#include "cli/perf/options.h"
#include "session/session.h"

enum status perf_command(int count, char **words);

/* These note a failure in the session. */
void perf_run_client(struct session *session, const struct perf_options *options);
void perf_run_raw_client(struct session *session, const struct perf_options *options);
void perf_run_server(struct session *session, const struct perf_options *options);

/* The client, with a server of its own on the same stack. Once in a process. */
void perf_run_both_ends(struct session *session, const struct perf_options *options);

#endif
