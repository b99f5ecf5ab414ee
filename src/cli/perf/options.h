/* The command line of sheaf perf. */
#ifndef CLI_PERF_OPTIONS_H
#define CLI_PERF_OPTIONS_H

#include "cli/options.h"
#include "iperf/settings.h"

struct perf_options {
    struct link_specs links;
    struct sheaf_endpoint endpoint; /* the server's */
    struct settings settings;       /* for UDP, a block of 0 follows the path */
    uint64_t interval;              /* 0 for one report at the end */
    uint64_t timeout;               /* how long the peer may be silent */
    bool has_own_timeout;
    bool server;
    bool one_off;
    bool json;
    bool unseen; /* a server in its client's process, which reports for both */
    bool help;
};

bool perf_parse(int count, char **words, struct perf_options *options, struct sheaf_error *error);

#endif
