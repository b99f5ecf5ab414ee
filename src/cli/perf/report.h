/* Prints the tests of sheaf perf, as text or as JSON. */
#ifndef CLI_PERF_REPORT_H
#define CLI_PERF_REPORT_H

#include "iperf/iperf.h"

extern const struct reporter text_reporter;
extern const struct reporter json_reporter;

#endif
