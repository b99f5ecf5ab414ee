/* Holds what a client asks of a test, and converts that to and from iperf3's JSON parameters. */
#ifndef IPERF_SETTINGS_H
#define IPERF_SETTINGS_H

#include <jansson.h>

#include "base/util.h"
#include "iperf/protocol.h"

/* The limits are iperf3's. */
#define STREAMS_MAX 128
#define BLOCK_DEFAULT (128 * KIB)
#define BLOCK_MAX MIB
#define DATAGRAM_MIN 16
#define DATAGRAM_MAX 65507
#define DURATION_MAX (86400 * SECOND)
#define OMIT_MAX (600 * SECOND)
#define WINDOW_MAX (512 * MIB)
#define SEGMENT_MAX 9216
#define BURST_MAX 1000

/* Exact as a JSON number. */
#define COUNT_MAX (UINT64_C(1) << 53)

struct settings {
    uint64_t duration; /* 0 for no limit */
    uint64_t omit;
    uint64_t bytes; /* of all streams together; 0 for no limit */
    uint64_t block;
    uint64_t streams;
    uint64_t rate;  /* bits a second for each stream; 0 for no limit */
    uint64_t burst; /* blocks sent together when there is a rate; 0 means 1 */
    uint64_t window;
    uint64_t segment;
    enum sheaf_congestion congestion;
    bool congestion_chosen;
    bool udp;
    bool reverse;
    bool no_delay;
    bool wide_counters;
    bool verify;
    bool raw; /* the peer is a plain listener, and nothing but data is sent */
};

/* NULL if memory ran out. */
json_t *settings_encode(const struct settings *settings);

/* Returns REFUSAL_NONE, or what to tell the client, with the reason in `error`. */
enum refusal settings_decode(const json_t *json, struct settings *settings,
                             struct sheaf_error *error);

bool settings_find_congestion(const char *name, enum sheaf_congestion *congestion);
extern const char *const congestion_names[];

/* How many bytes a stream may have sent, `elapsed` after the start. */
uint64_t settings_allowance(const struct settings *settings, uint64_t elapsed);

/* How long `bytes` take at a stream's rate; 0 without one. */
uint64_t settings_time_for(const struct settings *settings, uint64_t bytes);

#endif
